"""Finds the earlier exchange that a request follows. In doubt there is none."""

from array import array
from collections.abc import Callable
from functools import partial
from itertools import islice

from turntrace_core import messages
from turntrace_core.inference import exchanges, plain_text
from turntrace_core.inference.asks import Ask, results_for
from turntrace_core.inference.exchanges import Exchange
from turntrace_core.inference.history import History, carries, is_within, says_the_same
from turntrace_core.records import Json
from turntrace_core.wire import Request

_UNIQUE_ID_LENGTH = 16
"""Providers' call ids are long and random. Shorter ones, such as `call_0`, repeat."""

Owner = tuple[str | None, str | None]
Results = list[tuple[Ask, Json]]


def _same_owner(exchange: Exchange, owner: Owner) -> bool:
    conversation, user = exchange.owner
    return conversation == owner[0] and (user == owner[1] or user is None or owner[1] is None)


def _same_calls(exchange: Exchange, request: Request, history: History, same_task: bool) -> bool:
    """Marks hold a tool call's name alone. Its id must agree too, and from another task its arguments."""
    if not exchange.call_ids:
        return True
    reply = request.messages[-len(history.fresh) - 1]
    last = next((part for part in reversed(reply["parts"]) if part["type"] == "tool_call"), None)
    if last is None:
        return True
    if last["id"] not in exchange.call_ids and None not in exchange.call_ids:
        return False
    return (
        same_task
        or not exchange.asks
        or any(ask.arguments.value == last["arguments"] for ask in exchange.asks)
    )


def _linked(link: tuple[str, str], recent: tuple[Exchange, ...], owner: Owner) -> Exchange | None:
    """By an id that the provider keeps the history under. Test servers and some gateways repeat ids."""
    found = [exchange for exchange in exchanges.under(link) if exchange.owner[0] == owner[0]]
    ours = next((exchange for exchange in recent if exchange in found), None)
    return ours or (found[0] if len(found) == 1 or (found and link[0] == "conversation") else None)


def _by_results(found: list[Exchange], request: Request) -> Exchange | None:
    """Among equal histories, the one whose tools gave what the request says that they gave; else the newest."""
    waiting = [place.turn for exchange in found if (place := exchange.waiting)]
    if len(waiting) < 2 and not any(turn.contested for turn in waiting):
        return found[0]
    for turn in waiting:
        turn.contested = True

    def proof(exchange: Exchange) -> int:
        results = native_results(exchange, request)
        return min((ask.vouches(messages.part_text(part)) for ask, part in results), default=0)

    best = max(found, key=proof)
    return best if proof(best) >= 0 else None


def _roughly_agrees(asked: list[int], exchange: Exchange, same_task: bool) -> bool:
    """Apps trim and rewrite their history. The less that a reply's own ids or text prove, the less may differ."""
    known = exchange.marks
    if all(len(call_id or "") >= _UNIQUE_ID_LENGTH for call_id in exchange.call_ids):
        if is_within(asked, known) or (same_task and says_the_same(asked, known)):
            return True
    elif not same_task or (exchange.place is not None and exchange.place.turn.contested):
        return False
    elif is_within(asked, known):
        return True
    # The app may send one reply back as several messages: its text apart, or each call before its result.
    added = asked[len(known) :]
    is_split = len(added) < 2 * len(exchange.call_ids) and (len(added) != 1 or added[0] >= 0)
    return same_task and is_split and asked[: len(known)] == known.tolist()


def find(request: Request, history: History, recent: tuple[Exchange, ...], owner: Owner) -> Exchange | None:
    if request.previous_response_id:
        return _linked(("response", request.previous_response_id), recent, owner)
    if request.conversation:
        return _linked(("conversation", request.conversation), recent, owner)
    if history.key is None:
        return None

    def open_to(exchange: Exchange, same_task: bool) -> bool:
        return (
            not exchange.claimed
            and _same_owner(exchange, owner)
            and _same_calls(exchange, request, history, same_task)
        )

    key = history.key
    ours = [exchange for exchange in recent if key[1] in exchange.reply_marks and open_to(exchange, True)]
    if not ours and not any(exchanges.under(key)):
        return None
    asked = array("q", history.asked)
    # An exact history comes first, from any task: a pooled thread's own exchanges may be another user's.
    tests: tuple[Callable[[Exchange, bool], bool], ...] = (
        lambda exchange, _: exchange.system == history.system and exchange.marks == asked,
        lambda exchange, _: exchange.marks == asked,
        partial(_roughly_agrees, history.asked),
    )
    for agrees in tests:
        if found := [exchange for exchange in ours if agrees(exchange, True)]:
            return _by_results(found, request) if len({each.system for each in found}) == 1 else None
        others = (each for each in exchanges.under(key) if agrees(each, False) and open_to(each, False))
        if found := list(islice(others, 2)):
            return _by_results(found, request) if len(found) == 1 else None
    return None


def _text_results(exchange: Exchange, mention: plain_text.Mention, request: Request) -> Results | None:
    added = plain_text.sequel(mention, request.messages)
    if not added:
        return None
    labelled = plain_text.labelled_result(added)
    ran = [ask for ask in exchange.asks if not ask.free or ask.guests]
    is_labelled = labelled is not None and bool(ran or mention.action)
    if not (is_labelled or mention.firm or any(ask.result and carries(added, ask.result) for ask in ran)):
        return None
    return [(ask, {"type": "text", "content": labelled or added}) for ask in ran or exchange.asks[:1]]


def _resumes(exchange: Exchange, request: Request, history: History) -> bool:
    sent_back = bool(request.messages) and request.messages[-1]["role"] == "assistant"
    return sent_back and history.question in exchange.marks and says_the_same(history.asked, exchange.marks)


def continued(
    request: Request, history: History, waiting: list[Exchange], owner: Owner
) -> tuple[Exchange, Results] | None:
    """The exchange of this task that a request goes on from without native tool results."""
    for exchange in sorted(waiting, key=lambda each: each.system != history.system):
        if exchange.claimed or not exchange.waiting or not _same_owner(exchange, owner):
            continue
        if exchange.mention is not None:
            if results := _text_results(exchange, exchange.mention, request):
                return exchange, results
        elif exchange.paused and _resumes(exchange, request, history):
            return exchange, []
    return None


def native_results(exchange: Exchange, request: Request) -> Results:
    return [] if exchange.mention else results_for(list(exchange.asks), request.messages)


def results(exchange: Exchange, request: Request, history: History) -> tuple[Results, bool]:
    """The tool results that a request brings, and whether its turn goes on: a user who speaks again ends it."""
    if exchange.mention is not None:
        in_text = _text_results(exchange, exchange.mention, request)
        return in_text or [], bool(in_text)
    found = native_results(exchange, request)
    # Chat Completions takes no image in a result, so agents send a tool's screenshot as the user's.
    spoken = [
        messages.said(message).strip()
        for message in history.fresh
        if message["role"] == "user" and not any("modality" in part for part in message["parts"])
    ]
    return found, bool(found) and not any(spoken)
