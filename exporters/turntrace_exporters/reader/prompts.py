"""Rebuilds each model call's whole prompt and reply from a record, which holds each message only once."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct

from turntrace_core import chat_shape, content, messages
from turntrace_core.records import Json

T = TypeVar("T")


class ModelCall(Struct):
    """An `llm_prompt` event made whole. Messages have the shape of `gen_ai.input.messages`."""

    position: int
    """Its index in the record's `events`."""
    event: Json
    messages: list[Json]
    tools: list[Json]
    output: list[Json]
    """The reply, one message per choice. Empty if there was none."""
    whole: bool = True
    """False if the record lacks some of the prompt: it is bare, was cut, or was made with content off."""


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _is_message(message: Json) -> bool:
    parts = message.get("parts")
    return (
        "role" in message
        and type(parts) is list
        and all(type(part) is dict and "type" in part for part in parts)
    )


def _replacing(message: Json, other: Any) -> Json:
    return other if isinstance(other, dict) and _is_message(other) else message


def _prompt(position: int, event: Json, base: ModelCall | None) -> ModelCall:
    given, kept = _objects(event.get("messages")), event.get("messages_from")
    tools = _objects(event["tools"]) if "tools" in event else base.tools if base else []
    if not isinstance(kept, int) or event.get("messages") is None or not all(map(_is_message, given)):
        text = content.as_text(event.get("content") or "")
        return ModelCall(position, event, [messages.text_message("user", text)], tools, [], whole=False)
    earlier = base.messages[:kept] if base and base.whole else []
    if isinstance(replaced := event.get("messages_replaced"), dict):
        earlier = [_replacing(message, replaced.get(str(at))) for at, message in enumerate(earlier)]
    whole = len(earlier) == kept and bool(earlier or given)
    return ModelCall(position, event, earlier + given, tools, [], whole)


def _add_output(call: ModelCall, event: Json) -> None:
    parts: list[Json] = []
    if event["type"] == "tool_call":
        if call.output and "finish_reason" in call.output[0]:
            return  # The reply came with its `choices`, which hold the tool calls too.
        arguments = event.get("raw_arguments", event.get("arguments"))
        name = event.get("tool_name") or ""
        parts.append({"type": "tool_call", "id": event.get("call_id"), "name": name, "arguments": arguments})
    elif choices := list(filter(_is_message, _objects(event.get("choices")))):
        call.output = [{"finish_reason": None, **choice} for choice in choices]
        return
    else:
        said = (("reasoning", event.get("reasoning")), ("text", event.get("content")))
        parts += [{"type": kind, "content": content.as_text(text)} for kind, text in said if text]
    call.output = call.output or [{"role": "assistant", "parts": []}]
    call.output[0]["parts"] += parts


def model_calls(record: Json) -> list[ModelCall]:
    """Each model call of a turn, in order, with its whole prompt, its tools and its reply."""
    calls: list[ModelCall] = []
    by_span: dict[str, ModelCall] = {}
    for position, event in enumerate(record["events"]):
        last = calls[-1] if calls else None
        if event["type"] == "llm_prompt":
            base = by_span.get(str(event["messages_base"])) if event.get("messages_base") else last
            calls.append(_prompt(position, event, base))
            if event.get("span_id"):
                by_span[str(event["span_id"])] = calls[-1]
        elif event["type"] in ("llm_response", "tool_call"):
            # With span ids, a tool call that names no model call was asked for in plain text, or not at all.
            call = by_span.get(str(event.get("parent_span_id"))) if by_span else last
            if call is not None:
                _add_output(call, event)
    return calls


def once_per_message(convert: Callable[[Json], list[T]]) -> Callable[[list[Json]], list[T]]:
    """Converts prompts of one turn. They share their history, which is converted only when it is first met."""
    known: dict[int, list[T]] = {}
    kept: list[Json] = []  # So that no other message can get one of their ids.

    def converted(prompt: list[Json]) -> list[T]:
        found: list[T] = []
        for message in prompt:
            if (key := id(message)) not in known:
                known[key] = convert(message)
                kept.append(message)
            found += known[key]
        return found

    return converted


def chat_converter() -> Callable[[list[Json]], list[Json]]:
    """`chat_shape.to_chat`, for the prompts of one turn."""
    return once_per_message(lambda message: chat_shape.to_chat([message]))
