"""Past model calls, kept so that a later request can be matched to one. Use under `process.lock`."""

from array import array
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any

from turntrace_core import process
from turntrace_core.inference.asks import Ask
from turntrace_core.inference.guests import Guest
from turntrace_core.inference.history import History, marks_of
from turntrace_core.inference.plain_text import Mention
from turntrace_core.records import Json
from turntrace_core.steps import Place
from turntrace_core.turns import Conversation

MAX_EXCHANGES = 8192
MAX_MARKS = 2_000_000
MAX_PER_TASK = 8


class Exchange:
    """A request and its reply. `owner` is the declared conversation and the end user, where there are any."""

    place: Place | None = None
    """Set while it waits for tool results."""
    asks: tuple[Ask, ...] = ()
    mention: Mention | None = None
    bystanders: tuple[Guest, ...] = ()
    in_progress = False
    """Its tools are due to run, and its task has opened no other turn since."""
    paused = False
    """The provider stopped its own tool loop, and the app is to send the reply back to go on."""
    call_ids: tuple[str | None, ...] = ()
    claimed = False
    """A later request has taken it up."""
    keys: tuple[tuple[Hashable, Hashable], ...] = ()
    marks: "array[int]" = array("q")
    question = system = 0
    reply_marks: tuple[int, ...] = ()
    prompt: Any = None
    peek: Callable[[], object] | None = None
    """Set while its stream is open: takes in the reply so far, because the app may be acting on it."""

    def __init__(self, conversation: Conversation, owner: tuple[str | None, str | None]) -> None:
        self.conversation, self.owner = conversation, owner

    @property
    def waiting(self) -> Place | None:
        return None if self.place is None or self.place.turn.closed else self.place

    def wait(self, place: Place) -> None:
        self.place = place
        place.turn.on_close[self] = self.stop_waiting
        _waiting[self] = None

    def part_with_bystanders(self, move_in: bool) -> None:
        bystanders, self.bystanders = self.bystanders, ()
        for guest in bystanders:
            guest.move_in() if move_in else guest.release()

    def stop_waiting(self) -> None:
        if self.place is not None:
            self.part_with_bystanders(move_in=False)
            self.place.turn.on_close.pop(self, None)
            _waiting.pop(self, None)
            asks, self.place, self.asks, self.mention, self.prompt = self.asks, None, (), None, None
            for ask in asks:
                ask.drop()


_recent: ContextVar[tuple[Exchange, ...]] = ContextVar("turntrace_exchanges", default=())
_by_key: dict[Hashable, dict[Exchange, None]] = {}
_by_age: OrderedDict[Exchange, None] = OrderedDict()
_waiting: dict[Exchange, None] = {}
_marks = 0


def of_this_task() -> tuple[Exchange, ...]:
    """The latest exchanges of this task, and of the tasks that started it, newest first."""
    recent = _recent.get()
    for exchange in recent:
        if exchange.peek is not None:
            exchange.peek()
    return recent


def begin(exchange: Exchange, recent: tuple[Exchange, ...]) -> None:
    if len(recent) >= MAX_PER_TASK:
        # Room is made at the cost of one that waits for nothing: a tool may make any number of calls.
        spare = len(recent) - 1
        while spare >= 0 and recent[spare].place is not None:
            spare -= 1
        if spare < 0:  # The one that is dropped still waits, and its tools could be taken for these turns'.
            spare = len(recent) - 1
            for each in recent:
                if each.place is not None:
                    each.place.turn.contested = True
        recent = recent[:spare] + recent[spare + 1 :]
    _recent.set((exchange, *recent))


def remember(exchange: Exchange, keys: tuple[tuple[Hashable, Hashable], ...], marks: list[int]) -> None:
    global _marks
    if exchange.keys:
        forget(exchange)
    exchange.keys, exchange.marks = keys, array("q", marks)
    for key in keys:
        _by_key.setdefault(key, {})[exchange] = None
    _by_age[exchange] = None
    _marks += len(marks)
    while len(_by_age) > MAX_EXCHANGES or _marks > MAX_MARKS:
        forget(next(iter(_by_age)))


def remember_reply(
    exchange: Exchange, history: History, choices: list[Json], *links: tuple[str, str]
) -> None:
    """Make it findable by its last question and reply, and by the ids that the provider keeps it under."""
    marks = tuple([mark for choice in choices for mark in marks_of(choice)])
    remember(exchange, (*[(history.question, mark) for mark in marks], *links), history.marks)
    exchange.question, exchange.system, exchange.reply_marks = history.question, history.system, marks


def forget(exchange: Exchange) -> None:
    global _marks
    for key in exchange.keys:
        same = _by_key.get(key, {})
        same.pop(exchange, None)
        if not same:
            _by_key.pop(key, None)
    _by_age.pop(exchange, None)
    _marks -= len(exchange.marks)
    exchange.keys, exchange.marks, exchange.reply_marks = (), Exchange.marks, ()


def under(key: Hashable) -> Iterator[Exchange]:
    return reversed(_by_key.get(key, {}))


def all_waiting() -> list[Exchange]:
    return [exchange for exchange in _waiting if not exchange.claimed]


def waiting_for(tool: str) -> dict[Exchange, None]:
    return {exchange: None for exchange in _waiting for ask in exchange.asks if ask.name == tool}


def reset() -> None:
    with process.lock:
        for exchange in list(_by_age):
            forget(exchange)
        _recent.set(())


process.in_forked_child(_waiting.clear)
