"""Starts and ends our spans. Each has ids and times for its record, even where nothing exports it."""

import random
from collections import deque
from collections.abc import Callable
from functools import partial
from time import time_ns

from opentelemetry import trace
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode, TraceFlags

from turntrace_core import locking, names, process, settings
from turntrace_core.guard import attempt, guarded
from turntrace_core.records import Failure, Json, SpanEvent

# Not the `random` module's own generator: the app may seed that one, and count on its sequence.
randomness = random.Random()
process.in_forked_child(randomness.seed)

_OFF = trace.NoOpTracer()
_tracer: trace.Tracer = _OFF
_span_types: set[type] = set()
process.in_forked_child(_span_types.clear)

started: deque[tuple[int, int, int, str | None]] = deque(maxlen=8192)
"""Trace id, span id, start and operation of our latest spans: they tell which other spans cover our work."""

observers: list[Callable[["Traced"], None]] = []
"""Told of each of our spans as it ends, whatever the sampler decided."""


def new_id(prefix: str) -> str:
    return f"{prefix}_{randomness.getrandbits(64):016x}"


def switch_on(provider: trace.TracerProvider | None = None) -> None:
    """Send spans to `provider`, or to the global one, even if the app sets that later."""
    global _tracer
    _tracer = trace.get_tracer(names.SCOPE, tracer_provider=provider)
    _span_types.clear()


def switch_off() -> None:
    global _tracer
    _tracer = _OFF


def are_on() -> bool:
    return _tracer is not _OFF


@guarded
def _start(name: str, parent: Span, kind: SpanKind, attributes: Json, start_ns: int) -> Span:
    """Guarded by itself, so that a failing sampler or processor costs the span but not the record."""
    return _tracer.start_span(name, trace.set_span_in_context(parent), kind, attributes, start_time=start_ns)


class Traced:
    """One span. `attributes` holds all of its attributes except content."""

    end_ns: int | None = None
    failure: Failure | None = None

    def __init__(
        self, name: str, parent: Span, attributes: Json, kind: SpanKind = SpanKind.INTERNAL, start_ns: int = 0
    ) -> None:
        self.attributes, self.kind = attributes, kind
        self.start_ns = start_ns or time_ns()
        above = parent.get_span_context()
        span = _start(name, parent, kind, attributes, self.start_ns) or trace.INVALID_SPAN
        if type(span) not in _span_types:  # The first span of this process, or of a provider set since.
            _span_types.add(type(span))
            process.arm_exit()
        ids = span.get_span_context()
        if ids.span_id in (0, above.span_id):  # There is no SDK to make ids.
            flags = above.trace_flags if above.is_valid else TraceFlags(TraceFlags.SAMPLED)
            trace_id = above.trace_id or randomness.getrandbits(128)
            ids = SpanContext(trace_id, randomness.getrandbits(64), False, flags, above.trace_state)
            span = NonRecordingSpan(ids)
        self.span = span
        self.trace_id = ids.trace_id
        self.span_id = f"{ids.span_id:016x}"
        self.parent_span_id = f"{above.span_id:016x}" if above.span_id else None
        started.append((ids.trace_id, ids.span_id, self.start_ns, attributes.get(names.OPERATION)))

    @property
    def duration_s(self) -> float:
        return max((self.end_ns or time_ns()) - self.start_ns, 0) // 1000 / 1e6

    @property
    def shows_content(self) -> bool:
        return settings.current.capture_content.span and self.span.is_recording()

    def end(self, attributes: Json, content: Json | None = None, end_ns: int = 0) -> None:
        """End the span, as an error if `failure` is set."""
        self.end_ns = end_ns or self.end_ns or time_ns()
        if self.failure is not None:
            attributes[names.ERROR_TYPE] = self.failure.type
            self.span.set_status(StatusCode.ERROR, self.failure.message if self.shows_content else None)
        self.attributes = self.attributes | attributes
        locking.outside_lock(partial(self._export, attributes | content if content else attributes))

    @guarded
    def _export(self, attributes: Json) -> None:
        for observe in observers:
            attempt(observe, self)
        self.span.set_attributes(attributes)
        self.span.end(self.end_ns)

    def stamp(self, event: SpanEvent) -> None:
        """Make `event` stand for this span."""
        event.span_id, event.parent_span_id, event.error = self.span_id, self.parent_span_id, self.failure
        event.start_time, event.duration_s = self.start_ns / 1e9, self.duration_s
        if event.timestamp is None:
            event.timestamp = (self.end_ns or time_ns()) / 1e9
