"""Sends what is queued when the process exits, a worker returns, or SIGTERM arrives."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import sleep, time_ns
from types import FrameType

import wrapt
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Status, StatusCode

from turntrace_core import names, process, turns
from turntrace_core.guard import attempt, guarded
from turntrace_core.records import Json
from turntrace_core.spans import Traced
from turntrace_exporters.otlp import fitting, outbox
from turntrace_exporters.otlp.outbox import outboxes

COLLECT_S = 1.0
_WAKINGS = 20

collectors: list[Callable[[], object]] = []
"""Each moves the metrics that are not yet reported into their outbox."""

_fork = threading.local()
_put_off: list[int] | None = None


def _collect() -> None:
    for collect in collectors:
        attempt(collect)


def _at_exit() -> None:
    """A pool tells its workers to exit and terminates them at once. Cut short, a collection would lose its metrics."""
    global _put_off
    arrived: list[int] = []
    _put_off = arrived
    try:
        _collect()
    finally:
        _put_off = None
    for number in arrived:
        _on_sigterm(number, None)
    outbox.send_before_leaving(outboxes)


def _unfinished() -> Iterator[tuple[Traced, Json]]:
    for turn in list(turns.open_turns.values()):
        yield from ((step, {}) for step in list(turn.running) if isinstance(step, Traced))
        if turn.root is not None:
            yield turn.root, {**turn.labels, **turns.total_attributes(turn.metadata)}


@guarded
def _queue_unfinished() -> None:
    """Without the spans that are still open, the finished ones would have no parents.

    These are copies. The handler may have interrupted the holder of any lock, so it ends nothing:
    the log gets the same turns from the journal.
    """
    for traced, more in _unfinished():
        span = traced.span
        if isinstance(span, ReadableSpan) and span.end_time is None and span.context.trace_flags.sampled:
            attributes = {**traced.attributes, **more, names.ERROR_TYPE: "interrupted"}
            copy = fitting.changed(span, attributes, (), Status(StatusCode.ERROR), time_ns(), links=())
            for box in outboxes:
                if box.target.signal == "traces":
                    box.add(*fitting.outgoing(copy))


def _start_sending() -> None:
    for box in outboxes:
        box.flush(0)


@guarded
def _send_in_time() -> None:
    began = time_ns()
    _start_sending()
    if collectors:  # In another thread, since collecting takes locks that this one may hold.
        with suppress(RuntimeError):
            (thread := threading.Thread(target=_collect, daemon=True)).start()
            thread.join(COLLECT_S)
    outbox.send_before_leaving(outboxes, outbox.PATIENCE_S - (time_ns() - began) / 1e9)


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    if _put_off is not None:
        _put_off.append(number)
        return
    # The process lives on if a handler of the app's has chained to ours, or if it is a container's first,
    # which the default action does not touch.
    if signal.getsignal(number) is not _on_sigterm or os.getpid() == 1:
        _start_sending()
        return
    signal.signal(number, signal.SIG_DFL)
    try:
        _queue_unfinished()
        _send_in_time()
    finally:
        signal.raise_signal(number)


def watch_sigterm() -> None:
    """Only where the signal would otherwise kill the process at once."""
    with suppress(ValueError):  # This is not the main thread.
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, _on_sigterm)
            if "--multiprocessing-fork" in sys.orig_argv:  # A spawned worker.
                _guard_worker()


@guarded
def _guard_worker(_: object = None) -> None:
    """Python misses a signal that comes just as the main thread begins to wait, until that wait ends.

    A pool's worker waits for ever after its last task, and `terminate()` would then hang its parent.
    So a thread hears of each SIGTERM, and interrupts the wait with a signal that means nothing.
    """
    if signal.getsignal(signal.SIGTERM) is not _on_sigterm or not hasattr(signal, "SIGURG"):
        return
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)
    if signal.getsignal(signal.SIGURG) is signal.SIG_DFL:
        signal.signal(signal.SIGURG, lambda number, frame: None)
    threading.Thread(target=_wake, args=[heard], name="turntrace", daemon=True).start()


def _wake(heard: socket.socket) -> None:
    with suppress(OSError):
        heard.settimeout(None)
        while numbers := heard.recv(256):
            for _ in range(_WAKINGS if signal.SIGTERM in numbers else 0):
                sleep(0.1)
                if signal.getsignal(signal.SIGTERM) is _on_sigterm:
                    os.kill(os.getpid(), signal.SIGURG)


def _hold_sigterm() -> None:
    """Python forgets a handled signal that reaches a child just after the fork, and `terminate()` would be lost."""
    ours = signal.getsignal(signal.SIGTERM) is _on_sigterm
    _fork.held = ours and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release_sigterm() -> None:
    if getattr(_fork, "held", False):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


process.at_exit(process.Stage.EXPORT, _at_exit)
wrapt.register_post_import_hook(
    lambda util: util.register_after_fork(_guard_worker, _guard_worker), "multiprocessing.util"
)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_sigterm, after_in_parent=_release_sigterm, after_in_child=_release_sigterm
    )
