"""Our parts of an SDK tracer provider."""

from weakref import WeakSet

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator

from turntrace_core import names, spans
from turntrace_exporters import foreign

_logging_foreign: WeakSet[TracerProvider] = WeakSet()


class OwnIds(IdGenerator):
    """The stock ids come from the `random` module: an app that seeds it would get other numbers, and repeat ids."""

    def generate_span_id(self) -> int:
        return spans.randomness.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return spans.randomness.getrandbits(128) or 1

    def is_trace_id_random(self) -> bool:
        return True


class _ForeignSpans(SpanProcessor):
    def on_end(self, span: ReadableSpan) -> None:
        scope = span.instrumentation_scope
        if scope is None or scope.name != names.SCOPE:
            foreign.take(span)


def log_foreign_spans(provider: object) -> None:
    """Have other instrumentation's GenAI spans reach the local log."""
    if isinstance(provider, TracerProvider) and provider not in _logging_foreign:
        _logging_foreign.add(provider)
        provider.add_span_processor(_ForeignSpans())
