"""A model call as the conventions' log event, with its content if that is asked for."""

from opentelemetry import trace

from turntrace_core import codec, content, names, settings
from turntrace_core.calls import Call
from turntrace_core.spans import Traced
from turntrace_exporters.otlp.link import import_otel

EVENT = "gen_ai.client.inference.operation.details"


api = import_otel("opentelemetry.logs")
_logger = api.get_logger(names.SCOPE)


def emit(traced: Traced) -> None:
    if not isinstance(traced, Call) or traced.reply is None or traced.request.operation == "embeddings":
        return
    attributes = dict(traced.attributes)
    if settings.current.capture_content.event:
        shown = traced.prompt.attributes(content.messages(traced.reply.choices))
        attributes |= {name: codec.decode(value) for name, value in shown.items()}  # Events hold structures.
    context = trace.set_span_in_context(traced.span)
    _logger.emit(
        api.LogRecord(timestamp=traced.end_ns, context=context, attributes=attributes, event_name=EVENT)
    )


def flush() -> None:
    if force_flush := getattr(api.get_logger_provider(), "force_flush", None):
        force_flush()
