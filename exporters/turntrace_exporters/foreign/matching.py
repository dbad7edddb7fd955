"""Finds the draft that a foreign span goes on with. Use it under `process.lock`."""

from turntrace_core import messages
from turntrace_core.inference import exchanges, predecessors
from turntrace_core.inference.history import History
from turntrace_core.steps import Place
from turntrace_exporters.foreign.drafts import Draft, waiting
from turntrace_exporters.foreign.finished import Finished


def for_call(span: Finished, history: History, within: Place | None) -> Draft:
    """The draft whose tool results this call carries, or else a new one in the conversation that it extends."""
    near = waiting.get(span.trace_id, ())
    recent = tuple(draft.exchange for draft in near if draft.exchange) if len(near) == 1 else ()
    previous = predecessors.find(span.request, history, recent, span.owner)
    if previous is None:
        return Draft(span, within)
    if (draft := next(iter(waiting.get(previous, ())), None)) is not None:
        if messages.user_text(history.fresh) is None and (within is None or within.turn is draft.turn):
            return draft
        draft.move_on(span, history)
    if span.failure is None:
        exchanges.forget(previous)
    return Draft(span, within, previous.conversation)


def for_tool(span: Finished, name: str, call_id: str | None) -> Draft | None:
    """The one draft that has asked for this run. Ids repeat, so another trace's must be the only one to fit."""
    fitting = [draft for draft in waiting.get(call_id or span.trace_id, ()) if draft.ask_like(call_id, name)]
    near = [draft for draft in fitting if draft.trace_id == span.trace_id] or fitting
    if len(near) > 1:
        near = [draft for draft in near if draft.trace_id == span.trace_id and draft.holder == span.parent]
    return near[0] if len(near) == 1 else None
