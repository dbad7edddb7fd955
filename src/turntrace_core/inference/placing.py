"""Where work goes that continues no exchange: into a tool that is running, or a turn of its own."""

from collections.abc import Iterable
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span

from turntrace_core import process, steps, turns
from turntrace_core.inference import exchanges
from turntrace_core.inference.asks import Arguments, Ask
from turntrace_core.inference.exchanges import Exchange
from turntrace_core.inference.guests import Guest
from turntrace_core.steps import Place
from turntrace_core.turns import Turn

_SAME_NAME = 4
_MAX_BYSTANDERS = 64
"""Per exchange. Later work of the same task shares the last one's turn."""


def new_turn(start_ns: int = 0) -> Place:
    return Place(Turn(start_ns=start_ns), trace.get_current_span())


def _may_join(exchange: Exchange, scoped: Place | None) -> bool:
    if (place := exchange.waiting) is None or exchange.claimed:
        return False
    if scoped is not None:
        guest = scoped.turn.guest
        return place.turn is scoped.turn or bool(
            guest is not None and guest.bystander_in and place.turn is guest.host
        )
    # Where none is declared, the context may have been lost.
    declared = turns.declared.get()
    return declared is None or declared.id == exchange.owner[0]


def asks_of(waiting: Iterable[Exchange], scoped: Place | None = None) -> list[Ask]:
    """The calls that wait for results, within the enclosing turn or conversation if there is one."""
    return [
        ask for exchange in waiting if exchange.asks and _may_join(exchange, scoped) for ask in exchange.asks
    ]


def ours(scoped: Place | None) -> list[Exchange]:
    """This task's waiting exchanges, apart from those of another declared conversation."""
    declared = turns.declared.get()
    own = declared.id if declared else None
    return [each for each in exchanges.of_this_task() if each.asks and (scoped or each.owner[0] == own)]


def _one_turn(asks: list[Ask]) -> bool:
    return all(ask.place.turn is asks[0].place.turn for ask in asks)


def _is_certain(asks: list[Ask]) -> bool:
    return _one_turn(asks) and not asks[0].place.turn.contested


def _as_guest(ask: Ask, is_run: bool) -> Place:
    guest = Guest(ask.place.turn)
    guest.is_run, guest.opening = is_run, int(is_run)
    ask.guests.append(guest)
    return Place(guest.turn, ask.place.parent if is_run else ask.traced().span)


def in_unseen_tool(asks: list[Ask], text: str = "", may_guess: bool = False) -> Place | None:
    """The place inside a plain function that is running as a tool.

    A function of the tool's name on the stack shows that. With `may_guess`, so may the tool's arguments
    showing in `text`, but then the work is only a guest until the tool's result vouches for it.
    """
    unseen = [ask for ask in asks if not ask.recorded and (ask.guests or not ask.taken)]
    running = [ask for ask in unseen if ask.is_running_here()]
    rivals = [ask for ask in asks if running and ask.name == running[0].name and not ask.recorded]
    if running and _is_certain(running + rivals):
        return next((ask for ask in running if ask.shows_in(text)), running[0]).inside()
    quoted = [ask for ask in running or unseen if ask.shows_in(text)] if running or may_guess else []
    return _as_guest((quoted or running)[0], is_run=False) if quoted or running else None


def for_step() -> Place | None:
    """The place of a step or a log entry inside a turn or a tool."""
    scoped = steps.here()
    if scoped is not None and not scoped.top:
        return scoped
    return in_unseen_tool(asks_of(ours(scoped), scoped)) or scoped


def as_bystander() -> Place | None:
    """The place of work in a task whose turn waits for tools. It joins that turn if the turn goes on.

    It may be another user's: the turn may have been given up, and its thread reused.
    """
    waiting = [each for each in ours(None) if each.in_progress and _may_join(each, None)]
    if not waiting or not _is_certain(asks := asks_of(waiting)):
        return None
    exchange, place = waiting[0], asks[0].place
    if len(exchange.bystanders) < _MAX_BYSTANDERS:
        guest = Guest(place.turn)
        guest.bystander_in = process.runner()
        exchange.bystanders = (*exchange.bystanders, guest)
    elif (guest := exchange.bystanders[-1]).bystander_in != process.runner() or guest.turn.guest is None:
        return None
    return Place(guest.turn, place.parent, place.top)


def _answering(ask: Ask, parent: Span, top: bool) -> tuple[Place, Ask]:
    """A run of its own tool shows that a turn goes on, so what stood by in its task is part of it."""
    for exchange in exchanges.of_this_task():
        if ask in exchange.asks:
            exchange.part_with_bystanders(move_in=True)
    return Place(ask.place.turn, parent, top), ask


def _best(asks: list[Ask], name: str, arguments: Arguments, call_id: str | None) -> tuple[int, list[Ask]]:
    scores = [
        (ask.likeness(name, arguments) + (8 if call_id and call_id == ask.call_id else 0), ask)
        for ask in asks
        if ask.free
    ]
    top = max((score for score, _ in scores), default=0)
    return top, [ask for score, ask in scores if score == top and top]


def for_run(name: str, given: Any, call_id: str | None) -> tuple[Place | None, Ask | None]:
    """The place of a tool's run, and the model's call that it answers."""
    scoped, arguments = steps.here(), Arguments(given)
    asks = asks_of(ours(scoped), scoped)
    if scoped is not None:
        in_turn = asks_of(each for each in scoped.turn.on_close if isinstance(each, Exchange))
        level = [ask for ask in dict.fromkeys(asks + in_turn) if scoped.top or not ask.place.top]
        _, best = _best(level, name, arguments, call_id)
        if best:
            return _answering(best[0], scoped.parent, scoped.top)
        return (scoped.top and in_unseen_tool(asks)) or scoped, None
    score, best = _best(asks, name, arguments, call_id)
    if score < _SAME_NAME or score % 2 == 0:
        # A framework may have lost the context, or left an old one on a pooled thread.
        named = [ask for ask in asks_of(exchanges.waiting_for(name)) if ask.name == name]
        other_score, others = _best(named, name, arguments, call_id)
        if other_score > score and _one_turn(others):
            return _as_guest(others[0], is_run=True), others[0]
    if best:
        # A task may serve several turns in rotation. A call that a guest has taken may be this run's, too.
        rivals = [ask for ask in asks if not ask.recorded and ask.likeness(name, arguments) >= score]
        if _is_certain(best + rivals):
            return _answering(best[0], best[0].place.parent, best[0].place.top)
        return _as_guest(best[0], is_run=True), best[0]
    # A second run for one call is another turn's, unless it is a retry.
    is_repeat = any(ask.likeness(name, arguments) and not ask.failed for ask in asks)
    return in_unseen_tool(asks) or (None if is_repeat else as_bystander()), None
