"""Log records take the same path to OTLP as spans: events with content make large batches too."""

from collections.abc import Sequence
from typing import Any

from turntrace_exporters.otlp import leaving
from turntrace_exporters.otlp.fitting import ITEM_BYTES, size_of
from turntrace_exporters.otlp.link import import_otel
from turntrace_exporters.otlp.outbox import Outbox
from turntrace_exporters.otlp.targets import Target

sdk = import_otel("opentelemetry.sdk.logs")
export = import_otel("opentelemetry.sdk.logs.export")


class _Processor(export.SimpleLogRecordProcessor):  # type: ignore[misc, name-defined]
    """The stock processor hands each record to `_Queue`, but does not pass a flush on."""

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return bool(self._exporter.outbox.flush(timeout_millis / 1000))


class _Queue:
    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox

    def export(self, batch: Sequence[Any]) -> None:
        for each in batch:
            record = each.log_record
            self.outbox.add(each, ITEM_BYTES + size_of(record.body) + size_of(record.attributes))

    def shutdown(self, **_: Any) -> None:
        self.outbox.close()


def processor(target: Target, optional: bool = False) -> Any:
    leaving.watch_sigterm()
    return _Processor(_Queue(Outbox(target, optional)))
