"""An agent sends its whole history and its tools with each call. What comes again is not read and encoded again."""

from collections import defaultdict
from collections.abc import Callable

import msgspec

from turntrace_core import codec
from turntrace_core.records import Json

MAX_BYTES = 16 * 2**20
MAX_ITEM_BYTES = 32 * 2**10
"""With a larger one, finding it again would take about as long as reading it anew."""

_BYTES_PER_KEY = 100
_BYTES_PER_VALUE = 80

Read = Callable[[Json], Json]

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder().decode


class Known(Json):
    """A translated message or tool, with what has been worked out from it. Calls share it, so never change it."""

    __slots__ = ("encoded", "marks")
    encoded: bytes
    marks: list[int]


_known: defaultdict[Read, dict[int, Json | None]] = defaultdict(dict)
"""By the hash of what was sent. None for one that came only once: most of those never come again."""
_bytes = 0


def _read_anew(read: Read, given: Json, packed: bytes) -> Json:
    global _bytes
    if _bytes > MAX_BYTES:
        forget()
    known, key = _known[read], hash(packed)
    # Packing would change anything but JSON, and show the fields that a dataclass hides.
    if key not in known or len(packed) > MAX_ITEM_BYTES or not codec.is_json(given):
        known[key] = None
        _bytes += _BYTES_PER_KEY
        return read(given)
    item = Known(read(_unpack(packed)))  # From a copy: the app may change its own.
    item.encoded, item.marks = codec.encode(item), []
    known[key] = item
    values = item.encoded.count(b",") + 3 * item.encoded.count(b"{") + item.encoded.count(b"[")
    _bytes += 2 * len(item.encoded) + _BYTES_PER_VALUE * values
    return item


def translated(read: Read, given: list[Json]) -> list[Json]:
    """`read` of each. They are known by their content, since apps edit their history in place, or load it anew."""
    try:
        packed = list(map(_pack, given))
        found = map(_known[read].get, map(hash, packed))
        return [
            known or _read_anew(read, item, data)
            for known, item, data in zip(found, given, packed, strict=True)
        ]
    except Exception:  # They cannot be packed. A fault of `read` is raised again here.
        return list(map(read, given))


def history(read: Read, given: list[Json]) -> list[Json]:
    """The last message is new, and may never come again."""
    return [*translated(read, given[:-1]), read(given[-1])] if len(given) > 1 else list(map(read, given))


def forget() -> None:
    global _bytes
    _known.clear()
    _bytes = 0
