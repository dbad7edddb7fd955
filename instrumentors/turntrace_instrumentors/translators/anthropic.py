"""Anthropic's Messages."""

from collections import defaultdict
from typing import Any

from turntrace_core import messages, resent
from turntrace_core.records import Json, Usage
from turntrace_core.wire import Api, Reply, Request, tier_context
from turntrace_instrumentors.translators import reading
from turntrace_instrumentors.translators.reading import count, obj, objects, text, word

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_call",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}
_US_ONLY_SURCHARGE = 1.1


def _media(modality: str, source: Json) -> list[Json]:
    match source.get("type"):
        case "base64":
            return [messages.blob_part(modality, word(source.get("media_type")), text(source.get("data")))]
        case "url":
            return [messages.url_part(modality, text(source.get("url")))]
        case "file":
            return [{"type": "file", "modality": modality, "file_id": text(source.get("file_id"))}]
    return _parts(source.get("data") or source.get("content"))


def _block(block: Json) -> list[Json]:
    kind = word(block.get("type")) or ""
    match kind.removeprefix("incomplete_"):
        case "text":
            return [{"type": "text", "content": text(block.get("text"))}]
        case "tool_use" if kind == "tool_use":
            given = block.get("input")
            return [messages.tool_call_part(word(block.get("id")), word(block.get("name")) or "", given)]
        case "tool_result":
            result = messages.tool_result_part(word(block.get("tool_use_id")), _parts(block.get("content")))
            return [result | {"is_error": True} if block.get("is_error") else result]
        case "thinking":
            return [{"type": "reasoning", "content": text(block.get("thinking"))}]
        case "redacted_thinking":
            return []
        case "image" | "document":
            return _media(kind, obj(block.get("source")))
        case "compaction":
            return [{"type": "compaction", "content": text(block.get("content"))}]
        case "server_tool_use" | "mcp_tool_use":
            call = {
                "type": "server_tool_call",
                "id": word(block.get("id")),
                "name": word(block.get("name")) or kind,
            }
            return [call | {"server_tool_call": reading.detail(block)}]
    if kind.endswith("_tool_result"):
        result = {"type": "server_tool_call_response", "id": word(block.get("tool_use_id"))}
        return [result | {"server_tool_call_response": reading.detail(block)}]
    return [reading.unknown_part(block)]


def _parts(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "content": content}] if content else []
    if content is None:
        return []
    return [part for block in objects(content) for part in _block(block)]


def _message(given: Json) -> Json:
    return {"role": word(given.get("role")) or "user", "parts": _parts(given.get("content"))}


def _tool(given: Json) -> Json:
    kind = word(given.get("type"))
    return reading.tool(given, "function" if kind in (None, "custom") else str(kind), "input_schema")


def read_request(body: Json) -> Request:
    system = _parts(body.get("system"))
    sent = resent.history(_message, objects(body.get("messages")))
    tools = body.get("tools")
    return Request(
        word(body.get("model")) or "",
        [{"role": "system", "parts": system}, *sent] if system else sent,
        resent.translated(_tool, objects(tools)) if tools else [],
        reading.parameters(body),
        stream=bool(body.get("stream")),
        separate_system=bool(system),
        forces_tool=reading.forces_tool(body.get("tool_choice")),
        user=word(obj(body.get("metadata")).get("user_id")),
        stateful=bool(body.get("thread")),
        previous_response_id=word(obj(body.get("thread")).get("previous_message_id")),
    )


def _counts(usage: Json) -> Usage | None:
    """Anthropic counts cache reads and writes beside the input; the conventions count them within it."""
    fresh, lifetimes = count(usage.get("input_tokens")), obj(usage.get("cache_creation"))
    read, for_an_hour = (
        count(usage.get("cache_read_input_tokens")) or 0,
        count(lifetimes.get("ephemeral_1h_input_tokens")) or 0,
    )
    written = count(usage.get("cache_creation_input_tokens")) or (
        for_an_hour + (count(lifetimes.get("ephemeral_5m_input_tokens")) or 0)
    )
    return reading.usage(
        None if fresh is None else fresh + read + written,
        count(usage.get("output_tokens")),
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=for_an_hour,
    )


