"""Builds the global providers from the standard `OTEL_*` variables, with our path to OTLP."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import DEFAULT_ON

from turntrace._sdk import OwnIds
from turntrace_core import process
from turntrace_core.guard import warn_once
from turntrace_exporters.otlp import targets
from turntrace_exporters.otlp.processor import OTLPProcessor
from turntrace_exporters.otlp.targets import Signal, Target, variable

Wanted = dict[str, str | None]


@cache
def _resource() -> Resource:
    return Resource.create()


def _plugin(group: str, name: str, setting: str) -> Any:
    """What the entry point of that name holds, or None."""
    installed = entry_points(group=f"opentelemetry_{group}")
    if name in installed.names:
        return installed[name].load()
    valid = ", ".join(sorted(installed.names))
    warn_once((setting, name), f"{name!r} in {setting} is ignored: it must be one of {valid}")
    return None


def _others(signal: Signal, wanted: Wanted) -> Iterator[Any]:
    """Each exporter that is wanted, except OTLP."""
    for name in wanted:
        if name != "otlp" and (
            made := _plugin(f"{signal}_exporter", name, f"OTEL_{signal.upper()}_EXPORTER")
        ):
            yield made()


def otlp_target(signal: Signal, wanted: Wanted) -> Target | None:
    try:
        return targets.resolve(signal, protocol=wanted["otlp"]) if "otlp" in wanted else None
    except ValueError as error:
        warn_once(str(error), f"nothing is sent over OTLP: {error}")
        return None


def _sampler() -> Any:
    """None has the SDK choose among its own."""
    name = variable("OTEL_TRACES_SAMPLER")
    if name.lower().removeprefix("parentbased_") in ("", "always_on", "always_off", "traceidratio"):
        return None
    factory = _plugin("traces_sampler", name, "OTEL_TRACES_SAMPLER")
    return factory(variable("OTEL_TRACES_SAMPLER_ARG") or None) if factory else DEFAULT_ON


def _ids() -> Any:
    name = variable("OTEL_PYTHON_ID_GENERATOR") or "random"
    return ((name != "random" and _plugin("id_generator", name, "OTEL_PYTHON_ID_GENERATOR")) or OwnIds)()


def traces(wanted: Wanted) -> None:
    provider = TracerProvider(_sampler(), _resource(), id_generator=_ids())
    if target := otlp_target("traces", wanted):
        provider.add_span_processor(OTLPProcessor(target))
    for exporter in _others("traces", wanted):
        provider.add_span_processor(batching := BatchSpanProcessor(exporter))
        process.at_exit(process.Stage.EXPORT, batching.force_flush)  # A forked worker shuts no provider down.
    trace.set_tracer_provider(provider)


def metrics(wanted: Wanted) -> None:
    from opentelemetry import metrics as api
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader

    from turntrace_exporters.otlp.metrics import QueuedExporter, look_after

    if isinstance(api.get_meter_provider(), MeterProvider):
        return
    readers = [
        each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each)
        for each in _others("metrics", wanted)
    ]
    if target := otlp_target("metrics", wanted):
        readers.append(PeriodicExportingMetricReader(QueuedExporter(target)))
    provider = MeterProvider(readers, _resource())
    look_after(provider)
    api.set_meter_provider(provider)


def logs(wanted: Wanted) -> None:
    from turntrace_exporters import log_events
    from turntrace_exporters.otlp.logs import export, processor, sdk

    if isinstance(log_events.api.get_logger_provider(), sdk.LoggerProvider):
        return
    provider = sdk.LoggerProvider(resource=_resource())
    if target := otlp_target("logs", wanted):
        provider.add_log_record_processor(processor(target))
    for exporter in _others("logs", wanted):
        provider.add_log_record_processor(export.BatchLogRecordProcessor(exporter))
    log_events.api.set_logger_provider(provider)


BUILDERS = {"traces": traces, "metrics": metrics, "logs": logs}
