"""All content passes here on its way to a record or a span: it is switched off, redacted and cut."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, AnyStr, cast

from turntrace_core import codec, settings
from turntrace_core.guard import warn_once
from turntrace_core.records import Json
from turntrace_core.references import HookNotFoundError
from turntrace_core.resent import Known

MAX_TEXT = 32_000_000
"""Characters in one string. Providers take about 20 MB of inline data, or a few million characters of text."""

_MAX_MEMO_SIZE = 16 * 2**20
_SIZE_PER_ENTRY = 200
_ESCAPE = re.compile(r"(?<!\\)\\u(?!00[0-7])([0-9a-fA-F]{4})")

DROPPED = "[dropped: the redact hook failed]"
_STRUCTURE = frozenset(("type", "id", "name", "modality", "mime_type", "is_error"))
_CHAT_STRUCTURE = frozenset(("role", "type", "id", "tool_call_id", "detail", "format"))

redacting: ContextVar[bool] = ContextVar("turntrace_redacting", default=False)
"""True inside the redact hook. A model call that it makes holds raw content, and is not recorded."""


def cut(value: str, limit: int) -> str:
    return value if len(value) <= limit else f"{value[:limit]}[cut: {len(value) - limit} more characters]"


class _Memo:
    """What the redact hook made of a text, or of a whole message. Agents resend their history, and hooks may be slow.

    A prompt is redacted before the core's lock is taken, so the events that repeat its text find it here.
    """

    def __init__(self) -> None:
        self._hook: object = None
        self._known: dict[tuple[type, int, int], Any] = {}
        self._size = 0

    def of(self, original: AnyStr, redact: Callable[[], AnyStr], dropped: AnyStr) -> AnyStr:
        if self._hook is not settings.current.redact or self._size > _MAX_MEMO_SIZE:
            self._hook, self._known, self._size = settings.current.redact, {}, 0
        known, key = self._known, (type(original), hash(original), len(original))
        if key in known:
            return cast(AnyStr, known[key])
        if dropped not in (kept := redact()):
            known[key] = kept
            self._size += len(kept) + _SIZE_PER_ENTRY
        return kept


_memo = _Memo()


def _run_hook(redact: Callable[[str], str], value: str) -> str:
    """JSON text, such as a tool's result, may spell a name with escapes. The hook sees the letters."""
    legible = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value) if "\\u" in value else value
    token = redacting.set(True)
    try:
        if isinstance(result := redact(legible := codec.clean(legible)), str):
            return value if result == legible else result
        cause = f"it returned {type(result).__name__}, not str"
    except Exception as error:
        # Only our own error is quoted: the hook's may hold the text that it was to hide.
        cause = str(error) if isinstance(error, HookNotFoundError) else type(error).__name__
    finally:
        redacting.reset(token)
    warn_once(("redact", cause), f"the TURNTRACE_REDACT hook failed, so content was dropped ({cause})")
    return DROPPED


def _redacted(value: str) -> str:
    if (redact := settings.current.redact) is None or not value:
        return value
    return _memo.of(value, partial(_run_hook, redact, value), DROPPED)


def _kept(value: str) -> str:
    if settings.current.redact is not None or len(value) > MAX_TEXT:
        value = cut(_redacted(value), MAX_TEXT)
    return value if value.isascii() else codec.clean(value)


def text(value: str) -> str:
    """`value` as it may be recorded: empty with content off."""
    return _kept(value) if settings.current.capture_content.local else ""


def data(value: Any) -> Any:
    """A JSON copy of `value` as it may be recorded: None with content off."""
    if not settings.current.capture_content.local:
        return None
    return codec.plain(value, _kept)


def _is_kept_as_given() -> bool:
    return settings.current.capture_content.local and settings.current.redact is None


def plain_data(value: Any) -> Any:
    """`data` for a field of an event, where `value` is plain already. It may come back encoded."""
    if _is_kept_as_given() and len(encoded := codec.encode(value)) <= MAX_TEXT:
        return codec.raw(encoded)
    return data(value)


def as_text(value: Any) -> str:
    """Any value as a string, not yet redacted."""
    if isinstance(value, str):
        return value
    plain = codec.plain(value)
    return plain if isinstance(plain, str) else codec.encode(plain).decode()


def _part(part: Json) -> Json:
    return {key: value if key in _STRUCTURE else data(value) for key, value in part.items()}


def _message(message: Json) -> Json:
    kept = {**message, "parts": [_part(part) for part in message["parts"]]}
    if "name" in kept:
        kept["name"] = text(kept["name"])
    return kept


def _encoded(given: list[Json], keep: Callable[[Json], Json]) -> list[bytes]:
    if not settings.current.capture_content.local:
        return []
    encoded = [item.encoded if type(item) is Known else codec.encode(item) for item in given]
    if sum(map(len, encoded)) > MAX_TEXT:
        return codec.encode_each(list(map(keep, given)))
    if settings.current.redact is None:
        return encoded

    def redacted(item: Json) -> bytes:
        return codec.encode(keep(item))

    pairs = zip(given, encoded, strict=True)
    return [_memo.of(original, partial(redacted, item), DROPPED.encode()) for item, original in pairs]


def messages(given: list[Json]) -> list[bytes]:
    """Each message as it may be recorded, encoded once for both the record and the span."""
    return _encoded(given, _message)


def _chat_field(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return list(map(_chat_field, value))
    if isinstance(value, dict):
        return {name: _chat_field(item, name) for name, item in value.items()}
    return text(value) if isinstance(value, str) and key not in _CHAT_STRUCTURE else value


def chat_messages(given: list[Json]) -> list[Any]:
    """Chat Completions messages as they may be recorded, encoded. With content off, their structure stays."""
    plain = given if codec.is_json(given) else codec.plain(given)
    encoded = codec.encode_each(plain)
    if not _is_kept_as_given() or sum(map(len, encoded)) > MAX_TEXT:
        encoded = codec.encode_each(_chat_field(plain))
    return list(map(codec.raw, encoded))


def tools(given: list[Json]) -> list[bytes]:
    """Each tool definition as it may be recorded."""
    return _encoded(given, _part)
