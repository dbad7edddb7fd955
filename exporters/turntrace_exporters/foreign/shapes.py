"""Messages from other instrumentation's attributes, brought to the shape that our records have."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from turntrace_core import codec, content, messages, names, resent
from turntrace_core.records import Json

_MEDIA_FIELDS = {"blob": "content", "uri": "uri", "file": "file_id"}


def value(given: Any) -> Any:
    """An attribute that holds a structure, or one as a JSON string. Any other string stays as it is."""
    if given is None:
        return None
    if isinstance(given, str) and given.lstrip()[:1] in ("[", "{"):
        try:
            return codec.decode(codec.clean(given))
        except (msgspec.DecodeError, RecursionError):  # As when the SDK's length limit has cut it.
            pass
    return codec.plain(given)


def word(given: Any) -> str | None:
    return codec.clean(given[:200]) if isinstance(given, str) and given else None


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [] if given in (None, "") else [given]


def _part(given: Any) -> Json:
    if not isinstance(given, dict) or not (kind := word(given.get("type"))):
        return messages.text_part(content.as_text(given))
    if kind in ("text", "reasoning", "thinking"):
        said = content.as_text(given.get("content") or given.get("text") or "")
        return {"type": "text" if kind == "text" else "reasoning", "content": said}
    if kind == "tool_call":
        return messages.tool_call_part(
            word(given.get("id")), word(given.get("name")) or "", codec.plain(given.get("arguments"))
        )
    if kind == "tool_call_response":
        result = content.as_text(given.get("response", given.get("result", "")))
        return messages.tool_result_part(word(given.get("id")), [messages.text_part(result)])
    if field := _MEDIA_FIELDS.get(kind):
        media = {
            "modality": word(given.get("modality")) or "document",
            "mime_type": word(given.get("mime_type")),
        }
        return {"type": kind, **media, field: content.as_text(given.get(field) or "")}
    return {**codec.plain(given), "type": kind}


def parts(given: Any) -> list[Json]:
    return [_part(each) for each in _listed(given)]


def _chat_parts(message: Json) -> list[Json]:
    """Before the conventions had parts, messages had OpenAI's shape."""
    if message.get("role") == "tool":
        result = {"id": message.get("tool_call_id"), "response": message.get("content", "")}
        return [_part({"type": "tool_call_response", **result})]
    calls = [each for each in _listed(message.get("tool_calls")) if isinstance(each, dict)]
    flat = [each | each["function"] if isinstance(each.get("function"), dict) else each for each in calls]
    return parts(message.get("content")) + [_part(each | {"type": "tool_call"}) for each in flat]


def _message(given: Any, role: str) -> Json:
    given = given if isinstance(given, dict) else {"content": given}
    message = {
        "role": word(given.get("role")) or role,
        "parts": parts(given["parts"]) if "parts" in given else _chat_parts(given),
    }
    return message | {key: known for key in ("name", "finish_reason") if (known := word(given.get(key)))}


def _unflattened(flat: Mapping[str, Any], prefix: str) -> list[Json]:
    """The items in attributes such as `gen_ai.prompt.0.role` and `gen_ai.prompt.0.tool_calls.1.name`."""
    items: dict[int, Json] = {}
    for name, held in flat.items():
        number, _, field = name[len(prefix) :].partition(".")
        if name.startswith(prefix) and number.isdecimal() and field:
            items.setdefault(int(number), {})[field] = codec.plain(held)
    return [{"tool_calls": _unflattened(item, "tool_calls."), **item} for _, item in sorted(items.items())]


def _given(attributes: Mapping[str, Any], name: str, old_name: str) -> list[Any]:
    found = value(attributes.get(name) or attributes.get(old_name))
    return _listed(found or _unflattened(attributes, f"{old_name}."))


_sent_message = partial(_message, role="user")


def sent(attributes: Mapping[str, Any]) -> list[Json]:
    return resent.history(_sent_message, _given(attributes, names.INPUT_MESSAGES, "gen_ai.prompt"))


def choices(attributes: Mapping[str, Any]) -> list[Json]:
    given = _given(attributes, names.OUTPUT_MESSAGES, "gen_ai.completion")
    return [_message(each, "assistant") for each in given]


def _tool(given: Json) -> Json:
    tool: Json = codec.plain(given)
    return {"type": "function", **tool["function"]} if isinstance(tool.get("function"), dict) else tool


def tools(given: Any) -> list[Json]:
    """Each may be a JSON string by itself."""
    listed = [each if type(each) is dict else value(each) for each in _listed(value(given))]
    return resent.translated(_tool, [each for each in listed if isinstance(each, dict)])