def _bill(reply: Reply, usage: Json) -> None:
    """Where there are iterations, only they cover all that was billed, each at its own model's price."""
    rounds = [
        (word(each.get("model")), each.get("type"), _counts(each))
        for each in objects(usage.get("iterations"))
    ]
    sampled = [counts for _, kind, counts in rounds if counts and kind in ("message", "fallback_message")]
    reply.usage = sampled[-1] if sampled else _counts(usage)
    reply.other_usage = [
        (model, counts) for model, _, counts in rounds if counts and counts is not reply.usage
    ]
    if reply.usage is None:
        return
    if searches := count(obj(usage.get("server_tool_use")).get("web_search_requests")):
        reply.usage["web_searches"] = searches
    thinking = count(obj(usage.get("output_tokens_details")).get("thinking_tokens")) or 0
    for counts in sampled or [reply.usage]:
        if share := min(thinking, counts.get("output_tokens", 0)):
            counts["output_reasoning_tokens"], thinking = share, thinking - share
    reply.price_context = tier_context(word(usage.get("service_tier")))
    if usage.get("speed") == "fast":
        reply.price_context += (("speed", "fast"),)
    if usage.get("inference_geo") == "us":
        reply.price_factor = _US_ONLY_SURCHARGE
    reply.reported_cost = reading.dollars(usage.get("cost"))


def read_reply(body: Json) -> Reply:
    parts, reason = _parts(body.get("content")), word(body.get("stop_reason"))
    said = reading.ended({"role": "assistant", "parts": parts}, _FINISH_REASONS.get(reason or "", reason))
    reply = Reply([said] if parts or reason else [], word(body.get("id")), word(body.get("model")))
    _bill(reply, obj(body.get("usage")))
    reply.error, reply.usage_estimated = (
        reading.error(body.get("error")),
        bool(reply.usage and body.get("cut_short")),
    )
    return reply


def _more(event: Any, last: Any) -> Any:
    delta = event["delta"]
    kind = delta["type"]
    is_more = kind == last["delta"]["type"] and event["index"] == last["index"]
    return delta[_DELTA_FIELDS[kind]] if is_more else None


def _going_on(last: Json, more: str) -> Json:
    delta = obj(last.get("delta"))
    return last | {"delta": delta | {_DELTA_FIELDS.get(text(delta.get("type")), ""): more}}


def fold(events: list[Any]) -> Json:
    body: Json = {}
    usage: Json = {}
    blocks: dict[int, Json] = {}
    pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    for event in reading.with_more(events, _going_on):
        kind, index = event.get("type"), event.get("index")
        index = index if type(index) is int else 0
        delta = obj(event.get("delta"))
        if field := _DELTA_FIELDS.get(text(delta.get("type"))):
            pieces[index, field].append(text(delta.get(field)))
        elif kind == "content_block_start":
            blocks[index] = dict(obj(event.get("content_block")))
        elif kind in ("message_start", "message_delta"):
            fields = obj(event.get("message")) or delta
            # Until the closing counts come, the output count is only that of the first token.
            body |= {key: value for key, value in fields.items() if value} | {
                "cut_short": kind == "message_start"
            }
            # Counts are running totals, and a later event may leave some out.
            counts = obj(event.get("usage") or fields.get("usage"))
            usage |= {key: value for key, value in counts.items() if value or key not in usage}
        elif kind == "error":
            body["error"] = event.get("error") or event
    for (index, field), each in pieces.items():
        block = blocks.setdefault(index, {"type": field})
        if field != "partial_json":
            block[field] = text(block.get(field)) + "".join(each)
        elif arguments := "".join(each):
            block["input"] = messages.parsed_arguments(arguments)
    content = objects(body.get("content")) + [blocks[index] for index in sorted(blocks)]
    return body | {"usage": usage, "content": content}


API = Api(
    "messages",
    read_request,
    read_reply,
    fold,
    lambda event: event.get("type") == "content_block_delta" or "name" in obj(event.get("content_block")),
    ("message_stop",),
    messages_key="messages",
    system_key="system",
    more=_more,
)
