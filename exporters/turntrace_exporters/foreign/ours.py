"""Tells which foreign spans cover work that we have recorded ourselves. Use it under `process.lock`."""

from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Any

from turntrace_core import calls, names, spans
from turntrace_core.inference import exchanges, placing
from turntrace_exporters.foreign.finished import Finished

MAX_KEPT = 16_384
"""Of each kind. A batch processor holds back 2,048 spans by default."""

_STARTS_PER_TRACE = 64

_CALLS_AND_TOOLS = (*names.MODEL_OPERATIONS, "execute_tool")

_starts: OrderedDict[Hashable, deque[tuple[int, str | None]]] = OrderedDict()
"""By trace id: when our latest spans started, and their operations."""
_operations: OrderedDict[Hashable, str | None] = OrderedDict()
"""By span id."""
_responses: OrderedDict[Hashable, None] = OrderedDict()


def keep(kept: OrderedDict[Hashable, Any], key: Hashable, value: Any = None) -> Any:
    """`setdefault`, at the cost of the oldest entry."""
    if key not in kept and len(kept) >= MAX_KEPT:
        kept.popitem(last=False)
    return kept.setdefault(key, value)


def catch_up() -> None:
    """The lifecycle only leaves footprints. Indexing them waits until a foreign span needs it."""
    while spans.started:
        trace_id, span_id, start_ns, operation = spans.started.popleft()
        keep(_operations, span_id, operation)
        keep(_starts, trace_id, deque(maxlen=_STARTS_PER_TRACE)).append((start_ns, operation))
    while calls.response_ids:
        keep(_responses, calls.response_ids.popleft())


def _stream_key(span: Finished) -> Hashable:
    """Logfire tells of a stream's reply before our call has ended, and so before we know its id."""
    return span.above, hash(span.attributes.get(names.INPUT_MESSAGES))


def same_call(span: Finished) -> bool:
    """It is around a call of ours, inside one, or beside one with the same reply."""
    if names.RECORDED in span.attributes or _operations.get(span.above) in names.MODEL_OPERATIONS:
        if span.opens_stream:
            keep(_responses, _stream_key(span))
        return True
    if span.word("logfire.span_type") == "log" and _stream_key(span) in _responses:
        return True
    return span.word(names.RESPONSE_ID) in _responses


def is_parent(span: Finished) -> bool:
    return span.above in _operations


def ran_during(span: Finished) -> set[str | None]:
    """The operations of our spans that started while `span` lasted. None among them may mean that we forgot."""
    starts = _starts.get(span.trace_id, ())
    if starts and len(starts) == _STARTS_PER_TRACE and starts[0][0] > span.end_ns:
        return {None}
    return {operation for start_ns, operation in starts if span.start_ns <= start_ns <= span.end_ns}


def asked_for(span: Finished, name: str) -> bool:
    """Whether a call of ours may have asked for this tool, so that we record its result from the next request."""
    if any(operation in _CALLS_AND_TOOLS for _, operation in _starts.get(span.trace_id, ())):
        return True
    return any(ask.name == name for ask in placing.asks_of(exchanges.waiting_for(name)))


def note_tool_span(span: Finished, name: str, call_id: str | None) -> None:
    """Let it stand for the run of a call that we saw asked for, as under anthropic's tool runner."""
    for ask in placing.asks_of(exchanges.all_waiting()):
        is_same = ask.call_id == call_id if call_id else ask.name == name
        if is_same and ask.spanned is None and ask.place.parent.get_span_context().trace_id == span.trace_id:
            ask.spanned = span.span_id, span.start_ns, span.end_ns
            return
