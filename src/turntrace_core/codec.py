"""Turns any value into JSON, whatever it holds."""

import base64
import dataclasses
import re
from collections import ChainMap, UserDict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from types import MappingProxyType
from typing import Any

import msgspec

MAX_DEPTH = 100
MAX_ITEMS = 5_000_000
MAX_APP_ITEMS = 100_000
HIDDEN = "[hidden]"
JSON_TYPES: frozenset[type] = frozenset((dict, list, str, int, float, bool, type(None)))

_CONTAINERS = (dict, list, tuple, set, frozenset)
_SECRET_KEY = re.compile(
    r"(?i)(?:api|access|secret|private)[-_]?key$|(?:[-_]|access|auth|api)token$"
    r"|(?:authorization|password|secret|cookie)$"
)
_HUGE = 10**300


def clean(text: str) -> str:
    """Make `text` valid UTF-8: split surrogate pairs are joined, and lone ones become U+FFFD."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def _stand_in(value: Any) -> Any:
    """What is recorded for a value that JSON has no form for. Iterators are never consumed."""
    try:
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, MappingProxyType | ChainMap | UserDict):
            return dict(value)
        if isinstance(value, Mapping):  # It may be a store on disk, or hold headers or the environment.
            return f"<{type(value).__name__}>"
        if isinstance(value, bytes | bytearray):
            return base64.b64encode(value).decode()
        if isinstance(value, msgspec.Struct):
            return msgspec.structs.asdict(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            # A field that is kept out of `repr` is usually a secret.
            return {
                field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr
            }
        if hasattr(type(value), "model_dump"):
            return value.model_dump(exclude_none=True, warnings=False)
        return msgspec.to_builtins(value, enc_hook=repr)
    except Exception:
        return f"<unrecordable {type(value).__name__}>"


def plain(
    value: Any, scalar: Callable[[str], str] = clean, limit: int = MAX_ITEMS, hides: bool = False
) -> Any:
    """Copy `value` as JSON data, passing each string, key and number through `scalar`.

    Past `limit` items a marker stands for the rest. `hides`: so it does for a text under a key such as `api_key`.
    """
    within: list[int] = []

    def entry(key: Any, item: Any) -> Any:
        is_secret = hides and isinstance(key, str) and isinstance(item, str) and _SECRET_KEY.search(key)
        return HIDDEN if is_secret else copy(item)

    def copy(value: Any) -> Any:
        nonlocal limit
        kind = type(value)
        if kind is str:
            return scalar(value)
        if value is None or kind is bool or kind is msgspec.Raw:
            return value
        if kind is int and not -_HUGE < value < _HUGE:
            return "<huge number>"
        if kind is int or kind is float:
            return value if scalar is clean or (kept := scalar(repr(value))) == repr(value) else kept
        if id(value) in within:
            return "<cycle>"
        if len(within) >= MAX_DEPTH:
            return "<too deep>"
        limit -= len(value) if isinstance(value, _CONTAINERS) else 1
        if limit < 0:
            return "<too large>"
        within.append(id(value))
        copied: Any
        if isinstance(value, dict):
            copied = {str(copy(key)): entry(key, item) for key, item in list(value.items())}
        else:
            copied = (
                list(map(copy, list(value))) if isinstance(value, _CONTAINERS) else copy(_stand_in(value))
            )
        within.pop()
        return copied

    return copy(value)


def keys_if_plain(value: Any, kinds: frozenset[type] = JSON_TYPES, limit: int = MAX_ITEMS) -> set[Any] | None:
    """All keys in `value`, if it holds exactly these types and is within the limits, so needs no copy by `plain`.

    It looks at all items of one depth together, so that most loops run in C.
    """
    level = [value]
    keys: set[Any] = set()
    for _ in range(MAX_DEPTH):
        try:
            found = set(map(type, level))
        except TypeError:  # A class that cannot be hashed.
            return None
        if not found <= kinds:
            return None
        if int in found and [each for each in level if type(each) is int and each.bit_length() > 64]:
            return None
        if found.isdisjoint(_CONTAINERS):
            return keys
        dicts = [each for each in level if type(each) is dict]
        lists = [each for each in level if type(each) is list or type(each) is tuple]
        if (limit := limit - sum(map(len, dicts + lists))) < 0:
            return None
        keys.update(*dicts)
        level = list(chain(*map(dict.values, dicts), *lists))
    return None


def is_json(value: Any) -> bool:
    return (keys := keys_if_plain(value)) is not None and set(map(type, keys)) <= {str}


def snapshot(value: Any) -> Any:
    """A copy of one of the app's own objects, which may be of any size, and may hold its settings."""
    return plain(value, limit=MAX_APP_ITEMS, hides=True)


_encoder = msgspec.json.Encoder(enc_hook=_stand_in)
_encode = _encoder.encode
decode = msgspec.json.Decoder().decode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except Exception:  # A surrogate, an odd key, a cycle, or a time zone that raises.
        if isinstance(value, msgspec.Struct):
            return _encode(msgspec.structs.replace(value, **plain(msgspec.structs.asdict(value))))
        return _encode(plain(value))


def encode_each(values: Sequence[Any]) -> list[bytes]:
    try:
        return list(map(_encode, values))
    except Exception:
        return list(map(encode, values))


def line(value: Any) -> bytes:
    """With its newline, which it would take another copy of a large record to add."""
    try:
        return _encoder.encode_lines((value,))
    except Exception:
        return encode(value) + b"\n"


raw: Callable[[bytes], Any] = msgspec.Raw
"""JSON that is already encoded, for a field of a record."""


def array(items: list[bytes]) -> bytes:
    if len(items) < 2:
        return b"[%b]" % b"".join(items)
    # One copy of a long history, not two.
    return b",".join([b"[" + items[0], *items[1:-1], items[-1] + b"]"])
