"""A request's life, at either end: its span, its place in a turn, and the raw messages that belong to it."""

from collections.abc import Mapping
from contextlib import suppress
from time import time
from typing import Any, Literal

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind

from turntrace_core import failures, process, runs, steps
from turntrace_core.guard import guarded
from turntrace_core.inference import placing
from turntrace_core.records import Failure, Json, McpTrace, StepEvent
from turntrace_core.runs import FunctionRun, ToolRun
from turntrace_core.spans import Traced
from turntrace_core.steps import Place, Scope, Step
from turntrace_core.turns import Turn
from turntrace_instrumentors.mcp import rpc, tools
from turntrace_instrumentors.mcp.connection import Connection, Held, current, nobodys_turn

MAX_GIVEN_UP = 64
NO_REPLY = Failure("cancelled", "the request ended without a reply")

Direction = Literal["sent", "received"]

sent_from_here: dict[tuple[int, str], "Request"] = {}
"""Clients' requests in flight, by span id and request id: a server in this process knows them by that."""
process.in_forked_child(sent_from_here.clear)


def _described(method: str, params: Mapping[str, Any]) -> tuple[str, str | None, Json]:
    """The span's name, the tool that is called, and the attributes that samplers get."""
    name = rpc.word(params.get("name"))
    if method == rpc.TOOL_CALL and name:
        return f"{method} {name}", name, tools.attributes(name)
    if method == "prompts/get" and name:
        return f"{method} {name}", None, {tools.METHOD: method, "gen_ai.prompt.name": name}
    if uri := rpc.word(params.get("uri")):
        return method, None, {tools.METHOD: method, "mcp.resource.uri": failures.scrub(uri)}
    return method, None, {tools.METHOD: method}


def _turn_of_this_task() -> Place | None:
    """Unlike the placing of a step, this leaves a waiting tool call free for the request that follows."""
    if (place := steps.here()) is not None:
        return place
    asks = placing.asks_of(placing.ours(None))
    return asks[0].place if asks and all(ask.place.turn is asks[0].place.turn for ask in asks) else None


def _write_earlier_messages(outer: "Request | None") -> None:
    """A record lists messages in their order, so those that wait go before a new request's."""
    if outer is not None and not outer.is_set_up and not outer.finished:
        outer.write(outer.connection.strays)
    if (scope := steps.scope.get()) and isinstance(call := scope.traced, tools.ToolCall) and call.traces:
        traces, call.traces = call.traces, []
        if not call.finished:
            call.turn.add((), traces)


class _Entered:
    def __init__(self, request: "Request") -> None:
        self._request = request

    def __enter__(self) -> None:
        request = self._request
        self._was = current.set(request)
        self._tokens = steps.scope.set(request.scope or steps.scope.get()), context.attach(request.context)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # The task was dropped, and is being finalised in another context.
            current.reset(self._was)
            Scope.leave(self._tokens)


