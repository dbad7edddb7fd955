"""`turntrace_otlp`: the stock OTLP span exporters, behind a queue that loses nothing to size, SIGTERM or a fork."""

from collections.abc import Sequence

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from turntrace_core.guard import guarded
from turntrace_exporters.otlp import fitting, leaving, targets
from turntrace_exporters.otlp.link import DOWN, Link
from turntrace_exporters.otlp.outbox import Outbox
from turntrace_exporters.otlp.targets import Target

PROBE_S = 3.0


class OTLPProcessor(SpanProcessor):
    """Takes the place of a batch processor and its exporter."""

    def __init__(self, target: Target, optional: bool = False) -> None:
        self._outbox = Outbox(target, optional)
        leaving.watch_sigterm()

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if not self._outbox.started:
            self._outbox.start()

    @guarded
    def on_end(self, span: ReadableSpan) -> None:
        if span.context.trace_flags.sampled:
            self._outbox.add(*fitting.outgoing(span))

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self._outbox.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        self._outbox.close()


class OTLPExporter(SpanExporter):
    """The same path as an exporter. `export` only queues, so put it under a `SimpleSpanProcessor`.

    `endpoint` is a base URL, and `protocol` is `grpc` or `http/protobuf`. Both default to the standard variables.
    """

    def __init__(self, endpoint: str | None = None, protocol: str | None = None) -> None:
        self._processor = OTLPProcessor(targets.resolve("traces", endpoint, protocol))
        self._processor._outbox.start()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        for span in spans:
            self._processor.on_end(span)
        return SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self._processor.force_flush(timeout_millis)

    def shutdown(self) -> None:
        self._processor.shutdown()


def probe() -> tuple[str | None, str | None]:
    """Where the variables send spans, if anywhere, and the problem, if it does not accept an empty request."""
    exporters = targets.exporters("traces", targets.is_named("traces"))
    if "otlp" not in exporters:
        return None, None
    try:
        target = targets.resolve("traces", protocol=exporters["otlp"])
    except ValueError as error:
        return "an invalid endpoint", str(error)
    link = Link(target, PROBE_S)
    try:
        return str(target), DOWN if link.is_down() else link.send([])
    finally:
        link.close()
