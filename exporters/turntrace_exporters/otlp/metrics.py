"""Metrics take the same path to OTLP as spans, so that they too survive SIGTERM and cannot stall the exit."""

from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, MetricExportResult, MetricsData

from turntrace_core import process
from turntrace_exporters.metrics import readers_of
from turntrace_exporters.otlp import leaving
from turntrace_exporters.otlp.link import stock_exporter
from turntrace_exporters.otlp.outbox import Outbox
from turntrace_exporters.otlp.targets import Target

_POINT_BYTES = 2000


class QueuedExporter(MetricExporter):
    """`like` is a stock exporter, which has read the preferred temporality and aggregation from the variables."""

    def __init__(self, target: Target, optional: bool = False, like: Any = None) -> None:
        if like is None:
            (like := stock_exporter(target)).shutdown()
        super().__init__(like._preferred_temporality, like._preferred_aggregation)
        self._outbox = Outbox(target, optional)
        self._outbox.start()
        process.in_forked_child(self._outbox.start)
        leaving.watch_sigterm()

    def export(
        self, metrics_data: MetricsData, timeout_millis: float = 10_000, **_: Any
    ) -> MetricExportResult:
        points = sum(
            len(metric.data.data_points)
            for group in metrics_data.resource_metrics
            for scoped in group.scope_metrics
            for metric in scoped.metrics
        )
        self._outbox.add(metrics_data, points * _POINT_BYTES)
        return MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return self._outbox.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: Any) -> None:
        self._outbox.close()


def look_after(provider: MeterProvider) -> None:
    """Have each process report at its end, and report only what it has measured itself."""

    def forget_the_parents() -> None:
        for storage in provider._measurement_consumer._reader_storages.values():
            storage._instrument_view_instrument_matches.clear()

    process.in_forked_child(forget_the_parents)
    readers: Sequence[Any] = readers_of(provider)
    leaving.collectors += [
        each.collect for each in readers if isinstance(getattr(each, "_exporter", None), QueuedExporter)
    ]
