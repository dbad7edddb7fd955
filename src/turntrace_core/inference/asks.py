"""A tool call that a model asked for and whose result has not gone back to it yet."""

import sys
from functools import cached_property
from time import time_ns
from typing import Any

from turntrace_core import content, messages, names, span_content, spans
from turntrace_core.inference.guests import Guest
from turntrace_core.inference.history import carries
from turntrace_core.records import Event, Failure, Json, ToolCall, ToolResult
from turntrace_core.steps import Place

_SHORTEST_TELLING_VALUE = 3


def tool_attributes(name: str, call_id: str | None) -> Json:
    attributes = {names.OPERATION: "execute_tool", names.TOOL_NAME: name, names.TOOL_TYPE: "function"}
    return attributes | {names.TOOL_CALL_ID: call_id} if call_id else attributes


def tool_content(traced: spans.Traced, arguments: Any, result: str | None) -> Json | None:
    """The content attributes of a tool's span. `result` is already fit to record."""
    if not traced.shows_content:
        return None
    limit = span_content.limit_of(traced.span)
    shown = {names.TOOL_ARGUMENTS: span_content.value(content.data(arguments), limit)}
    if result is not None and traced.failure is None:
        shown[names.TOOL_RESULT] = span_content.value(result, limit)
    return shown


def call_event(name: str, arguments: Any, call_id: str | None, time_ns: int, parent: str | None) -> ToolCall:
    event = ToolCall(name, {}, call_id, timestamp=time_ns / 1e9, parent_span_id=parent)
    if isinstance(arguments, dict):
        event.arguments = content.plain_data(arguments) or {}
    else:
        event.raw_arguments = content.text(content.as_text(arguments))
    return event


def _frames_named(name: str) -> int:
    count, frame = 0, sys._getframe().f_back
    while frame is not None:
        count += frame.f_code.co_name == name
        frame = frame.f_back
    return count


