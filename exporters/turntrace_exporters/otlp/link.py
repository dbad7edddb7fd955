"""Sends batches through a stock OTLP exporter, which is loaded when first needed."""

import logging
import os
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from opentelemetry import context

from turntrace_core import failures, process
from turntrace_exporters.otlp.targets import GRPC, Target

DOWN = "nothing listens there"

BATCH_LENGTH = 512
MAX_BATCH_BYTES = 2_000_000
"""Of memory. UTF-8 takes at most twice what a `str` does, so a batch is within gRPC's default 4 MiB."""

_PACKAGE = "opentelemetry.exporter.otlp"
_STOCK = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
}

_adjusted: set[str] = set()
_sending: ContextVar["Link | None"] = ContextVar("turntrace_sending", default=None)
_jitter = random.Random()
_importing = threading.RLock()
"""Held across a fork: a child would wait for ever on a module that another thread had half imported."""

process.in_forked_child(_jitter.seed)
process.in_forked_child(_importing._at_fork_reinit)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_importing.acquire, after_in_parent=_importing.release)


def import_otel(name: str) -> Any:
    """Before OpenTelemetry 1.46, the modules for logs had private names."""
    try:
        return import_module(name)
    except ModuleNotFoundError:
        return import_module(name.replace(".log", "._log"))


def _overheard(record: logging.LogRecord) -> bool:
    """A stock exporter tells why it failed only in its log, at each retry. We keep the first cause to say once."""
    if (link := _sending.get()) is None or record.levelno < logging.WARNING:
        return True
    link.complaint = link.complaint or failures.scrub(record.getMessage())
    return False


def _in_place(stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For our own batches. The app's exporters keep the stock encoder."""
    from turntrace_exporters.otlp import encoding

    return lambda spans: stock(spans) if _sending.get() is None else encoding.request(spans)


def _adjust(module: dict[str, Any]) -> None:
    """Three changes to a module of the stock exporters. None alters what is sent, or is needed for sending."""
    # Their back-off draws from the `random` module, which would shift the sequence of an app that seeds it.
    if module.get("random") is random:
        module["random"] = _jitter
    if isinstance(logger := module.get("_logger") or module.get("logger"), logging.Logger):
        logger.filters.insert(0, _overheard)
    if "OTLPSpanExporter" in module and (encode := module.get("encode_spans")):
        module["encode_spans"] = _in_place(encode)


def stock_exporter(target: Target, timeout_s: float | None = None) -> Any:
    """It reads headers, certificates, compression and its timeout from the standard variables."""
    module, name = _STOCK[target.signal]
    with _importing:
        stock = import_otel(f"{_PACKAGE}.proto.{'grpc' if target.protocol == GRPC else 'http'}.{module}")
        for loaded in {each for each in list(sys.modules) if each.startswith(_PACKAGE)} - _adjusted:
            _adjusted.add(loaded)
            _adjust(vars(sys.modules[loaded]))
    return getattr(stock, name)(endpoint=target.url, timeout=timeout_s)


def batches(sized: Iterable[tuple[Any, int]], length: int = BATCH_LENGTH) -> Iterator[tuple[list[Any], int]]:
    """Batches that a receiver will take, each with its size."""
    batch: list[Any] = []
    total = 0
    for item, size in sized:
        if batch and (len(batch) == length or total + size > MAX_BATCH_BYTES):
            yield batch, total
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch, total


class Link:
    """For one thread at a time."""

    complaint: str | None = None
    """What went wrong first with the batch that is being sent, or was sent last."""

    def __init__(self, target: Target, timeout_s: float | None = None) -> None:
        self.target, self._timeout_s = target, timeout_s
        self._stock: Any = None
        self._answered = False
        if target.protocol == GRPC:
            # That exporter imports this, which uses a thread pool as it loads: at exit it would be too late.
            import_otel("opentelemetry.sdk.logs")

    def is_down(self) -> bool:
        return not self._answered and self.target.is_down()

    def open(self) -> None:
        self._stock = self._stock or stock_exporter(self.target, self._timeout_s)

    def send(self, batch: Any) -> str | None:
        """None if the batch was accepted, else the problem."""
        self.complaint = None
        listening = _sending.set(self)
        untraced = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            self.open()
            self._answered = self._stock.export(batch).name == "SUCCESS"
        except Exception as error:  # A missing certificate, say. The text is left out: it can quote a header.
            self._answered, self.complaint = (
                False,
                self.complaint or f"the exporter raised {type(error).__name__}",
            )
        finally:
            context.detach(untraced)
            _sending.reset(listening)
        if self._answered:
            return None
        return DOWN if self.is_down() else self.complaint or "it did not accept the request"

    def close(self) -> None:
        if self._stock is not None:
            self._stock.shutdown()
            self._stock = None
