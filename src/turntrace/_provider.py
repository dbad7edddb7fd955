"""Chooses the providers that get our spans, metrics and events. With none to be had, no SDK is imported."""

import sys
from collections.abc import Callable
from typing import Any

import wrapt
from opentelemetry import trace
from opentelemetry.trace import ProxyTracerProvider, TracerProvider

from turntrace_core import settings, spans
from turntrace_core.guard import guarded
from turntrace_exporters.otlp.targets import Signal, exporters, is_named, variable

Observer = Callable[[spans.Traced], None]

_given: TracerProvider | None = None
_on = False
_watching = False
_observers: list[Observer] = []


def set_up(given: TracerProvider | None) -> TracerProvider | None:
    """None stands for the global provider, whenever that is set."""
    global _given, _on
    _given, _on = given, True
    if given is None:
        _set_up_global()
    _watch_for_providers()
    refresh()
    return given


@guarded
def _set_up_global() -> None:
    if not isinstance(trace.get_tracer_provider(), ProxyTracerProvider):
        if "opentelemetry.distro" in sys.modules:
            from turntrace import _distro

            _distro.take_over()
        return
    _build("traces", by_default=is_named("traces"))
    _build("metrics", by_default=bool(variable("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")))
    _build("logs", by_default=bool(variable("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")))


@guarded
def _build(signal: Signal, by_default: bool) -> None:
    if wanted := exporters(signal, by_default):
        from turntrace import _building

        _building.BUILDERS[signal](wanted)


def _watch_for_providers() -> None:
    """The API tells nobody when the app sets a provider, and looking at each span would cost more."""
    global _watching

    def then_refresh(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        refresh()

    def watch(setter: str) -> Callable[[Any], object]:
        return guarded(lambda module: wrapt.wrap_function_wrapper(module, setter, then_refresh))

    if not _watching:
        _watching = True
        wrapt.register_post_import_hook(watch("_set_tracer_provider"), "opentelemetry.trace")
        wrapt.register_post_import_hook(watch("_set_meter_provider"), "opentelemetry.metrics._internal")


@guarded
def refresh() -> None:
    """Follow a change of settings or providers. Metrics and events cost nothing unless they are on."""
    if not _on:
        return
    if "opentelemetry.sdk.trace" in sys.modules:
        from turntrace import _sdk

        _sdk.log_foreign_spans(_given or trace.get_tracer_provider())
    observers: list[Observer] = []
    if "opentelemetry.sdk.metrics" in sys.modules:
        from turntrace_exporters import metrics

        if metrics.are_exported():
            observers.append(metrics.record)
    emit = variable("OTEL_INSTRUMENTATION_GENAI_EMIT_EVENT").lower()
    if emit == "true" or (settings.current.capture_content.event and emit != "false"):
        from turntrace_exporters import log_events

        observers.append(log_events.emit)
        if _given is None:
            _build("logs", by_default=is_named("logs"))
    _observe(observers)


def _observe(observers: list[Observer]) -> None:
    spans.observers[:] = [*(each for each in spans.observers if each not in _observers), *observers]
    _observers[:] = observers


def flush() -> None:
    if force_flush := getattr(_given or trace.get_tracer_provider(), "force_flush", None):
        force_flush()
    for observer in _observers:
        sys.modules[observer.__module__].flush()


def tear_down() -> None:
    """Send what is queued, and stop. A global provider stays: OpenTelemetry cannot unset one."""
    global _given, _on
    flush()
    _given, _on = None, False
    _observe([])