class Arguments:
    """One run is compared with many calls, and one call with many runs, so their texts are worked out once."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @cached_property
    def texts(self) -> set[str]:
        return set(
            map(content.as_text, self.value.values() if isinstance(self.value, dict) else [self.value])
        )

    def are_within(self, run: "Arguments") -> bool:
        """A function may get its arguments under other names, and with defaults."""
        ours, theirs = self.value, run.value
        are_named = isinstance(ours, dict) and isinstance(theirs, dict)
        return bool(ours == theirs or (are_named and ours and self.texts <= run.texts))


class Ask:
    """`announced`: its `tool_call` event is written. One asked in plain text is not, until the tool runs."""

    taken = False
    """A run that we can see has started for it."""
    recorded = False
    failed = False
    ends_turn = False
    """The model had to call a tool, so this may be the one that gives its final answer."""
    result: str | None = None
    """What its run gave, or the last model call inside an unseen one."""
    spanned: tuple[str, int, int] | None = None
    """The id, start and end of another library's span for its run, which then needs none of ours."""
    _traced: spans.Traced | None = None

    def __init__(self, place: Place, name: str, arguments: Any, call_id: str | None, announced: bool) -> None:
        self.place, self.name, self.arguments = place, name, Arguments(arguments)
        self.call_id, self.announced = call_id, announced
        self.asked_ns = time_ns()
        self.guests: list[Guest] = []
        self._frames = _frames_named(name)

    @property
    def free(self) -> bool:
        return not self.taken and self._traced is None

    def likeness(self, name: str, arguments: Arguments) -> int:
        """How well a run fits: 4 and up for the same name, an odd number for the same arguments, 0 for not at all."""
        same_arguments = self.arguments.are_within(arguments)
        if name == self.name:
            return 4 + same_arguments
        ours, theirs = self.name.lower().replace("-", "_"), name.lower().replace("-", "_")
        if ours in theirs or theirs in ours:
            return 2 + same_arguments
        return int(same_arguments and bool(self.arguments.value))

    def take(self, name: str, arguments: Any) -> None:
        """A run answers this call. It knows the arguments better than we can read them from plain text."""
        self.taken = True
        if not self.announced:
            self.name, self.arguments = name, Arguments(arguments)

    def is_running_here(self) -> bool:
        """Whether a function of the tool's name has been entered since the model asked."""
        return _frames_named(self.name) > self._frames

    def shows_in(self, text: str) -> bool:
        return any(len(value) >= _SHORTEST_TELLING_VALUE and value in text for value in self.arguments.texts)

    def traced(self) -> spans.Traced:
        """The span of a run that we cannot see. It lasts from the model's reply to the next request."""
        if self._traced is None:
            attributes = {
                **tool_attributes(self.name, self.call_id),
                **self.place.turn.labels,
                names.INFERRED: True,
            }
            self._traced = spans.Traced(
                f"execute_tool {self.name}", self.place.parent, attributes, start_ns=self.asked_ns
            )
        return self._traced

    def inside(self) -> Place:
        self.announce()
        return Place(self.place.turn, self.traced().span, top=False, unseen=self)

    def vouches(self, result: str) -> int:
        """1 if `result` is what we saw this tool give, -1 if we recorded something else for it, else 0."""
        if any(
            given is not None and carries(result, given)
            for given in (self.result, *(each.gave for each in self.guests))
        ):
            return 1
        return -1 if self.recorded or (self._traced is not None and not self.guests) else 0

    def announce(self) -> None:
        if not self.announced:
            self.announced = True
            self.place.turn.add([call_event(self.name, self.arguments.value, None, self.asked_ns, None)])

    def answer(self, result: str, failed: bool = False) -> list[Event]:
        """Take in the guests that `result` vouches for, and give the event of a run that we did not see."""
        self.announce()
        for guest in self.guests:
            if guest.is_done and (guest.gave is None or carries(result, guest.gave)):
                guest.move_in()
                self.recorded |= guest.is_run
        events: list[Event] = []
        if not self.recorded:
            self.recorded = True
            event = ToolResult(self.name, content.text(result), self.call_id)
            self._stamp(event, Failure("tool_error") if failed else None)
            events.append(event)
        self.drop()
        return events

    def _stamp(self, event: ToolResult, failure: Failure | None) -> None:
        if self.spanned is None or self._traced is not None:
            traced, event.inferred = self.traced(), True
            traced.failure = failure
            traced.end({}, tool_content(traced, self.arguments.value, event.content))
            traced.stamp(event)
        else:
            event.span_id, start_ns, end_ns = self.spanned
            event.parent_span_id, event.error = (
                f"{self.place.parent.get_span_context().span_id:016x}",
                failure,
            )
            event.start_time, event.timestamp, event.duration_s = (
                start_ns / 1e9,
                end_ns / 1e9,
                (end_ns - start_ns) / 1e9,
            )

    def drop(self) -> None:
        for guest in self.guests:
            guest.release()
        self.guests = []
        if self._traced is not None and self._traced.end_ns is None:
            self._traced.end({}, end_ns=self.place.turn.touched_ns)


def results_for(asks: list[Ask], given: list[Json]) -> list[tuple[Ask, Json]]:
    """Pair `asks` with their results at the end of a request. Blank or repeated ids pair in order."""
    results: list[Json] = []
    calls_left = len(asks)
    for message in reversed(given):
        parts = message["parts"]
        calls = sum(part["type"] == "tool_call" for part in parts)
        calls_left -= calls
        if message["role"] == "assistant" and (calls_left <= 0 or not calls):
            break
        results[:0] = [part for part in parts if part["type"] == "tool_call_response"]
    pairs = []
    for ask in asks:
        for position, part in enumerate(results):
            if ask.call_id is None or part["id"] == ask.call_id:
                pairs.append((ask, results.pop(position)))
                break
    return pairs


def late_results(given: list[Json], fresh: list[Json], now_ns: int) -> list[Event]:
    """Events for results whose calls belong to a record that is closed, or to another process."""
    results = [part for message in fresh for part in message["parts"] if part["type"] == "tool_call_response"]
    if not results:
        return []
    last_reply = given[-len(fresh) - 1]["parts"] if len(given) > len(fresh) else []
    tools = {part["id"]: part["name"] for part in last_reply if part["type"] == "tool_call"}
    return [
        ToolResult(
            tools.get(part["id"], ""),
            content.text(messages.part_text(part)),
            part["id"],
            inferred=True,
            timestamp=now_ns / 1e9,
        )
        for part in results
    ]
