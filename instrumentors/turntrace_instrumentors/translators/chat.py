"""OpenAI's Chat Completions."""

from typing import Any

from turntrace_core import messages, resent
from turntrace_core.records import Json
from turntrace_core.wire import Api, Reply, Request
from turntrace_instrumentors.translators import chat_stream, openai_usage, reading
from turntrace_instrumentors.translators.reading import obj, objects, text, word

_ROLES = frozenset(("system", "developer", "user", "assistant", "tool"))
_RARE_FIELDS = frozenset(("reasoning_content", "reasoning", "refusal", "audio", "images"))
_FINISH_REASONS = {"tool_calls": "tool_call", "function_call": "tool_call"}


def file_part(fields: Json, modality: str = "document") -> Json:
    if data := text(fields.get("file_data")):
        return (
            messages.url_part(modality, data)
            if data.startswith("data:")
            else messages.blob_part(modality, None, data)
        )
    if url := text(fields.get("file_url")):
        return messages.url_part(modality, url)
    return {"type": "file", "modality": modality, "file_id": text(fields.get("file_id"))}


def audio_part(fields: Json) -> Json:
    kind = word(fields.get("format"))
    return messages.blob_part("audio", kind and f"audio/{kind}", text(fields.get("data")))


def _part(item: Any) -> Json:
    if isinstance(item, str):
        return messages.text_part(item)
    fields = obj(item)
    match fields.get("type"):
        case "text" | "refusal" as kind:
            return messages.text_part(text(fields.get(kind)))
        case "image_url" | "video_url" | "audio_url" as kind:
            source = fields.get(kind)
            return messages.url_part(kind.removesuffix("_url"), text(source) or text(obj(source).get("url")))
        case "input_audio":
            return audio_part(obj(fields.get("input_audio")))
        case "file":
            return file_part(obj(fields.get("file")))
        case "thinking":
            thought = fields.get("thinking")
            return {
                "type": "reasoning",
                "content": text(thought) or "".join(text(each.get("text")) for each in objects(thought)),
            }
    return reading.unknown_part(fields)


def _parts(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "content": content}] if content else []
    if content is None:
        return []
    return [_part(item) for item in (content if isinstance(content, list | tuple) else [content])]


def _tool_call(call: Json) -> Json:
    if "custom" in call and (custom := obj(call["custom"])):
        return messages.tool_call_part(
            word(call.get("id")), word(custom.get("name")) or "", {"input": custom.get("input")}
        )
    function = obj(call.get("function"))
    return messages.tool_call_part(
        word(call.get("id")), word(function.get("name")) or "", function.get("arguments")
    )


def _extras(given: Json, parts: list[Json]) -> list[Json]:
    """What an assistant's message holds besides `content`."""
    if not _RARE_FIELDS.isdisjoint(given):
        if reasoning := text(given.get("reasoning_content") or given.get("reasoning")):
            parts.insert(0, {"type": "reasoning", "content": reasoning})
        if refusal := text(given.get("refusal")):
            parts.append(messages.text_part(refusal))
        if audio := obj(given.get("audio")):
            parts += _parts(text(audio.get("transcript")))
            parts += [audio_part(audio)] if audio.get("data") else []
        if images := given.get("images"):
            parts += _parts(images)
    if calls := given.get("tool_calls"):
        parts += map(_tool_call, objects(calls))
    elif function := given.get("function_call"):
        parts.append(_tool_call({"function": function}))
    return parts


def message(given: Json, role: str = "user") -> Json:
    named, content = given.get("role"), given.get("content")
    role = named if type(named) is str and named in _ROLES else word(named) or role
    if role == "tool" or role == "function":
        call_id = word(given.get("tool_call_id"))
        if type(content) is str:
            return {
                "role": "tool",
                "parts": [{"type": "tool_call_response", "id": call_id, "response": content}],
            }
        return {"role": "tool", "parts": [messages.tool_result_part(call_id, _parts(content))]}
    if len(given) == 2 and type(content) is str and content and "role" in given:
        return {"role": role, "parts": [{"type": "text", "content": content}]}
    recorded = {"role": role, "parts": _extras(given, _parts(content))}
    return recorded | {"name": name} if "name" in given and (name := word(given["name"])) else recorded


def _tool(given: Json) -> Json:
    kind = word(given.get("type")) or "function"
    return reading.tool(obj(given.get(kind)) or given, kind)


def read_request(body: Json) -> Request:
    sent = objects(body.get("messages"))
    request = Request(word(body.get("model")) or "", resent.history(message, sent), chat_messages=sent)
    if len(body) > 2:
        request.parameters, request.stream = reading.parameters(body), bool(body.get("stream"))
        request.user = word(body.get("safety_identifier") or body.get("user"))
        if tools := body.get("tools") or body.get("functions"):
            request.tools = resent.translated(_tool, objects(tools))
            request.forces_tool = reading.forces_tool(body.get("tool_choice") or body.get("function_call"))
    return request


def read_reply(body: Json) -> Reply:
    choices, failure = [], None
    for choice in objects(body.get("choices")):
        said = message(obj(choice.get("message")), "assistant")
        said["role"] = "assistant"
        reason = word(choice.get("finish_reason"))
        choices.append(reading.ended(said, _FINISH_REASONS.get(reason or "", reason)))
        if reason == "error":
            failure = reading.error(choice.get("error")) or ("_OTHER", "")
    reply = openai_usage.reply(body, choices)
    reply.error = reply.error or failure
    return reply


API = Api(
    "chat",
    read_request,
    read_reply,
    chat_stream.fold,
    chat_stream.has_output,
    messages_key="messages",
    is_whole=chat_stream.is_whole,
    more=chat_stream.more,
)
