"""Decides which turn and conversation a model call belongs to, and what its reply does to that turn.

Everything here runs under `process.lock`.
"""

from opentelemetry import trace

from turntrace_core import content, messages, steps, turns
from turntrace_core.guard import guarded
from turntrace_core.inference import exchanges, placing, plain_text, predecessors
from turntrace_core.inference.asks import Arguments, Ask, late_results
from turntrace_core.inference.exchanges import Exchange
from turntrace_core.inference.history import History
from turntrace_core.records import Event, Failure, UserInput
from turntrace_core.steps import Place
from turntrace_core.turns import Conversation, Turn
from turntrace_core.wire import Reply, Request

_MAX_INHERITED_MARKS = 4096


class Placement:
    """One call's position. `opening` holds the events that go before its own."""

    continues = False
    """It is the next call of a turn that was waiting."""
    answered = False
    """It carries tool results, and they are recorded in the turn that asked for them."""

    def __init__(self, request: Request, history: History, start_ns: int) -> None:
        self.request, self.history = request, history
        self.opening: list[Event] = []
        declared = turns.declared.get()
        owner = (declared.id if declared else None, request.user)
        recent, scoped = exchanges.of_this_task(), steps.here()

        waiting = [exchange for exchange in recent if exchange.place is not None]
        in_text = predecessors.continued(request, history, waiting, owner) if waiting else None
        self.previous = in_text[0] if in_text else predecessors.find(request, history, recent, owner)
        results = in_text[1] if in_text else None
        if self.previous is not None and (request.previous_response_id or request.conversation):
            held = [*self.previous.marks[-_MAX_INHERITED_MARKS:], *self.previous.reply_marks]
            history.inherit(held, self.previous.question)
        place = self._follow(self.previous, results, scoped) if self.previous else None
        self.place = place or self._begin(waiting, scoped, start_ns)
        self.exchange = Exchange(self.place.turn.conversation, owner)
        exchanges.begin(self.exchange, recent)

    def _follow(
        self, previous: Exchange, results: predecessors.Results | None, scoped: Place | None
    ) -> Place | None:
        """Give `previous` its tool results. Its turn goes on, unless the user has moved on."""
        waiting = None if previous.claimed else previous.waiting
        previous.claimed = True
        if waiting is None:
            return None
        goes_on = results is not None
        if results is None:
            results, goes_on = predecessors.results(previous, self.request, self.history)
        turn = waiting.turn
        if waiting.top and not turn.is_declared:
            turn.outcome = None
        previous.part_with_bystanders(move_in=bool(results) or goes_on)
        scoped = scoped and steps.here()  # The enclosing step may just have moved in.
        answers = [ask.answer(messages.part_text(part), part.get("is_error", False)) for ask, part in results]
        turn.add([event for events in answers for event in events])
        self.answered = bool(results)
        if goes_on and scoped is None:
            self.continues = True
            return waiting
        if goes_on and scoped is not None and scoped.turn is turn:
            self.continues = True
            return Place(turn, scoped.parent, waiting.top and scoped.top)
        previous.stop_waiting()
        if waiting.top and not turn.is_declared:
            turn.end("ok") if results else turn.end(turn.fallback, turn.metadata.error)
        return None

    def _begin(self, waiting: list[Exchange], scoped: Place | None, start_ns: int) -> Place:
        """Start a new history: inside a tool, in the enclosing turn, or in a turn of its own."""
        request = self.request
        if scoped is not None and not scoped.top:
            return scoped
        asks = placing.asks_of(placing.ours(scoped), scoped) if waiting and not self.answered else None
        if asks:
            text = messages.transcript(request.messages)
            if inside := placing.in_unseen_tool(asks, text, scoped is None and self._may_be_in(waiting)):
                if inside.turn.guest and not inside.turn.anchor and request.operation != "embeddings":
                    self._open(inside.turn, start_ns)
                    inside.turn.guest.opening = len(self.opening)
                return inside
        if request.operation == "embeddings":
            return scoped or placing.new_turn(start_ns)

        for exchange in waiting:
            if exchange.place is not None and (scoped is None or exchange.place.turn is not scoped.turn):
                exchange.in_progress = False
                exchange.part_with_bystanders(move_in=False)
        conversation = self.previous.conversation if self.previous else None
        if request.conversation:
            conversation = Conversation(request.conversation, given=True)
        if scoped is None:
            turn, parent = Turn(conversation, start_ns), trace.get_current_span()
            if request.tools or plain_text.offers_tools(request.messages):
                parent = turn.start_root(parent).span
            place = Place(turn, parent)
        else:
            place = scoped
            if conversation and place.turn.conversation.inferred and not place.turn.has_call:
                place.turn.join(conversation)
        self._open(place.turn, start_ns)
        return place

    def _may_be_in(self, waiting: list[Exchange]) -> bool:
        """Whether this could be a waiting tool's own call. One that offers that tool is the agent, for someone else."""
        request = self.request
        offered = {tool.get("name") for tool in request.tools}
        running = [each for each in waiting if each.in_progress and each.owner[1] in (None, request.user)]
        if self.previous or not running or any(ask.name in offered for each in waiting for ask in each.asks):
            return False
        return not plain_text.offers_tools(request.messages)

    def _open(self, turn: Turn, start_ns: int) -> None:
        fresh = self.history.fresh
        if not turn.has_call and not self.answered and self.history.has_results:
            self.opening = late_results(self.request.messages, fresh, start_ns)
        if not turn.has_input and (said := messages.user_text(fresh)) is not None:
            self.opening.append(UserInput(content.text(said), timestamp=start_ns / 1e9))
        turn.has_input = turn.has_call = True

    @guarded
    def settle(self, reply: Reply, failure: Failure | None) -> None:
        """Take in the reply. It may come twice: early, from a stream that is still open, and whole."""
        turn, exchange = self.place.turn, self.exchange
        if exchange.claimed:
            return
        if failure is not None:
            exchange.stop_waiting()
            if self.previous is not None:
                self.previous.claimed = False  # The app may try again.
        else:
            self._release_previous()
            if reply.choices:
                self._remember(reply)
                self._await_tools(reply)
        if (turn.guest or self.place.unseen) and self.request.operation != "embeddings":
            gave = failure.message if failure else "".join(map(messages.said, reply.choices[:1]))
            if self.place.unseen:
                self.place.unseen.result = gave
            elif self.place.top:
                turn.guest.gave = gave
        if self.place.top and not turn.is_declared:
            waits = exchange.place is not None or (failure is not None and self.continues)
            turn.metadata.error = failure
            if failure is not None:
                turn.fallback = "error"
            if self.request.operation != "embeddings" or not turn.on_close:
                turn.outcome = None if waits else "error" if failure else "ok"

    def _release_previous(self) -> None:
        if (previous := self.previous) is not None:
            previous.stop_waiting()
            # A response id stays good: the app may branch from it.
            branches = tuple(key for key in previous.keys if key[0] == "response")
            exchanges.remember(previous, branches, []) if branches else exchanges.forget(previous)

    def _remember(self, reply: Reply) -> None:
        links = [("response", reply.id)] if reply.id and self.request.stateful else []
        if self.request.conversation:
            links.append(("conversation", self.request.conversation))
        exchanges.remember_reply(self.exchange, self.history, reply.choices, *links)

    def _await_tools(self, reply: Reply) -> None:
        exchange, turn, choice = self.exchange, self.place.turn, reply.choices[0]
        wanted = [
            (part["name"], part["arguments"], part["id"])
            for part in choice["parts"]
            if part["type"] == "tool_call"
        ]
        if wanted:
            exchange.call_ids = tuple(call_id for _, _, call_id in wanted)
            due = not self.request.forces_tool or wanted[0][0] in plain_text.known_tools
        elif choice.get("finish_reason") == "pause_turn":
            exchange.paused = due = True
        elif not self.request.tools and (
            said := plain_text.mention(messages.said(choice), self.request.messages)
        ):
            exchange.mention, due = said, said.firm
            given = dict([said.action] if said.action else [])
            wanted = [(name, messages.parsed_arguments(given.get(name, "")), None) for name in said.tools]
        else:
            return
        place = exchange.place or self.place
        if turn.anchor is not None and not place.parent.get_span_context().is_valid:
            # With no root, the first call's span holds the trace together.
            place = Place(turn, turn.anchor, place.top)
        for ask, (_, arguments, _) in zip(exchange.asks, wanted, strict=False):
            ask.arguments = Arguments(arguments)
        native = exchange.mention is None
        exchange.asks += tuple(Ask(place, *each, announced=native) for each in wanted[len(exchange.asks) :])
        for ask in exchange.asks:
            ask.ends_turn = self.request.forces_tool and len(wanted) == 1
        exchange.in_progress = due
        exchange.wait(place)
        if place.top:
            turn.fallback = "unanswered" if due else "ok"
