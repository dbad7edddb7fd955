"""A turn that is being put together from other instrumentation's spans. Use it under `process.lock`."""

from collections.abc import Hashable, Sequence

from opentelemetry.trace import INVALID_SPAN

from turntrace_core import content, messages, names, pricing, process
from turntrace_core.inference import asks, exchanges
from turntrace_core.inference.asks import Ask
from turntrace_core.inference.exchanges import Exchange
from turntrace_core.inference.history import History
from turntrace_core.prompts import Digest, Prompt
from turntrace_core.records import (
    Embedding,
    Event,
    Json,
    LlmPrompt,
    LlmResponse,
    Status,
    ToolResult,
    UserInput,
)
from turntrace_core.reply_events import fill_outcome, reply_events
from turntrace_core.steps import Place
from turntrace_core.turns import Conversation, Turn
from turntrace_exporters.foreign import shapes
from turntrace_exporters.foreign.finished import Finished

waiting: dict[Hashable, dict["Draft", None]] = {}
"""The drafts that wait for tool results. Each is under its exchange, its trace's id and its tool calls' ids."""
process.in_forked_child(waiting.clear)


class Draft:
    """`borrowed`: its turn is one of our own, which the spans ran inside, so it ends by itself."""

    holder: int | None = None
    """The span whose end it waits for."""
    asked_ns = history_length = 0
    opens_with_input = False
    status: Status = "ok"
    exchange: Exchange | None = None
    """Set while it waits for tool results."""
    _offer: Exchange | None = None
    """Its tool calls, as our own runs in a borrowed turn find them."""
    _keys: frozenset[Hashable] = frozenset()
    _digest: Digest | None = None

    def __init__(
        self, span: Finished, within: Place | None, conversation: Conversation | None = None
    ) -> None:
        self.start_ns = self.end_ns = span.start_ns
        self.trace_id, self.borrowed = span.trace_id, within is not None
        self.pending: list[Ask] = []
        """The tool calls that have no result yet."""
        self.turn = within.turn if within else Turn(_given_conversation(span) or conversation, span.start_ns)
        self.turn.on_close[self] = self._closing
        if within is None:
            self.turn.metadata.trace_id = f"{span.trace_id:032x}"
            # More spans may come until it closes, so a crash before then has interrupted it.
            self.turn.fallback = "interrupted"

    def _closing(self) -> None:
        self._stop_waiting()
        if not self.borrowed:
            self.turn.fallback = self.status

    def _wait(self, exchange: Exchange, calls: list[Json], place: Place) -> None:
        self.pending = [
            Ask(place, each["name"], each["arguments"], each["id"], announced=True) for each in calls
        ]
        exchange.call_ids = tuple(ask.call_id for ask in self.pending)
        self.exchange, self._keys = exchange, frozenset((exchange, self.trace_id, *exchange.call_ids))
        for key in self._keys:
            waiting.setdefault(key, {})[self] = None
        if self.borrowed:
            # Not `exchange` itself: this draft alone decides how its turn goes on.
            self._offer = Exchange(exchange.conversation, exchange.owner)
            self._offer.asks = tuple(self.pending)
            self._offer.wait(place)

    def _stop_waiting(self) -> None:
        for key in self._keys:
            del waiting[key][self]
            if not waiting[key]:
                del waiting[key]
        if self._offer is not None:
            self._offer.stop_waiting()
        self.exchange, self._offer, self._keys, self.pending = None, None, frozenset(), []

    def _add(self, events: Sequence[Event], end_ns: int) -> None:
        self.turn.add(events)
        self._reach(end_ns)

    def _reach(self, end_ns: int) -> None:
        """The turn lasts as long as its spans did, however late a queue has brought them."""
        self.end_ns = max(self.end_ns, end_ns)
        if not self.borrowed:
            self.turn.touched_ns = self.end_ns

    def ask_like(self, call_id: str | None, name: str | None) -> Ask | None:
        fitting = (ask for ask in self.pending if call_id in (None, ask.call_id) and name in (None, ask.name))
        return next(fitting, None)

    def take_ask(self, call_id: str | None, name: str | None) -> Ask | None:
        if (ask := self.ask_like(call_id, name)) is not None:
            self.pending.remove(ask)
        return ask

    def _unseen_results(self, span: Finished, fresh: list[Json]) -> list[Event]:
        """The results of tools that had no span of this library's."""
        events: list[Event] = []
        for part in [part for message in fresh for part in message["parts"]]:
            if part["type"] != "tool_call_response" or not (ask := self.take_ask(part["id"], None)):
                continue
            if ask.taken:  # By a run of ours.
                events += ask.answer(part["response"])
            else:
                event = ToolResult(ask.name, content.text(part["response"]), ask.call_id, inferred=True)
                event.timestamp, event.start_time = span.start_ns / 1e9, self.asked_ns / 1e9
                event.duration_s = max(span.start_ns - self.asked_ns, 0) // 1000 / 1e6
                events.append(event)
        return events

    def move_on(self, span: Finished, history: History) -> None:
        """The user has spoken again, so the tool results in `span` end this turn."""
        self._add(self._unseen_results(span, history.fresh), span.start_ns)
        if not self.pending and not self.borrowed:
            self.status = "ok"
        self._stop_waiting()
        if self.holder is None:
            self.release()

    def add_call(self, span: Finished, history: History, within: Place | None) -> None:
        request, reply, turn = span.request, span.reply, self.turn
        place = within or Place(turn, INVALID_SPAN)
        events = self._unseen_results(span, history.fresh)
        if request.operation == "embeddings":
            text = content.text("\n".join(map(messages.said, request.messages)))
            event: LlmPrompt | Embedding = Embedding(text, request.model, reply.dimensions)
        else:
            if place.top and not turn.has_input and (said := messages.user_text(history.fresh)) is not None:
                events.append(UserInput(content.text(said), timestamp=span.start_ns / 1e9))
                turn.has_input, self.opens_with_input = True, not turn.events
            event = self._prompt_event(span, history)
        answered = span.failure is None or bool(reply.usage or reply.choices)
        bill = pricing.bill(span.origin, request, reply, span.start_ns) if answered else None
        if bill is not None:
            turn.count(bill.usage, bill.cost_usd, bill.cost_usd is None)
        event.timestamp, event.provider = span.start_ns / 1e9, span.origin.provider
        span.stamp(event)
        fill_outcome(event, reply, bill)
        events.append(event)
        if reply.choices:
            events += reply_events(reply, span.end_ns, span.span_id).values()
        elif answered and isinstance(event, LlmPrompt) and event.finish_reason != "tool_call":
            events.append(LlmResponse("", timestamp=span.end_ns / 1e9, parent_span_id=span.span_id))
        self._settle(span, history, place)
        self._add(events, span.end_ns)

    def _prompt_event(self, span: Finished, history: History) -> LlmPrompt:
        prompt = Prompt(span.request, history.fresh, None)
        event = LlmPrompt(
            prompt.text, span.request.model, operation=span.operation, response_id=span.reply.id
        )
        event.finish_reason, event.parameters = span.finish_reason, prompt.parameters
        event.time_to_first_chunk_s = span.number(names.TIME_TO_FIRST_CHUNK)
        digest = prompt.digest(span.span_id)
        prompt.fill(event, digest, self.turn.last_prompt, self._digest)
        self.turn.last_prompt = self._digest = digest
        self.history_length = len(span.request.messages)
        return event

    def _settle(self, span: Finished, history: History, place: Place) -> None:
        """Remember the exchange, for the next call to find. After a failure the app may still try again."""
        choices = span.reply.choices
        if span.failure is None:
            if self.exchange is not None:
                exchanges.forget(self.exchange)
            self._stop_waiting()
        if span.failure is None and choices and (span.request.messages or self.borrowed):
            exchange = Exchange(self.turn.conversation, span.owner)
            exchanges.remember_reply(exchange, history, choices)
            if calls := [part for part in choices[0]["parts"] if part["type"] == "tool_call"]:
                self.asked_ns = span.end_ns
                self._wait(exchange, calls, place)
        if not self.borrowed:
            self.turn.metadata.error = span.failure
            self.status = "error" if span.failure else "unanswered" if self.exchange else "ok"

    def ask_for(self, span: Finished, name: str, call_id: str | None) -> None:
        """Tell of a tool call that no reply has shown."""
        arguments = shapes.value(span.attributes.get(names.TOOL_ARGUMENTS) or {})
        self._add(
            [asks.call_event(name, arguments, call_id, span.start_ns, span.parent_span_id)], span.start_ns
        )

    def add_result(self, span: Finished, name: str, call_id: str | None) -> None:
        result = content.as_text(span.attributes.get(names.TOOL_RESULT, ""))
        span.stamp(event := ToolResult(name, content.text(result), call_id))
        self._add([event], span.end_ns)

    def absorb(self, guest: "Draft", inside_tool: bool = False) -> None:
        """What a tool asks a model is not the user's input."""
        if guest.turn is self.turn or guest.borrowed or guest.turn.closed:
            return
        self.turn.absorb(guest.turn, skip=guest.opens_with_input and (inside_tool or self.turn.has_input))
        self.turn.has_input |= guest.turn.has_input and not inside_tool
        self._reach(guest.end_ns)

    def name_after(self, agent: Finished, conversation: Conversation) -> None:
        """Make `agent` the turn's root. Its outcome is the turn's."""
        self._stop_waiting()
        if self.borrowed:
            return
        turn, totals = self.turn, self.turn.metadata
        if turn.conversation.inferred:
            turn.join(_given_conversation(agent) or conversation)
        self.start_ns = turn.start_ns = agent.start_ns
        totals.start_time, totals.span_id, totals.error = agent.start_ns / 1e9, agent.span_id, agent.failure
        totals.name = agent.word(names.AGENT_NAME, "gen_ai.workflow.name")
        self.status = "error" if agent.failure else "ok"
        self._reach(agent.end_ns)

    def release(self) -> None:
        """No span is left that could claim it. If it waits for tools, a later trace may still go on with it."""
        if self.exchange:
            return
        if self.borrowed:
            self.turn.on_close.pop(self, None)
        else:
            self.turn.close()


def _given_conversation(span: Finished) -> Conversation | None:
    given = span.word(names.GIVEN_CONVERSATION_ID)
    return Conversation(given, given=True) if given else None
