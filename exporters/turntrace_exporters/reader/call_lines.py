"""A line of a call log as a turn record, so that all that reads turns reads call logs too."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from turntrace_core import content, messages
from turntrace_core.records import Json


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _ToolCall(Struct):
    id: str | None = None
    function: _Function = msgspec.field(default_factory=_Function)


class _Message(Struct):
    role: str = "assistant"
    content: Any = None
    name: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    tool_call_id: str | None = None


class _Call(Struct):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    timestamp: Any = None


def _part(part: Any) -> Json:
    match part:
        case {"text": str(text)}:
            return messages.text_part(text)
        case {"image_url": {"url": str(url)} | str(url)}:
            return messages.url_part("image", url)
        case {"input_audio": {"data": str(data), "format": str(kind)}}:
            return messages.blob_part("audio", f"audio/{kind}", data)
        case {"file": {"file_data": str(url)}}:
            return messages.url_part("document", url)
        case {"file": {"file_id": str(file_id)}}:
            return {"type": "file", "modality": "document", "file_id": file_id}
    return messages.text_part(content.as_text(part))


def _message(message: _Message) -> Json:
    said = message.content
    parts = [
        _part(part) for part in (said if isinstance(said, list) else [] if said in (None, "") else [said])
    ]
    if message.role in ("tool", "function"):
        return {"role": "tool", "parts": [messages.tool_result_part(message.tool_call_id, parts)]}
    calls = message.tool_calls or ([_ToolCall(None, message.function_call)] if message.function_call else [])
    parts += [
        messages.tool_call_part(call.id, call.function.name or "", call.function.arguments) for call in calls
    ]
    return {"role": message.role, "parts": parts} | ({"name": message.name} if message.name else {})


def _parts(given: list[Json], kind: str) -> list[Json]:
    return [part for message in given for part in message["parts"] if part["type"] == kind]


def as_record(line: Json, turn_id: str) -> Json:
    """The line names no conversation, so each call is one of its own. Raises `msgspec.ValidationError`."""
    call = msgspec.convert(line, _Call)
    *sent, answer = map(_message, call.messages)
    replied = max((at + 1 for at, message in enumerate(sent) if message["role"] == "assistant"), default=0)
    fresh = sent[replied:]
    tools = {part["id"]: part["name"] for part in _parts(sent[:replied], "tool_call")}
    events: list[Json] = [
        {
            "type": "tool_result",
            "tool_name": tools.get(part["id"], ""),
            "content": messages.part_text(part),
            "call_id": part["id"],
        }
        for part in _parts(fresh, "tool_call_response")
    ]
    if (question := messages.user_text(fresh)) is not None:
        events.append({"type": "user_input", "content": question})
    prompt = {"content": messages.transcript(fresh), "model": "unknown", "messages_from": 0, "messages": sent}
    events.append({"type": "llm_prompt", **prompt})
    asked = _parts([answer], "tool_call")
    if messages.said(answer) or not asked:
        events.append({"type": "llm_response", "content": messages.said(answer)})
    for part in asked:
        given = part["arguments"]
        arguments = (
            {"arguments": given} if isinstance(given, dict) else {"arguments": {}, "raw_arguments": given}
        )
        events.append({"type": "tool_call", "tool_name": part["name"], **arguments, "call_id": part["id"]})
    return {
        "conversation_id": turn_id,
        "turn_id": turn_id,
        "events": [{**event, "timestamp": call.timestamp} for event in events],
        "metadata": {},
        "mcp_traces": [],
    }
