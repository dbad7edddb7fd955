"""Gathers foreign spans into turns. Children end first, so each draft waits for its parent and moves up.

An agent's span merges the drafts beneath it, a tool's span moves them into the turn that asked for the tool,
and the end of the outermost span lets them be written.
"""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

from opentelemetry.sdk.trace import ReadableSpan

from turntrace_core import calls, content, names, process, sinks, spans, steps
from turntrace_core.guard import guarded
from turntrace_core.inference.history import History
from turntrace_core.steps import Place
from turntrace_exporters import call_log, foreign
from turntrace_exporters.foreign import matching, ours
from turntrace_exporters.foreign.drafts import Draft
from turntrace_exporters.foreign.finished import Finished

_seen: OrderedDict[Hashable, None] = OrderedDict()
_replies: OrderedDict[Hashable, tuple[object, int]] = OrderedDict()
_armed = False


@dataclass
class Beneath:
    """What has ended under a span that is still open. `told`: a model call there had content."""

    drafts: dict[Draft, None] = field(default_factory=dict)
    calls: int = 0
    told: bool = False
    ours: bool = False

    def open_drafts(self) -> list[Draft]:
        return sorted((each for each in self.drafts if not each.turn.closed), key=lambda each: each.start_ns)

    def hold(self, draft: Draft) -> None:
        """Take `draft` from the span that it waited for."""
        if (earlier := foreign.awaited.get(draft.holder)) is not None:
            earlier.drafts.pop(draft, None)
        self.drafts[draft] = None


def _enclosing(span: Finished) -> Place | None:
    """The place in a turn of our own that `span` ran in. A queue has lost that knowledge."""
    place = steps.here()
    return place if place and place.parent.get_span_context().trace_id == span.trace_id else None


def _log_call(span: Finished) -> None:
    if calls.call_logs and span.failure is None and span.reply.choices and span.request.messages:
        call_log.write(call_log.in_chat_shape(content.messages(span.request.messages)), span.reply)


def _told_by_another(span: Finished) -> bool:
    """Whether another library's span, beside this one, had the same reply. Some servers repeat their ids."""
    if span.reply.id is None:
        return False
    scope, end_ns = _replies.pop(span.reply.id, (None, 0))
    ours.keep(_replies, span.reply.id, (span.span.instrumentation_scope, span.end_ns))
    return end_ns >= span.start_ns and scope != span.span.instrumentation_scope


def _call(span: Finished, beneath: Beneath) -> None:
    if beneath.ours or ours.same_call(span):
        beneath.ours = True
        return
    if span.opens_stream:
        return
    told, again = bool(span.request.messages), _told_by_another(span)
    if beneath.calls:
        # Two libraries traced one call. The inner one counts, unless only this one has content.
        inner = beneath.open_drafts()
        if beneath.told or beneath.calls > 1 or not told or any(each.borrowed for each in inner):
            return
        for draft in inner:
            draft.turn.close(absorbed=True)
    elif again:
        return
    beneath.calls, beneath.told = 1, told
    _log_call(span)
    if sinks.active:
        history, within = History(span.request.messages), _enclosing(span)
        draft = matching.for_call(span, history, within)
        draft.add_call(span, history, within)
        beneath.hold(draft)


def _is_ours(span: Finished, name: str, within: Place | None, is_live: bool) -> bool:
    """A tool run that no foreign call has asked for. Behind a queue, we may have had its result long ago."""
    if ours.asked_for(span, name):
        return True
    return spans.are_on() and not is_live and within is None and span.parent not in foreign.awaited


def _tool(span: Finished, beneath: Beneath, is_live: bool) -> None:
    name, call_id = span.word(names.TOOL_NAME) or span.span.name, span.word(names.TOOL_CALL_ID)
    draft = matching.for_tool(span, name, call_id)
    ask = draft.take_ask(call_id, name) if draft else None
    if draft is None:
        within = _enclosing(span)
        ours.note_tool_span(span, name, call_id)
        if not sinks.active or _is_ours(span, name, within, is_live):
            return
        draft = Draft(span, within)
        draft.ask_for(span, name, call_id)
        if within is None:
            draft.turn.metadata.name, draft.turn.metadata.error = name, span.failure
            draft.status = "error" if span.failure else "ok"
    for inner in beneath.open_drafts():
        draft.absorb(inner, inside_tool=True)
    if not (draft.borrowed and ((ask and ask.recorded) or "execute_tool" in ours.ran_during(span))):
        draft.add_result(span, name, ask.call_id if ask else call_id)
        if ask is not None:
            ask.taken = True
    if draft.holder is None:
        beneath.hold(draft)


def _agent(span: Finished, beneath: Beneath) -> None:
    if not (beneath.calls or beneath.ours or ours.ran_during(span)) and (
        span.reply.usage or span.reply.choices
    ):
        _call(span, beneath)  # A hosted agent: its span is all that shows of its model calls.
    if inner := beneath.open_drafts():
        host = next((each for each in inner if each.borrowed), inner[0])
        # The longest history is the one that the next turn will extend.
        conversation = max(inner, key=lambda each: each.history_length).turn.conversation
        for draft in inner:
            host.absorb(draft)
        host.name_after(span, conversation)


def _pass_up(parent: int | None, beneath: Beneath) -> None:
    inner = beneath.open_drafts()
    for draft in inner:
        draft.holder = parent
    if parent is None:
        for draft in inner:
            draft.release()
    elif inner or beneath.calls or beneath.ours:
        above: Beneath = ours.keep(foreign.awaited, parent, Beneath())
        if len(above.drafts) > ours.MAX_KEPT:  # A span that lasts as long as the program.
            above.drafts = dict.fromkeys(above.open_drafts())
        above.drafts.update(dict.fromkeys(inner))
        above.calls += beneath.calls
        above.told |= beneath.told
        above.ours |= beneath.ours


def _arm_exit() -> None:
    """Only for spans that come live. Ahead of a queue's last flush, our exit work would cut its turns in two."""
    global _armed
    if not _armed:
        _armed = True
        process.arm_exit()


@guarded
def take(ended: ReadableSpan, operation: str, is_live: bool) -> None:
    """`operation` is empty for a span that only stands between others."""
    span = Finished(ended, operation)
    with process.lock:
        if operation:
            key = (span.id, span.start_ns)  # Ids repeat in an app that seeds the `random` module.
            if key in _seen:
                return
            ours.keep(_seen, key)
        ours.catch_up()
        if is_live:
            _arm_exit()
        beneath: Beneath = foreign.awaited.pop(span.id, None) or Beneath()
        try:
            if content.redacting.get():
                return
            if operation in names.MODEL_OPERATIONS:
                _call(span, beneath)
            elif operation == "execute_tool":
                _tool(span, beneath, is_live)
            elif operation:
                _agent(span, beneath)
        finally:
            # Live, a span inside one of ours has joined that turn already, and has nothing to wait for.
            _pass_up(None if is_live and ours.is_parent(span) else span.parent, beneath)


def _forget() -> None:
    global _armed
    _armed = False
    foreign.awaited.clear()


process.in_forked_child(_forget)
