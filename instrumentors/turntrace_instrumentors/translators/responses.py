"""OpenAI's Responses."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from turntrace_core import content, messages, resent
from turntrace_core.records import Json
from turntrace_core.wire import Api, Reply, Request
from turntrace_instrumentors.translators import chat, openai_usage, reading
from turntrace_instrumentors.translators.reading import count, obj, objects, text, word

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
_RUN_BY_THE_APP = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_DEFAULT_IMAGE_MODEL = "gpt-image-1"


def _part(fields: Json) -> Json:
    match fields.get("type"):
        case "input_text" | "output_text" | "text":
            return messages.text_part(text(fields.get("text")))
        case "refusal":
            return messages.text_part(text(fields.get("refusal")))
        case "input_image" | "computer_screenshot":
            url = text(fields.get("image_url"))
            return messages.url_part("image", url) if url else chat.file_part(fields, "image")
        case "input_file":
            return chat.file_part(fields)
        case "input_audio":
            return chat.audio_part(obj(fields.get("input_audio")))
    return reading.unknown_part(fields)


def _parts(given: Any) -> list[Json]:
    if isinstance(given, str):
        return [messages.text_part(given)]
    return [_part(fields) for fields in objects([given] if isinstance(given, dict) else given)]


def _item(item: Json) -> tuple[str, list[Json]]:
    """An item's role and parts."""
    kind = word(item.get("type")) or "message"
    if kind == "message" and ("content" in item or "role" in item):
        return word(item.get("role")) or "assistant", _parts(item.get("content"))
    call_id, name = word(item.get("call_id")), word(item.get("name")) or ""
    if kind == "function_call":
        return "assistant", [messages.tool_call_part(call_id, name, item.get("arguments"))]
    if kind == "custom_tool_call":
        return "assistant", [messages.tool_call_part(call_id, name, {"input": item.get("input")})]
    if kind in _RUN_BY_THE_APP:
        action = item.get("action") or item.get("operation") or {"actions": item.get("actions")}
        return "assistant", [messages.tool_call_part(call_id, kind.removesuffix("_call"), obj(action))]
    if kind.endswith("_call_output"):
        output = item.get("output")
        is_parts = isinstance(output, str) or kind in (
            "function_call_output",
            "custom_tool_call_output",
            "computer_call_output",
        )
        parts = _parts(output if is_parts else content.as_text(output))
        return "tool", [messages.tool_result_part(call_id or word(item.get("id")), parts)]
    if kind == "reasoning":
        thoughts = [text(each.get("text")) for each in objects(item.get("content") or item.get("summary"))]
        return "assistant", [{"type": "reasoning", "content": "\n".join(thoughts)}] if any(thoughts) else []
    if kind == "compaction":
        return "assistant", [{"type": "compaction", "id": word(item.get("id"))}]
    if kind.endswith("_call") or kind in ("mcp_list_tools", "mcp_approval_request"):
        return "assistant", _hosted_call(item, kind)
    return "system" if kind == "item_reference" else "tool", [reading.unknown_part(item)]


def _hosted_call(item: Json, kind: str) -> list[Json]:
    fields = reading.detail(item)
    image = text(fields.pop("result")) if kind == "image_generation_call" and "result" in fields else ""
    name = word(item.get("name")) or kind.removesuffix("_call")
    call = {"type": "server_tool_call", "id": word(item.get("id")), "name": name, "server_tool_call": fields}
    mime_type = f"image/{word(item.get('output_format')) or 'png'}"
    return [call, messages.blob_part("image", mime_type, image)] if image else [call]


def _message(item: Json) -> Json:
    role, parts = _item(item)
    return {"role": role, "parts": parts}


def _messages(given: Any) -> list[Json]:
    """The items of one reply make one message."""
    if isinstance(given, str):
        return [messages.text_message("user", given)]
    found: list[Json] = []
    for message in resent.history(_message, objects(given)):
        if message["role"] == "assistant" and found and found[-1]["role"] == "assistant":
            found[-1] = {"role": "assistant", "parts": found[-1]["parts"] + message["parts"]}
        else:
            found.append(message)
    return found


def _definitions(given: Any) -> Iterator[Json]:
    for each in objects(given):
        yield from _definitions(each.get("tools")) if each.get("type") == "namespace" else [each]


def _tool(given: Json) -> Json:
    return reading.tool(given, word(given.get("type")) or "function")


def read_request(body: Json) -> Request:
    instructions, conversation = text(body.get("instructions")), body.get("conversation")
    system = [messages.text_message("system", instructions)] if instructions else []
    return Request(
        word(body.get("model")) or "",
        system + _messages(body.get("input")),
        resent.translated(_tool, list(_definitions(tools))) if (tools := body.get("tools")) else [],
        reading.parameters(body),
        stream=bool(body.get("stream")),
        separate_system=bool(system),
        forces_tool=reading.forces_tool(body.get("tool_choice")),
        user=word(body.get("safety_identifier") or body.get("user")),
        stateful=True,
        previous_response_id=word(body.get("previous_response_id")),
        conversation=word(conversation) or word(obj(conversation).get("id")),
    )


