"""An open turn: it gathers the events of its steps, and becomes one record. Use it under `process.lock`."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from time import time_ns
from typing import Any

from msgspec import Struct, structs
from opentelemetry.trace import Span

from turntrace_core import codec, janitor, names, process, sinks, spans
from turntrace_core.guard import attempt
from turntrace_core.records import Event, Failure, Json, LlmPrompt, McpTrace, Metadata, Piece, Status, Usage

MAX_OPEN_TURNS = 2048
MAX_OPEN_BYTES = 256 * 2**20
MAX_TURN_BYTES = 128 * 2**20
IDLE_S = 600
_SMALL_BYTES = 1024
"""An event up to this size is kept whole, even in a turn that is full."""

TURN_FULL = "[cut: the turn is over its size limit]"
_WHEN_FULL: Json = {
    **dict.fromkeys(("content", "value", "input", "output"), TURN_FULL),
    **dict.fromkeys(
        ("messages", "messages_replaced", "tools", "choices", "reasoning", "original", "raw_arguments")
    ),
    **{field: {"cut": TURN_FULL} for field in ("arguments", "message")},
}


class Conversation(Struct, frozen=True, gc=False):
    """`given`: the id is the app's or the provider's. `inferred`: nobody said that these turns belong together."""

    id: str
    given: bool = False
    inferred: bool = False
    app: Json = {}


declared: ContextVar[Conversation | None] = ContextVar("turntrace_conversation", default=None)
"""Set by `conversation()`."""

witnesses: ContextVar[tuple[list[tuple[Metadata, list[Any]]], ...]] = ContextVar(
    "turntrace_turns", default=()
)
"""Lists that get the live totals and encoded events of each turn that opens in this context."""

open_turns: dict[str, "Turn"] = {}
_open_bytes = 0


class Turn:
    """It closes once it has an `outcome` and none of its steps is running."""

    outcome: Status | None = None
    fallback: Status = "ok"
    """The status if it is closed while it waits."""
    closed = False
    is_declared = False
    """The app says when it ends, so no reply does."""
    root: spans.Traced | None = None
    anchor: Span | None = None
    """The parent of later steps: the root, or else the first step."""
    contested = False
    """Its task serves other turns that look the same, so nothing may join it without proof."""
    has_input = False
    has_call = False
    last_prompt: Any = None
    guest: Any = None
    """Set while the turn may yet prove to be part of another."""
    moved_to: "Turn | None" = None
    size = 0

    def __init__(self, conversation: Conversation | None = None, start_ns: int = 0) -> None:
        self.id = spans.new_id("turn")
        self.start_ns = self.touched_ns = start_ns or time_ns()
        self.metadata = Metadata(status="open", start_time=self.start_ns / 1e9)
        self.events: list[Any] = []
        self.mcp_traces: list[Any] = []
        self.running: dict[object, Callable[[], object]] = {}
        """Each running step, with the way to end it at exit."""
        self.on_close: dict[object, Callable[[], object]] = {}
        self.join(declared.get() or conversation or Conversation(spans.new_id("conv"), inferred=True))
        for witness in witnesses.get():
            witness.append((self.metadata, self.events))
        if len(open_turns) >= MAX_OPEN_TURNS or _open_bytes > MAX_OPEN_BYTES:
            _make_room()
        open_turns[self.id] = self

    def join(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.metadata.conversation_inferred = conversation.inferred
        if conversation.app:
            self.metadata.app = {**conversation.app, **self.metadata.app}
        self.labels: Json = {names.CONVERSATION_ID: conversation.id, names.TURN_ID: self.id}
        if conversation.given:
            self.labels[names.GIVEN_CONVERSATION_ID] = conversation.id

    def start_root(self, parent: Span, name: str | None = None) -> spans.Traced:
        attributes = {names.OPERATION: "invoke_agent"} | ({names.AGENT_NAME: name} if name else {})
        title = f"invoke_agent {name}" if name else "invoke_agent"
        self.root = root = spans.Traced(title, parent, attributes, start_ns=self.start_ns)
        self.metadata.name, self.metadata.span_id = name, root.span_id
        self.anchor_at(root)
        return root

    def anchor_at(self, traced: spans.Traced) -> None:
        self.anchor, self.metadata.trace_id = traced.span, f"{traced.trace_id:032x}"

    def count(self, usage: Usage | None, cost_usd: float | None, unpriced_calls: int) -> None:
        totals = self.metadata
        if usage:
            for key, tokens in usage.items():
                totals.usage[key] = totals.usage.get(key, 0) + tokens
        if cost_usd is not None:
            totals.cost_usd = cost_usd if totals.cost_usd is None else round(totals.cost_usd + cost_usd, 12)
        totals.unpriced_calls += unpriced_calls

    def add(
        self,
        events: Sequence[Event],
        mcp_traces: Sequence[McpTrace] = (),
        amends: dict[int, Event] | None = None,
        at_ns: int | None = None,
    ) -> None:
        """Put these on disk: in the journal, or in the log if the turn is now over."""
        if self.closed:
            return
        if events or mcp_traces or amends:
            self.touched_ns = max(self.touched_ns, at_ns or time_ns())
        changed = {position: self._encoded(event) for position, event in amends.items()} if amends else None
        self._keep(list(map(self._encoded, events)), list(map(self._encoded, mcp_traces)), changed)

    def absorb(self, guest: "Turn", skip: int = 0) -> None:
        """Take over a turn that proved to be part of this one, except its first `skip` events."""
        self.count(guest.metadata.usage, guest.metadata.cost_usd, guest.metadata.unpriced_calls)
        self.last_prompt = guest.last_prompt or self.last_prompt
        self.touched_ns = max(self.touched_ns, guest.touched_ns)
        self._grow(guest.size)
        self._keep(guest.events[skip:], guest.mcp_traces, absorbs=[guest.id])
        guest.close(absorbed=True)

    def end(self, outcome: Status, failure: Failure | None = None) -> None:
        self.outcome, self.metadata.error = outcome, failure
        if not self.running:
            self.close()

    def close(self, absorbed: bool = False) -> None:
        if self.closed:
            return
        self.closed = True
        del open_turns[self.id]
        self._grow(-self.size)
        for release in list(self.on_close.values()):
            attempt(release)
        totals = self.metadata
        totals.status = self.outcome or self.fallback
        if sinks.active:
            record = None if absorbed else self.line(self.events, self.mcp_traces)
            for sink in sinks.active:
                sink.log(self.id, record)
        if self.root is not None:
            self.root.failure = totals.error
            self.root.end({**self.labels, **total_attributes(totals)}, end_ns=self.touched_ns)
        self.events, self.mcp_traces, self.on_close, self.last_prompt = [], [], {}, None

    def line(self, events: list[Any], mcp_traces: list[Any], *changes: Any) -> bytes:
        self.metadata.duration_s = max(self.touched_ns - self.start_ns, 0) // 1000 / 1e6
        return codec.line(Piece(self.conversation.id, self.id, events, self.metadata, mcp_traces, *changes))

    def piece(
        self, events: list[Any], mcp_traces: list[Any], amends: Any = None, absorbs: Any = None
    ) -> bytes:
        is_settled = self.fallback == "ok" and not self.running
        return self.line(events, mcp_traces, amends, absorbs, is_settled)

    def _encoded(self, item: Event | McpTrace) -> Any:
        encoded = codec.encode(item)
        if len(encoded) > _SMALL_BYTES:
            if type(item) is not LlmPrompt:  # Its messages have been searched one by one, which is quicker.
                encoded = sinks.without_blobs(encoded)
            if self.size + len(encoded) > MAX_TURN_BYTES:
                emptied = {field: cut for field, cut in _WHEN_FULL.items() if getattr(item, field, None)}
                encoded, self.last_prompt = codec.encode(structs.replace(item, **emptied)), None
        self._grow(len(encoded))
        return codec.raw(encoded)

    def _grow(self, size: int) -> None:
        global _open_bytes
        self.size += size
        _open_bytes += size

    def _keep(
        self,
        events: list[Any],
        mcp_traces: list[Any],
        amends: dict[int, Any] | None = None,
        absorbs: list[str] | None = None,
    ) -> None:
        self.events += events
        self.mcp_traces += mcp_traces
        for position, event in amends.items() if amends else ():
            self.events[position] = event
        if self.outcome and not self.running:
            self.close()
            return
        janitor.start()
        if sinks.active and (events or mcp_traces or amends or absorbs):
            piece = self.piece(events, mcp_traces, amends, absorbs)
            for sink in sinks.active:
                sink.journal(self.id, piece)
        # Open turns are kept in the order of their last step, so that the cap takes the stalest.
        open_turns[self.id] = open_turns.pop(self.id)


def total_attributes(totals: Metadata) -> Json:
    known = {
        names.TURN_COST: totals.cost_usd,
        names.TURN_INPUT_TOKENS: totals.usage.get("input_tokens"),
        names.TURN_OUTPUT_TOKENS: totals.usage.get("output_tokens"),
    }
    return {name: value for name, value in known.items() if value is not None}


def _make_room() -> None:
    while len(open_turns) >= MAX_OPEN_TURNS or _open_bytes > MAX_OPEN_BYTES:
        stalest = next((turn for turn in open_turns.values() if not turn.running), None)
        if stalest is None:
            return
        stalest.close()


def close_idle() -> None:
    with process.lock:
        since = time_ns() - IDLE_S * 10**9
        for turn in [turn for turn in open_turns.values() if turn.touched_ns < since and not turn.running]:
            turn.close()


def close_all() -> None:
    """End the running steps, innermost first, and write every open turn."""
    with process.lock:
        for turn in list(open_turns.values()):
            for abandon in reversed(list(turn.running.values())):
                attempt(abandon)
        for turn in list(open_turns.values()):
            attempt(turn.close)


def _drop_inherited() -> None:
    global _open_bytes
    for turn in open_turns.values():
        turn.closed = True
    open_turns.clear()
    _open_bytes = 0


janitor.chores.append(close_idle)
process.at_exit(process.Stage.TURNS, close_all)
process.in_forked_child(_drop_inherited)
