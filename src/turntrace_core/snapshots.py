"""The app's own values, such as a tool's arguments, as they are at this moment.

`codec.snapshot` says what is recorded of them, but visits each item in Python. Most large values are plain data,
which it would leave as it is. Finding that out is several times quicker, and the encoder then reads them directly.
"""

from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from turntrace_core import codec, content, settings

MAX_KEYS = 2048
MAX_KEY_LENGTH = 100

_ENCODED_ALIKE: frozenset[type] = codec.JSON_TYPES | {tuple, date, datetime, Decimal, UUID}

_usual_keys: set[str] = set()
"""Keys that a snapshot leaves as they are, and under which it hides nothing."""


def _are_usual(keys: set[Any]) -> bool:
    if not (new := keys - _usual_keys):
        return True
    if len(new) > MAX_KEYS // 8 or not all(type(key) is str and len(key) <= MAX_KEY_LENGTH for key in new):
        return False
    if codec.snapshot(sample := dict.fromkeys(new, "")) != sample:
        return False
    if len(_usual_keys) > MAX_KEYS:
        _usual_keys.clear()
    _usual_keys.update(new)
    return True


def _is_usual(value: Any, kinds: frozenset[type]) -> bool:
    keys = codec.keys_if_plain(value, kinds, codec.MAX_APP_ITEMS)
    return keys is not None and _are_usual(keys)


def _view(value: Any) -> Any:
    """It may be `value` itself, so it must be read before the app goes on."""
    kind = type(value)
    is_usual = kind is str or (kind in (dict, list, tuple) and _is_usual(value, _ENCODED_ALIKE))
    return value if is_usual else codec.snapshot(value)


def copy(value: Any) -> Any:
    """JSON data, not yet redacted."""
    return msgspec.to_builtins(value) if _is_usual(value, codec.JSON_TYPES) else codec.snapshot(value)


def text(value: Any) -> str:
    """A string as it is, and anything else as JSON. Not yet redacted."""
    seen = _view(value)
    return seen if isinstance(seen, str) else codec.encode(seen).decode()


def field(value: Any) -> Any:
    """`value` as it may be recorded, for a field of an event."""
    if value is None or not settings.current.capture_content.local:
        return None
    return content.plain_data(_view(value))
