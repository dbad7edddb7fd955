"""The exporters, for set-up by hand on your own tracer provider."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turntrace_exporters.call_exporter import CallExporter
    from turntrace_exporters.otlp.processor import OTLPExporter
    from turntrace_exporters.turn_exporter import TurnExporter

__all__ = ["CallExporter", "OTLPExporter", "TurnExporter"]

_MODULES = {
    "CallExporter": "call_exporter",
    "OTLPExporter": "otlp.processor",
    "TurnExporter": "turn_exporter",
}


def __getattr__(name: str) -> Any:
    """They load on first use: reading a log, or writing one with no exporter on, needs no OpenTelemetry SDK."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
