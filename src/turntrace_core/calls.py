"""The life of one model call, sync, async or streamed. Nothing else starts or ends a model call's span."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from time import time_ns
from typing import Any

from opentelemetry.trace import SpanKind

from turntrace_core import (
    call_attributes,
    content,
    failures,
    janitor,
    messages,
    names,
    others,
    pricing,
    process,
    span_content,
    spans,
    turns,
)
from turntrace_core.guard import attempt, guarded
from turntrace_core.inference.history import History
from turntrace_core.inference.placement import Placement
from turntrace_core.prompts import Prompt
from turntrace_core.records import Embedding, Event, LlmPrompt
from turntrace_core.reply_events import fill_outcome, reply_events
from turntrace_core.steps import Step
from turntrace_core.wire import Api, Origin, Reply, Request

covered: ContextVar[Any] = ContextVar("turntrace_covered", default=None)
"""An adapter's own note of a call that it is recording. The SDKs underneath do not record that call again."""

witnesses: ContextVar[tuple[list["Call"], ...]] = ContextVar("turntrace_calls", default=())
"""Lists that get each call started in this context. A framework records a call only if its list stays empty."""

response_ids: deque[str] = deque(maxlen=8192)
"""Of our latest calls. Other instrumentation's span with one of them is the same call."""

call_logs: list[object] = []
"""The call logs that are open. While there is one, a Chat Completions call keeps its messages as `sent`."""


def are_recorded() -> bool:
    return bool(spans.are_on() or spans.observers) and not covered.get() and not content.redacting.get()


