"""Reads JSON from the wire, where any field may be missing, null or of the wrong type."""

from collections.abc import Callable, Iterator
from itertools import groupby
from math import isfinite
from typing import Any

from turntrace_core import codec, content
from turntrace_core.call_attributes import PARAMETERS
from turntrace_core.records import Json, Usage

_NOTHING: Json = {}
_MAX_COUNT = 2**53
_SECRET_KEYS = frozenset(
    ("authorization", "authorization_token", "headers", "encrypted_content", "signature")
)


def obj(value: Any) -> Json:
    """Never change the result: it may be the app's own."""
    if isinstance(value, dict):
        return value
    if value is not None and hasattr(type(value), "model_dump"):
        dumped: Json = value.model_dump(exclude_none=True, warnings=False)
        return dumped
    return _NOTHING


def objects(value: Any) -> list[Json]:
    if not isinstance(value, list | tuple):
        return []
    return [item if type(item) is dict else obj(item) for item in value]


def with_more(events: list[Any], goes_on: Callable[[Json, str], Json]) -> Iterator[Json]:
    """A stream's events, with one that `goes_on` from the last in place of each run of bare text."""
    last = _NOTHING
    for kind, run in groupby(events, type):
        if kind is str:
            yield goes_on(last, "".join(run))
        else:
            for last in map(obj, run):
                yield last


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def word(value: Any) -> str | None:
    """An id or a name, fit for an attribute. Blank is None."""
    if type(value) is str and value.isascii() and len(value) <= 1000:
        return value or None
    return codec.clean(str.__str__(value)[:1000]) or None if isinstance(value, str) else None


def count(value: Any) -> int | None:
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < _MAX_COUNT else None


def dollars(value: Any) -> float | None:
    return (
        float(value) if type(value) in (int, float) and 0 <= value < _MAX_COUNT and isfinite(value) else None
    )


def parameters(body: Json) -> Json:
    return {key: value for key, value in body.items() if key in PARAMETERS and value is not None}


def usage(input_tokens: int | None, output_tokens: int | None, **details: Any) -> Usage | None:
    """Details are left out when zero. Zero in and out is how some servers say that they did not count."""
    if not (input_tokens or output_tokens):
        return None
    counts = {} if input_tokens is None else {"input_tokens": input_tokens}
    if output_tokens is not None:
        counts["output_tokens"] = output_tokens
    for key, value in details.items():
        if value and (detail := count(value)):
            counts[key] = detail
    return counts


def error(value: Any) -> tuple[str, str] | None:
    """The type and text of an `error` field."""
    if not value:
        return None
    fields = obj(value)
    code = fields.get("code") or fields.get("type")
    return word(str(code)) if code else "_OTHER", text(fields.get("message")) or content.as_text(value)  # type: ignore[return-value]


def forces_tool(choice: Any) -> bool:
    """Whether `tool_choice` makes the model call a tool."""
    kind = choice.get("mode") or choice.get("type", "function") if isinstance(choice, dict) else choice
    return kind is not None and kind not in ("auto", "none")


def tool(definition: Json, kind: str = "function", schema_key: str = "parameters") -> Json:
    """Only a function's fields are kept: a hosted tool's may hold credentials."""
    name = word(definition.get("name") or definition.get("server_label") or definition.get("mcp_server_name"))
    recorded: Json = {"type": kind, "name": name or kind}
    if kind in ("function", "custom"):
        if (description := definition.get("description")) is not None:
            recorded["description"] = description
        if (schema := definition.get(schema_key)) is not None:
            recorded["parameters"] = schema
    return recorded


def detail(fields: Json) -> Json:
    """A provider's own block, without credentials and opaque tokens."""
    return {key: value for key, value in fields.items() if key not in _SECRET_KEYS and value is not None}


def unknown_part(fields: Json) -> Json:
    """A part of a type that we do not know. Its fields go under one key, so that it passes for no other."""
    return {"type": "unknown", "content": detail(fields)}


def ended(message: Json, reason: str | None) -> Json:
    if reason:
        message["finish_reason"] = reason
    return message
