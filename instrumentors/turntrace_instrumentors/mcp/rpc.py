"""JSON-RPC messages as plain dicts: what they say, and the form in which they may be recorded."""

from collections.abc import Mapping
from typing import Any

from opentelemetry import context, propagate

from turntrace_core import codec, content, failures, settings
from turntrace_core.records import Failure, Json

TOOL_CALL = "tools/call"
LOG = "notifications/message"
PROGRESS = "notifications/progress"

SET_UP = frozenset(
    (
        "initialize",
        "server/discover",
        "logging/setLevel",
        "subscriptions/listen",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
    )
)
"""Requests that prepare a connection. They are never a turn."""

META_PREFIX = "io.modelcontextprotocol/"
_BODIES = ("params", "result")


def of_model(model: Any) -> Json:
    """The SDK's message as a dict. Its params and result are dicts already, so nothing is copied."""
    message = {key: value for key, value in vars(model).items() if value is not None}
    if "error" in message:
        message["error"] = message["error"].model_dump(mode="json", exclude_none=True)
    return message


def request(method: str, params: Any, request_id: Any = None) -> Json:
    """The request or notification that a path without JSON-RPC messages stands for."""
    message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    return {key: value for key, value in message.items() if value is not None}


def part(value: Mapping[str, Any] | None, key: str) -> Mapping[str, Any]:
    """The object under `key`. The peer may have sent anything."""
    found = value.get(key) if value else None
    return found if found is not None and isinstance(found, (dict, Mapping)) else {}  # The first is quicker.


def word(value: Any) -> str | None:
    """A name from the wire, fit for a span."""
    return content.cut(codec.clean(value), 1024) if isinstance(value, str) and value else None


def with_context(params: Mapping[str, Any] | None, sender: context.Context) -> Json:
    """A copy of `params` whose `_meta` also holds the trace context."""
    meta = dict(part(params, "_meta"))
    propagate.inject(meta, sender)
    return {**(params or {}), "_meta": meta}


def context_of(params: Mapping[str, Any] | None) -> context.Context:
    """The current context, overlaid with the one that the sender put in `_meta`."""
    carrier = {key: value for key, value in part(params, "_meta").items() if isinstance(value, str)}
    return propagate.extract(carrier, context.get_current())


def _block_text(block: Any) -> str:
    if not isinstance(block, Mapping):
        return content.as_text(block)
    resource = part(block, "resource") or block
    if isinstance(text := resource.get("text"), str):
        return text
    return f"[{block.get('type')}: {resource.get('uri') or resource.get('mimeType')}]"


def tool_text(result: Mapping[str, Any]) -> str:
    """A tool's result as text. Images and other binary blocks are only named: the raw message has them."""
    blocks = result.get("content")
    if isinstance(blocks, list) and blocks:
        text = "\n".join(map(_block_text, blocks))
    else:
        structured = result.get("structuredContent", "")  # It is JSON data already, so it needs no copy.
        text = structured if isinstance(structured, str) else codec.encode(structured).decode()
    return failures.scrub(text) if result.get("isError") is True else text


def failure_of(method: str, reply: Json) -> Failure | None:
    if error := reply.get("error"):
        return failures.described(str(error["code"]), error["message"])
    result = part(reply, "result")
    if method == TOOL_CALL and result.get("isError") is True:
        return failures.described("tool_error", tool_text(result))
    return None


def _without_content(message: Json) -> Json:
    kept: Json = {key: {} if key in _BODIES else value for key, value in message.items()}
    if message.get("method") == TOOL_CALL:
        kept["params"] = {"name": word(part(message, "params").get("name"))}
    if "error" in message:
        kept["error"] = {"code": message["error"]["code"], "message": ""}
    return kept


def _scrubbed(message: Json) -> Json:
    """Servers echo keys and URLs in their errors and logs."""

    def at(value: Any, *keys: str) -> Any:
        if not isinstance(value, Mapping):
            return value
        return {
            key: codec.plain(item, failures.scrub) if key in keys else item for key, item in value.items()
        }

    if "error" in message:
        return {**message, "error": at(message["error"], "message", "data")}
    if message.get("method") == LOG and "params" in message:
        return {**message, "params": at(message["params"], "data")}
    if (result := part(message, "result")).get("isError") is True:
        kept = at(result, "structuredContent")
        if isinstance(blocks := result.get("content"), list):
            kept["content"] = [at(block, "text", "resource") for block in blocks]
        return {**message, "result": kept}
    return message


def recordable(message: Json) -> Any:
    """`message` as it may be recorded, safe from later changes to the app's objects. Its envelope stays whole."""
    if not settings.current.capture_content.local:
        return _without_content(message)
    message = _scrubbed(message)
    if settings.current.redact is None and len(encoded := codec.encode(message)) <= content.MAX_TEXT:
        return codec.raw(encoded)
    kept = {key: content.data(value) if key in _BODIES else value for key, value in message.items()}
    if error := message.get("error"):
        kept["error"] = {key: value if key == "code" else content.data(value) for key, value in error.items()}
    return kept
