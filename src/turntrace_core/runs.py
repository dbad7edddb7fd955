"""Steps other than model calls: a tool's run, a traced function, and a log entry."""

from collections.abc import Sequence
from time import time_ns
from typing import Any

from opentelemetry.trace import SpanKind

from turntrace_core import codec, content, process, snapshots, spans, steps
from turntrace_core.guard import guarded
from turntrace_core.inference import asks, placing
from turntrace_core.records import Failure, Json, Log, McpTrace, StepEvent, ToolResult
from turntrace_core.steps import Place, Step

UNFINISHED = Failure("unfinished", "the process exited first")
NOTHING = object()
"""The result of a run that never gave one. A tool that returns None shows `null`."""


def are_recorded() -> bool:
    """Not inside the redact hook: what that does holds raw content."""
    return spans.are_on() and not content.redacting.get()


class _Run(Step):
    """A step that is a turn of its own where it finds none to join. A caller that knows its `place` gives that."""

    name: str

    def _start(self, place: Place | None, title: str, attributes: Json, kind: SpanKind) -> None:
        place = place or placing.new_turn()
        self._own_turn = place.turn if place.turn.anchor is None else None
        super().__init__(place, title, attributes, kind)
        if self._own_turn is not None:
            self.turn.outcome, self.turn.metadata.name = "ok", self.name

    def finish(
        self,
        result: Any = NOTHING,
        failure: Failure | None = None,
        attributes: Json | None = None,
        mcp_traces: Sequence[McpTrace] = (),
    ) -> None:
        if not self.claim_end():
            return
        self.failure = failure
        self.stamp(event := self._end_with(result, attributes or {}))
        with process.lock:
            if self._own_turn is self.turn and (failure or self.turn.outcome):
                self.turn.end("error" if failure else "ok", failure)
            self.record([event], mcp_traces)

    def _end_with(self, result: Any, attributes: Json) -> ToolResult | StepEvent:
        """End the span, and give the event that stands for it."""
        raise NotImplementedError

    def abandon(self) -> None:
        self.finish(failure=UNFINISHED)


class ToolRun(_Run):
    """A tool that we see running. `call_id` is the model's id for the call, where the caller knows it."""

    is_tool = True
    awaits_function = False
    """Set by a server or framework that is about to call the tool's function, which may have `@tool` too."""

    def __init__(
        self,
        name: str,
        arguments: Any,
        *,
        call_id: str | None = None,
        title: str | None = None,
        attributes: Json | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        place: Place | None = None,
    ) -> None:
        self.name, self.arguments = codec.clean(name), snapshots.copy(arguments)
        # Made first, so that a redact hook does not run under the lock.
        asked = asks.call_event(self.name, self.arguments, None, 0, None)
        with process.lock:
            place, ask = (place, None) if place else placing.for_run(self.name, self.arguments, call_id)
            self._ask, self._call_id = ask, ask.call_id if ask else call_id
            attributes = {**asks.tool_attributes(self.name, self._call_id), **(attributes or {})}
            self._start(place, title or f"execute_tool {self.name}", attributes, kind)
            if ask is not None:
                ask.take(self.name, self.arguments)
            if ask is None or self.turn is not ask.place.turn:
                asked.call_id, asked.timestamp = self._call_id, self.start_ns / 1e9
                asked.parent_span_id = self.parent_span_id
                self.turn.add([asked])
            else:
                ask.announce()
                ask.recorded = True

    def _end_with(self, result: Any, attributes: Json) -> ToolResult:
        text, ask, failure = "" if result is NOTHING else snapshots.text(result), self._ask, self.failure
        event = ToolResult(ask.name if ask else self.name, content.text(text), self._call_id)
        self.end(
            attributes, asks.tool_content(self, ask.arguments.value if ask else self.arguments, event.content)
        )
        if ask is not None:
            ask.result = text or (failure.message if failure else "")
            if self._own_turn is not None and (guest := self._own_turn.guest) is not None:
                guest.gave = ask.result
            ask.failed = failure is not None
            if failure is None and ask.ends_turn and self.turn is ask.place.turn:
                self.turn.fallback = "ok"
        return event


def is_covered(name: str) -> bool:
    """Whether the enclosing run is this very run of the tool `name`. True once: a tool may call itself."""
    run = scope.traced if (scope := steps.scope.get()) else None
    if not (isinstance(run, ToolRun) and run.awaits_function and run.name == name and not run.finished):
        return False
    run.awaits_function = False
    return True


class FunctionRun(_Run):
    """A `@step` function, a framework's chain or retriever, or an MCP request that is no tool call."""

    def __init__(
        self,
        name: str,
        given: Any = None,
        *,
        step_kind: str = "function",
        attributes: Json | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        place: Place | None = None,
    ) -> None:
        self.name = codec.clean(name)
        self._event = StepEvent(self.name, step_kind, snapshots.field(given))
        with process.lock:
            place = place or placing.for_step() or placing.as_bystander()
            self._start(place, self.name, dict(attributes or {}), kind)

    def given(self, value: Any) -> None:
        """Replace the input: a stream's is known only at its end."""
        self._event.input = snapshots.field(value)

    def _end_with(self, result: Any, attributes: Json) -> StepEvent:
        self._event.output = None if result is NOTHING else snapshots.field(result)
        self.end(attributes)
        return self._event


@guarded
def log(value: Any, name: str | None) -> None:
    event = Log(snapshots.field(value), name and codec.clean(str(name)), timestamp=time_ns() / 1e9)
    with process.lock:
        place = placing.for_step() or placing.as_bystander() or placing.new_turn()
        if place.turn.anchor is None:
            place.turn.outcome = "ok"
        if parent := place.parent.get_span_context().span_id:
            event.parent_span_id = f"{parent:016x}"
        place.turn.add([event])