def _finish_reason(body: Json, parts: list[Json]) -> str | None:
    match body.get("status"):
        case "in_progress" | "queued":
            return None
        case "failed" | "cancelled":
            return "error"
        case "incomplete":
            reason = word(obj(body.get("incomplete_details")).get("reason"))
            return "length" if reason in (None, "max_output_tokens") else reason
    return "tool_call" if any(part["type"] == "tool_call" for part in parts) else "stop"


def _bill_hosted_tools(reply: Reply, body: Json, output: list[Json]) -> None:
    hosted = obj(body.get("tool_usage"))
    searches = count(obj(hosted.get("web_search")).get("num_requests"))
    if searches is None:
        actions = [obj(item.get("action")) for item in output if item.get("type") == "web_search_call"]
        searches = sum(action.get("type", "search") == "search" for action in actions)
    file_searches = sum(item.get("type") == "file_search_call" for item in output)
    if reply.usage is not None:
        extras = {"web_searches": searches, "storage_searches": file_searches}
        reply.usage |= {key: number for key, number in extras.items() if number}
    if images := openai_usage.counts(obj(hosted.get("image_gen"))):
        painter = next(
            (each for each in objects(body.get("tools")) if each.get("type") == "image_generation"), {}
        )
        if not obj(hosted["image_gen"]).get("output_tokens_details"):
            images["output_image_tokens"] = images.get("output_tokens", 0)
        reply.other_usage = [(word(painter.get("model")) or _DEFAULT_IMAGE_MODEL, images)]


def read_reply(body: Json) -> Reply:
    output = objects(body.get("output"))
    parts = [part for item in output for part in _item(item)[1]]
    reason = _finish_reason(body, parts) if output or "status" in body else None
    said = reading.ended({"role": "assistant", "parts": parts}, reason)
    reply = openai_usage.reply(body, [said] if parts or reason not in (None, "error") else [])
    reply.attributes["openai.api.type"] = "responses"
    if reason == "error" and reply.error is None:
        reply.error = (str(body["status"]), "")
    if body.get("tool_usage") or any(part["type"] == "server_tool_call" for part in parts):
        _bill_hosted_tools(reply, body, output)
    return reply


def _unfinished(item: Json, deltas: dict[str, list[str]]) -> Json:
    said = {
        kind.removeprefix("response.").removesuffix(".delta"): "".join(each) for kind, each in deltas.items()
    }
    if thought := said.get("reasoning_text") or said.get("reasoning_summary_text"):
        return {"type": "reasoning", "summary": [{"text": thought}]}
    if spoken := said.get("output_text") or said.get("refusal"):
        return {"type": "message", "content": spoken}
    fields = {"arguments": said.get("function_call_arguments"), "input": said.get("custom_tool_call_input")}
    return item | {key: value for key, value in fields.items() if value}


def fold(events: list[Any]) -> Json:
    last = obj(events[-1])
    if text(last.get("type")) in _LAST_EVENTS and obj(last.get("response")).get("output"):
        return _final(last)
    body: Json = {"status": "in_progress"}
    items: dict[int, Json] = {}
    deltas: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for event in reading.with_more(events, lambda last, more: last | {"delta": more}):
        kind, index = text(event.get("type")), count(event.get("output_index")) or 0
        if kind.endswith(".delta"):
            deltas[index][kind].append(text(event.get("delta")))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            items[index] = obj(event.get("item"))
            deltas.pop(index, None)
        elif kind == "error":
            body |= {"status": "failed", "error": event.get("error") or event}
        elif kind in _LAST_EVENTS:
            body |= _final(event)
        else:
            body |= obj(event.get("response")) | {"status": body["status"]}
    output = [_unfinished(items.get(index, {}), deltas[index]) for index in sorted({*items, *deltas})]
    return body | {"output": body.get("output") or [item for item in output if item]}


def _more(event: Any, last: Any) -> Any:
    is_more = event["type"] == last["type"] and event["output_index"] == last["output_index"]
    return event["delta"] if is_more else None


def _final(event: Json) -> Json:
    return obj(event.get("response")) | {"status": text(event["type"]).removeprefix("response.")}


API = Api(
    "responses",
    read_request,
    read_reply,
    fold,
    lambda event: (
        text(event.get("type")).endswith((".delta", "output_item.done"))
        or bool(obj(event.get("item")).get("name"))
    ),
    _LAST_EVENTS,
    messages_key="input",
    system_key="instructions",
    more=_more,
)