class Request:
    """One request. A notification with a span of its own is one too, with no id and no reply.

    `remote` is the context in which it was received; one that we send has none. `within` is the request,
    sent from this process, that it is part of: the client's side of it, or the call that a server interrupts.
    """

    id: str | None = None
    reply: Json | None = None
    failure: Failure | None = None
    finished = False
    scope: Scope | None = None
    _run: ToolRun | FunctionRun | None = None
    _cover: ToolRun | None = None
    _turn: Turn | None = None
    _holds: Turn | None = None
    """The turn that it keeps open. Set-up keeps none: a subscription lasts as long as its connection."""

    def __init__(
        self,
        connection: Connection,
        method: str,
        params: Any,
        remote: context.Context | None = None,
        within: "Request | None" = None,
    ) -> None:
        self.connection, self.method, self.within = connection, rpc.word(method) or "", within
        self.is_outgoing = remote is None
        self.is_set_up = method in rpc.SET_UP or method.startswith("notifications/")
        self.params: Mapping[str, Any] = params if isinstance(params, Mapping) else {}
        self.attributes: Json = {}
        """Those that are set when it ends."""
        self._traces: list[McpTrace] = []
        connection.learn(self.params, method)
        with process.lock:
            _write_earlier_messages(within or current.get())
            self.traced = self._start(trace.get_current_span(remote))
            if (turn := self.turn) is not None and not connection.is_mirror:
                connection.serve(turn)
                if not self.is_set_up:
                    connection.last_turn = self._holds = turn
                    turn.running[self] = self._abandon
        self.context = trace.set_span_in_context(self.traced.span, remote)

    @property
    def turn(self) -> Turn | None:
        step: Step | None = self._run or self._cover
        return step.turn if step else self._turn

    def _start(self, parent: Span) -> Traced:
        title, tool, attributes = _described(self.method, self.params)
        kind = SpanKind.CLIENT if self.is_outgoing else SpanKind.SERVER
        if self.is_set_up or self.connection.is_mirror:
            return self._start_span(title, parent, attributes, kind)
        place = None if self.is_outgoing else self._place_of_received(parent)
        if tool is None:
            given = {key: value for key, value in self.params.items() if key != "_meta"}
            self._run = FunctionRun(
                title, given, step_kind="mcp", attributes=attributes, kind=kind, place=place
            )
        else:
            arguments = self.params.get("arguments") or {}
            if self.is_outgoing and (cover := tools.covering(tool, arguments)):
                self._cover, self.attributes = cover, {tools.METHOD: self.method}
                return cover
            self._run = ToolRun(tool, arguments, title=title, attributes=attributes, kind=kind, place=place)
            self._run.awaits_function = not self.is_outgoing
        if self.within is not None and self.within.turn is self._run.turn:
            self._run.parent_span_id = self.within.traced.span_id  # The peer's span is in no event.
        self.scope = self._run.scope()
        return self._run

    def _place_of_received(self, parent: Span) -> Place:
        """The receiving task's context says nothing: it is that of whoever opened the connection."""
        if self.within is None or (turn := self.within.turn) is None or turn.closed:
            return Place(nobodys_turn() if self.connection.is_client else Turn(), parent)
        same_trace = parent.get_span_context().trace_id == self.within.traced.trace_id
        return Place(turn, parent if same_trace else self.within.traced.span, top=False)

    def _start_span(self, title: str, parent: Span, attributes: Json, kind: SpanKind) -> Traced:
        """A span that makes no event."""
        if self.within is not None:
            self._turn = self.within.turn
            if parent.get_span_context().trace_id != self.within.traced.trace_id:
                parent = self.within.traced.span
        elif self.is_outgoing and (place := _turn_of_this_task()):
            self._turn, parent = place.turn, place.parent
        if self._turn is not None:
            attributes.update(self._turn.labels)
        elif not parent.get_span_context().is_valid and (held := self.connection.set_up.waiting):
            parent = held.anchor or parent  # One trace holds the set-up, not one for each message.
        traced = Traced(title, parent, attributes, kind)
        last = self.connection.last_turn
        if self._turn is None and self.is_outgoing and last is not None and not last.closed:
            # Frameworks list the tools before each model call, in a task that knows no turn.
            self._turn = last
        if self.within is not None and self._turn is not None and not self.is_outgoing:
            # The handler's steps go under the client's run, which is the one that the record shows.
            self.scope = Scope(self._turn, self.within.traced, False, traced.span)
            if self.method == rpc.TOOL_CALL and isinstance(self.within.traced, ToolRun):
                self.within.traced.awaits_function = True
        return traced

    def identify(self, request_id: Any) -> None:
        self.id = self.attributes["jsonrpc.request.id"] = rpc.word(str(request_id)) or ""
        in_flight = self.connection.outgoing if self.is_outgoing else self.connection.incoming
        if (displaced := in_flight.get(self.id)) is not None:
            displaced.finish()  # The peer has used its id again, so no reply can be matched to it.
        in_flight[self.id] = self
        if self.is_outgoing:
            sent_from_here[int(self.traced.span_id, 16), self.id] = self

    def keep(self, direction: Direction, message: Json, now: bool = False) -> None:
        """Add a raw message. It is written with the outcome, unless the reader should see it `now`."""
        if not self.connection.is_mirror:
            kept = McpTrace(time(), direction, "", rpc.recordable(message), self.traced.span_id)
            with process.lock:
                self._traces.append(kept)
                if now or self.finished:
                    self.write(self.connection.set_up if self.is_set_up else self.connection.strays)

    def _take_traces(self) -> list[McpTrace]:
        traces, self._traces = self._traces, []
        for each in traces:
            each.server = self.connection.server  # A handshake's reply is what names the server.
        return traces

    def write(self, otherwise: Held, events: tuple[StepEvent, ...] = ()) -> None:
        """Put the messages so far in this request's turn, if that is open. Call it under `process.lock`."""
        if (turn := self.turn) is not None and not turn.closed:
            turn.add((), self._take_traces())
        elif self._traces or events:
            otherwise.add(events, self._take_traces())

    def entered(self) -> _Entered:
        """What runs inside is part of this request."""
        return _Entered(self)

    def _abandon(self) -> None:
        self.failure = runs.UNFINISHED
        self.finish()

    @guarded
    def finish(self, error: BaseException | None = None) -> None:
        with process.lock:
            if self.finished:
                return
            self.finished = True
            if self._holds is not None:
                self._holds.running.pop(self, None)
        self._leave_connection()
        reply, attributes = self.reply or {}, self.connection.attributes() | self.attributes
        if "error" in reply:
            attributes["rpc.response.status_code"] = str(reply["error"]["code"])
        failure = (
            self.failure or rpc.failure_of(self.method, reply) or (failures.of(error) if error else None)
        )
        if failure is None and self.reply is None and self.id is not None:
            failure = NO_REPLY
        if self.method == "subscriptions/listen" and self.reply is None:
            failure = None  # Cancelling is how a client stops listening.
        self._end(rpc.part(reply, "result"), failure, attributes)
        self.params, self.reply = {}, None

    def _leave_connection(self) -> None:
        connection = self.connection
        if self.id is None:
            return
        in_flight = connection.outgoing if self.is_outgoing else connection.incoming
        if in_flight.get(self.id) is self:
            del in_flight[self.id]
        if self.is_outgoing:
            sent_from_here.pop((int(self.traced.span_id, 16), self.id), None)
            if self.reply is None:
                connection.given_up[self.id] = self
                if len(connection.given_up) > MAX_GIVEN_UP:
                    del connection.given_up[next(iter(connection.given_up))]

    def _end(self, result: Mapping[str, Any], failure: Failure | None, attributes: Json) -> None:
        if isinstance(self._run, ToolRun):
            self._run.finish(rpc.tool_text(result), failure, attributes, self._take_traces())
        elif self._run is not None:
            given_back = {key: value for key, value in result.items() if key != "_meta"}
            self._run.finish(given_back or None, failure, attributes, self._take_traces())
        elif self._cover is not None:
            self._end_covered(self._cover, result, failure, attributes)
        else:
            self.traced.failure = failure
            self.traced.end(attributes)
            if self._traces or (self.id is not None and not self.connection.is_mirror):
                self._end_set_up(failure)

    def _end_covered(self, cover: ToolRun, result: Any, failure: Failure | None, attributes: Json) -> None:
        with process.lock:
            if not cover.finished:
                cover.attributes = cover.attributes | attributes
                cover.span.set_attributes(attributes)
            if isinstance(cover, tools.ToolCall) and not cover.finished:
                cover.reply, cover.failure = result, failure
                cover.traces += self._take_traces()
            else:
                self.write(self.connection.strays)

    def _end_set_up(self, failure: Failure | None) -> None:
        """Its event shows only if no turn takes the messages over, and they are written on their own."""
        event = StepEvent(self.method, "mcp")
        self.traced.stamp(event)
        with process.lock:
            if self.turn is None or self.turn.closed:
                held = self.connection.set_up.turn()
                if held.anchor is None:
                    held.anchor_at(self.traced)
                    held.start_ns = self.traced.start_ns
                    held.metadata.start_time = event.start_time
                # The last outcome counts: clients probe for the newest protocol, and then fall back.
                held.fallback, held.metadata.error = "error" if failure else "ok", failure
            self.write(self.connection.set_up, (event,))
