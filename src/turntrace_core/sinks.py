"""The local exporters. They get each finished step at once, with its content, past sampler and queue."""

import binascii
import hashlib
import re
from typing import Any, Protocol

from turntrace_core import codec

BLOB_BYTES = 16 * 1024
BLOB_FOLDER = "blobs"

_BLOB_CHARACTERS = BLOB_BYTES * 4 // 3
_PROBE = 256
_is_base64_at = re.compile(rb"[A-Za-z0-9+/]{%d}" % _PROBE).match


class Sink(Protocol):
    """Called under `process.lock`. Lines are JSON, and end with a newline."""

    def journal(self, turn_id: str, piece: bytes) -> None:
        """Keep a step of an open turn."""

    def log(self, turn_id: str, record: bytes | None) -> None:
        """Keep a finished turn. None: its steps have moved to another turn."""

    def store(self, name: str, data: bytes) -> bool:
        """Keep a blob, and say whether it can be found again."""


active: list[Sink] = []


def _stored(encoded: Any) -> str | None:
    if not isinstance(encoded, str) or len(encoded) <= _BLOB_CHARACTERS:
        return None
    try:
        data = binascii.a2b_base64(encoded, strict_mode=True)
    except ValueError:
        return None
    name = hashlib.sha256(data).hexdigest()
    kept = [sink.store(name, data) for sink in active]
    return f"{BLOB_FOLDER}/{name}" if kept and all(kept) else None


def _referring(value: Any) -> Any:
    if isinstance(value, list):
        return [_referring(item) for item in value]
    if isinstance(value, str) and value.startswith("data:"):
        return _stored(value.partition(";base64,")[2]) or value
    if not isinstance(value, dict):
        return value
    if value.get("type") == "blob" and (uri := _stored(value.get("content"))):
        return {**{key: item for key, item in value.items() if key != "content"}, "type": "uri", "uri": uri}
    return {
        key: (key in ("data", "blob") and _stored(item)) or _referring(item) for key, item in value.items()
    }


def without_blobs(encoded: bytes) -> bytes:
    """Store large inline data by its hash, and refer to it as `blobs/<sha256>`."""
    # A blob is so long that it covers one of these places, so a long text need not be read through.
    places = range(0, len(encoded), _BLOB_CHARACTERS - 2 * _PROBE)
    if len(encoded) > _BLOB_CHARACTERS and any(_is_base64_at(encoded, at) for at in places):
        return codec.encode(_referring(codec.decode(encoded)))
    return encoded


def array(encoded: list[bytes]) -> Any:
    """Messages for a field of a record. Only one that is large enough to hold a blob is searched."""
    if encoded and max(map(len, encoded)) > _BLOB_CHARACTERS:
        encoded = list(map(without_blobs, encoded))
    return codec.raw(codec.array(encoded))