class Call(Step):
    """Put the reply's body in `bodies`, or give its stream's events to `see`; then `finish` it."""

    retries = 0
    first_chunk_ns = 0
    seen_ns = 0
    """When its stream last gave an event. One that is left ended then, not when it was dropped."""
    reply: Reply | None = None
    """Set when the call has ended."""
    hide_secrets: Callable[[], object] | None = None
    """Gives this call's credentials to `failures.hide`. It runs only if the call fails."""
    _peeked = 0

    def __init__(
        self, api: Api, request: Request, origin: Origin, unedited: Request | None = None, start_ns: int = 0
    ) -> None:
        start_ns = start_ns or time_ns()
        self.api, self.request = api, request
        self.origin = self._first_origin = origin
        """An adapter that learns from the reply who answered sets it again."""
        self.bodies: list[Any] = []
        self.chunks: list[Any] = []
        self._positions: dict[Hashable, int] = {}
        self._counted_elsewhere = others.cover_this_call()
        self.sent = (
            content.chat_messages(request.chat_messages) if call_logs and request.chat_messages else None
        )
        attributes = call_attributes.of_request(request, origin)
        if unedited is not None:
            attributes[names.EDITED] = True
        title = f"{request.operation} {request.model}" if request.model else request.operation
        # It is the app's own history that its next request will extend, whatever a hook makes of it.
        own = unedited or request
        history = History(own.messages)
        as_sent = history if own.messages is request.messages else History(request.messages)
        self.prompt = Prompt(request, as_sent.fresh, unedited)
        with process.lock:
            self._placement = placement = Placement(own, history, start_ns)
            super().__init__(placement.place, title, attributes, SpanKind.CLIENT, start_ns)
        self._followed = placement.previous.prompt if placement.continues and placement.previous else None
        if request.stream:
            placement.exchange.peek = self.peek
            janitor.start()
        for witness in witnesses.get():
            witness.append(self)

    def note_inner_span(self) -> None:
        """The library underneath is sending this call. Other instrumentation may have a span for it there."""
        self._counted_elsewhere = others.cover_this_call() or self._counted_elsewhere

    def see(self, event: Any) -> None:
        self.chunks.append(event if type(event) is dict else None)
        if not self.first_chunk_ns:
            self.note_output([event])

    @guarded
    def note_output(self, events: Iterable[Any]) -> None:
        """Stop the clock for the first chunk, if one of `events` is real output."""
        if any(isinstance(event, dict) and self.api.has_output(event) for event in events):
            self.first_chunk_ns = time_ns()

    @guarded
    def read(self) -> Reply:
        """The reply so far. Earlier bodies are attempts that were answered, and so billed, too."""
        bodies = [self.api.fold(self.chunks[:])] if self.chunks else self.bodies
        if len(bodies) == 1 and type(bodies[0]) is dict:
            return self.api.read_reply(bodies[0])
        replies = [self.api.read_reply(body) for body in bodies if isinstance(body, dict)]
        *earlier, reply = replies or [Reply()]
        if earlier and not reply.other_usage:
            attempts = {each.id: each for each in earlier if each.id != reply.id}
            reply.other_usage = [(each.model, each.usage) for each in attempts.values() if each.usage]
        return reply

    @guarded
    def finish(self, error: BaseException | None = None, reply: Reply | None = None) -> None:
        """End the call, once. `reply` is for a caller that has read it itself."""
        if not self.claim_end():
            return
        self.end_ns = self.end_ns or time_ns()
        self._placement.exchange.peek = None
        self.reply = reply = reply or self.read() or Reply()
        self.chunks, self.bodies = [], []
        if reply.id:
            response_ids.append(reply.id)
        hide_secrets, self.hide_secrets = self.hide_secrets, None
        if hide_secrets is not None and (error is not None or reply.error is not None):
            attempt(hide_secrets)
        if error is not None:
            self.failure = failures.of(error)
        elif reply.error is not None:
            self.failure = failures.described(*reply.error)
        answered = reply.billed and (self.failure is None or bool(reply.usage or reply.choices))
        bill = pricing.bill(self.origin, self.request, reply, self.start_ns) if answered else None
        self._end_span(reply, bill)
        self._write(reply, bill)

    def abandon(self) -> None:
        self.end_ns = self.seen_ns
        self.finish()

    def _incomplete(self, reply: Reply) -> bool:
        if not self.request.stream:
            return False
        return not reply.choices or any("finish_reason" not in choice for choice in reply.choices)

    @guarded
    def _end_span(self, reply: Reply, bill: pricing.Bill | None) -> None:
        attributes = call_attributes.of_reply(reply, bill)
        if self.origin is not self._first_origin:
            attributes.update(self.origin.attributes)
        if self.retries:
            attributes[names.RETRIES] = self.retries
        if self.first_chunk_ns:
            attributes[names.TIME_TO_FIRST_CHUNK] = (self.first_chunk_ns - self.start_ns) / 1e9
        if self._incomplete(reply):
            attributes[names.STREAM_INCOMPLETE] = True
        if self._counted_elsewhere:  # A sum over all spans must count each token once.
            for counted in names.USAGE.values():
                for name in counted:
                    attributes.pop(name, None)
        shown = None
        if self.shows_content and self.request.operation != "embeddings":
            shown = self.prompt.attributes(content.messages(reply.choices), span_content.limit_of(self.span))
        self.end(attributes, shown)

    @guarded
    def peek(self) -> None:
        """Record what an open stream has given so far. The app may be acting on it, or may have left it."""
        with process.lock:
            if not self.finished and self.first_chunk_ns and len(self.chunks) > self._peeked:
                self._peeked = len(self.chunks)
                self._write(self.read() or Reply(), None)

    def _write(self, reply: Reply, bill: pricing.Bill | None) -> None:
        """Record the call. If a peek has recorded it before, those events are replaced."""
        silent = self.request.operation == "embeddings" or (self.failure and not reply.choices)
        events = {} if silent else reply_events(reply, self.end_ns or time_ns(), self.span_id)
        with process.lock:
            turn, placement = self.turn, self._placement
            placement.settle(reply, self.failure)
            if bill is not None:
                turn.count(bill.usage, bill.cost_usd, bill.cost_usd is None)
            if self.finished:
                turn.running.pop(self, None)
            events = {"call": self._call_event(reply, bill), **events}
            written = self._positions
            amends = {written[key]: events.pop(key) for key in written if key in events} if written else None
            opening, placement.opening = placement.opening, []
            if not self.finished:
                first = len(turn.events) + len(opening)
                self._positions.update({key: first + offset for offset, key in enumerate(events)})
            turn.add([*opening, *events.values()], (), amends, self.end_ns)

    def _call_event(self, reply: Reply, bill: pricing.Bill | None) -> Event:
        request, prompt = self.request, self.prompt
        event: LlmPrompt | Embedding
        if request.operation == "embeddings":
            text = "\n".join(map(messages.said, request.messages))
            event = Embedding(content.text(text), request.model, reply.dimensions)
        else:
            event = LlmPrompt(prompt.text, request.model, operation=request.operation, response_id=reply.id)
            event.finish_reason = reply.choices[0].get("finish_reason") if reply.choices else None
            event.incomplete, event.original = self._incomplete(reply), prompt.original
            event.previous_response_id = request.previous_response_id
            event.provider_conversation = request.conversation
            if self.first_chunk_ns:
                event.time_to_first_chunk_s = (self.first_chunk_ns - self.start_ns) // 1000 / 1e6
            self._fill_prompt(event)
        event.timestamp = self.start_ns / 1e9
        self.stamp(event)
        fill_outcome(event, reply, bill)
        event.provider, event.retries = self.origin.provider, self.retries
        event.parameters = prompt.parameters
        return event

    def _fill_prompt(self, event: LlmPrompt) -> None:
        turn = self.turn
        if not self._positions:
            alone = turn.last_prompt is None and turn.outcome and not turn.running
            self._digests = None if alone else self.prompt.digest(self.span_id), turn.last_prompt
            turn.last_prompt = self._digests[0]
        if self._placement.exchange.place is not None:
            self._placement.exchange.prompt = self._digests[0]
        self.prompt.fill(event, *self._digests, self._followed)


def peek_at_streams() -> None:
    """A stream that was left by `break` may stay referenced for good, and its process may be killed."""
    with process.lock:
        for step in [step for turn in turns.open_turns.values() for step in turn.running]:
            if isinstance(step, Call):
                step.peek()


janitor.chores.append(peek_at_streams)
