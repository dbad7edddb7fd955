"""Switches recording on and off. The launcher and `instrument()` run the same code."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

import wrapt
from opentelemetry.trace import TracerProvider

import turntrace_instrumentors
from turntrace import _provider
from turntrace_core import edits, pricing, resent, settings, spans
from turntrace_core.guard import guarded
from turntrace_core.pricing.price_file import load
from turntrace_exporters import call_log, local

_OWNER = "turntrace"

switched_off = False
"""The app has called `uninstrument()`, so nothing may switch recording on for it again."""

_hooking = False
_awaited = False
_adapters: list[Any] = []


class Keywords(TypedDict, total=False):
    trace: bool
    trace_dir: str | os.PathLike[str] | None
    capture_content: bool | Literal["NO_CONTENT", "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT"] | None
    span_content_bytes: int
    redact: Callable[[str], str] | str | None
    prices: str | os.PathLike[str] | None
    stream_usage: Literal["auto", "always", "never"]
    edit: Callable[[list[Any]], Any] | str | None
    model: str | None
    call_log: str | os.PathLike[str] | None
    mcp_log_level: str | None
    mcp_children: bool


def _imported(instrumentor: str, _: object) -> None:
    _adapters.append(adapter := getattr(turntrace_instrumentors, instrumentor)())
    if _hooking:
        adapter.hook()


def hook_libraries() -> None:
    """Hook each library when the app imports it, or now if it has."""
    global _hooking, _awaited
    _hooking = True
    call_log.attach(_OWNER, settings.current.call_log)
    for adapter in _adapters:
        adapter.hook()
    if not _awaited:
        _awaited = True
        disabled = {
            name.strip() for name in os.environ.get("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "").split(",")
        }
        for library, (name, instrumentor) in turntrace_instrumentors.LIBRARIES.items():
            if disabled.isdisjoint(("*", f"turntrace_{name}")):
                wrapt.register_post_import_hook(guarded(partial(_imported, instrumentor)), library)


def instrument(*, tracer_provider: TracerProvider | None = None, **keywords: Unpack[Keywords]) -> None:
    """Record model calls, tools and MCP messages from here on.

    Each keyword beats its variable, and holds until a later call changes it. `trace=False` keeps no local log;
    `trace_dir=None` keeps it in memory. Spans go to `tracer_provider`, or else to the global provider.
    """
    if (prices := keywords.get("prices")) is not None:
        load(settings.VARIABLES["prices"][1](prices))  # A bad file is an error here, not a notice later.
        pricing.user_prices.cache_clear()
    current = settings.configure(**keywords)
    local.attach(_OWNER, ...) if current.trace else local.detach(_OWNER)
    if tracer_provider is not None or not spans.are_on():
        spans.switch_on(_provider.set_up(tracer_provider))
    else:
        _provider.refresh()
    if pause_url := os.environ.get(settings.PAUSE):
        from turntrace.viewer.pause import hook_for

        edits.interceptors["pause"] = hook_for(pause_url)
    hook_libraries()


def uninstrument() -> None:
    """Write the open turns, stop recording and editing, and forget all keywords."""
    global _hooking, switched_off
    _hooking, switched_off = False, True
    for adapter in _adapters:
        adapter.uninstrument()
    local.detach(_OWNER)
    call_log.attach(_OWNER, None)
    edits.interceptors.clear()
    _provider.tear_down()
    spans.switch_off()
    settings.reset()
    resent.forget()


def flush() -> None:
    """Send queued spans, and write any records that a full disk held back. Open turns stay open."""
    local.flush()
    _provider.flush()


@guarded
def launch() -> None:
    """The launcher's entry point. A fault here must not stop the app, or other instrumentors."""
    instrument()
