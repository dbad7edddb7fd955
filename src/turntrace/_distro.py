"""Puts our path to OTLP in the place of the one that the stock `opentelemetry-distro` has built.

That one loses spans on SIGTERM, in workers and in large batches, and stalls the exit when no collector listens.
The SDK has no way to remove a processor or an exporter, so this module alone reaches into its providers.
"""

import sys
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import metrics, trace
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from turntrace._building import otlp_target
from turntrace._sdk import OwnIds
from turntrace_core import settings
from turntrace_core.guard import guarded
from turntrace_exporters import log_events
from turntrace_exporters.metrics import readers_of
from turntrace_exporters.otlp import logs, targets
from turntrace_exporters.otlp.metrics import QueuedExporter, look_after
from turntrace_exporters.otlp.processor import OTLPExporter, OTLPProcessor
from turntrace_exporters.otlp.targets import GRPC, HTTP, HTTP_PORT, Signal, Target, exporters, is_named


@cache
def take_over() -> None:
    """A vendor's configurator may have given its exporters arguments, so they are left as they are."""
    stock = sys.modules["opentelemetry.distro"].OpenTelemetryConfigurator
    if stock._instance is not None and not targets.variable("OTEL_CONFIG_FILE"):
        _traces(trace.get_tracer_provider())
        _metrics(metrics.get_meter_provider())
        _logs(log_events.api.get_logger_provider())


def _target(signal: Signal) -> Target | None:
    """The distro names gRPC for every port. Nobody means that for the port of HTTP."""
    wanted = exporters(signal, by_default=False)
    target = otlp_target(signal, wanted)
    if target and target.protocol == GRPC and not wanted["otlp"] and urlsplit(target.url).port == HTTP_PORT:
        return targets.resolve(signal, protocol=HTTP)
    return target


def _is_otlp(exporter: object) -> bool:
    return isinstance(exporter, OTLPExporter) or type(exporter).__module__.startswith(
        "opentelemetry.exporter.otlp.proto."
    )


def _without_otlp(processors: tuple[Any, ...]) -> tuple[Any, ...]:
    replaced = [
        each
        for each in processors
        if _is_otlp(getattr(getattr(each, "_batch_processor", None), "_exporter", None))
    ]
    for each in replaced:
        each.shutdown()
    return tuple(each for each in processors if each not in replaced)


@guarded
def _traces(provider: Any) -> None:
    if not hasattr(provider, "id_generator"):  # The distro failed, and has said why.
        return
    if type(provider.id_generator) is RandomIdGenerator:
        provider.id_generator = OwnIds()
    active = provider._active_span_processor
    before, active._span_processors = active._span_processors, _without_otlp(active._span_processors)
    if before != active._span_processors and (target := _target("traces")):
        defaulted = targets.variable("OTEL_TRACES_EXPORTER") == "otlp" and not is_named("traces")
        provider.add_span_processor(OTLPProcessor(target, optional=defaulted))


@guarded
def _metrics(provider: Any) -> None:
    """They are optional: the distro switches them on by itself, and Jaeger and Tempo refuse them."""
    for reader in readers_of(provider):
        stock: Any = getattr(reader, "_exporter", None)
        if _is_otlp(stock) and (target := _target("metrics")):
            reader._exporter = QueuedExporter(target, optional=True, like=stock)
            stock.shutdown()
            look_after(provider)


@guarded
def _logs(provider: Any) -> None:
    if (active := getattr(provider, "_multi_log_record_processor", None)) is None:
        return
    before = active._log_record_processors
    active._log_record_processors = _without_otlp(before)
    if before != active._log_record_processors and (target := _target("logs")):
        asked = settings.current.capture_content.event and is_named("logs")
        provider.add_log_record_processor(logs.processor(target, optional=not asked))
