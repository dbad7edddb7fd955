"""Checks one JSON value of a log, and reads its outline: the ids and numbers, without the content."""

import codecs
import gc
import hashlib
import json
import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta, Struct

from turntrace_core import codec
from turntrace_core.records import FORMAT, Json, Status
from turntrace_exporters.reader import call_lines
from turntrace_exporters.reader.sources import MAX_DEPTH, OWN_PREFIX, TOO_DEEP

STATUSES: tuple[Status, ...] = get_args(Status)
CALLS = ("llm_prompt", "embedding")
UNKNOWN = "unknown"

_NOT_UTF8 = "it is not UTF-8 text"
_LAST_TIME = 2.0**35
_SNAPSHOT = re.compile(r"[-@](?:\d{4}-?\d\d-?\d\d|\d{4})$")
_Count = Annotated[int, Meta(ge=0, le=2**40)]
_Amount = Annotated[float, Meta(ge=-1e9, le=1e9)]


class UnreadableError(ValueError):
    def __init__(self, message: str, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


class Tokens(Struct, gc=False):
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None
    cache_read_tokens: _Count | None = None


class Event(Struct, gc=False):
    type: str
    model: str | None = None
    response_model: str | None = None
    tool_name: str | None = None
    timestamp: Any = None
    duration_s: _Amount | None = None
    usage: Tokens | None = None
    cost_usd: _Amount | None = None
    unpriced: bool = False
    error: Any = None


class Metadata(Struct, gc=False):
    """Other tools' records may use these keys for anything."""

    format: Any = None
    status: Any = None
    start_time: Any = None


class Outline(Struct, gc=False):
    conversation_id: str | int
    turn_id: str | int
    events: list[Event]
    metadata: Metadata | None = None

    @property
    def is_ours(self) -> bool:
        return self.metadata is not None and type(self.metadata.format) is int

    def is_unpriced(self, call: Event) -> bool:
        """Our records say so, since a call from a cache has no cost either. In others, no cost means unpriced."""
        return call.cost_usd is None and (call.unpriced or not (call.error or self.is_ours))

    @property
    def status(self) -> Status:
        status: Any = self.metadata and self.metadata.status
        return status if status in STATUSES else "ok"

    @property
    def start_time(self) -> float | None:
        start = seconds(self.metadata and self.metadata.start_time)
        return start or next(filter(None, (seconds(event.timestamp) for event in self.events)), None)


# Not strict: after a trip through a data frame or a spreadsheet, 80 tokens are 80.0 or "80".
_outline = msgspec.json.Decoder(Outline, strict=False).decode


def seconds(time: Any) -> float | None:
    """A recorded time as epoch seconds, if it is one."""
    if type(time) is str:
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(time).timestamp() if "-" in time else float(time)
    return time if (type(time) is float or type(time) is int) and 0.0 < time < _LAST_TIME else None


def undated(model: str) -> str:
    return _SNAPSHOT.sub("", model)


@lru_cache(1024)
def model_name(asked: str | None, answered: str | None) -> str:
    """The model that answered. A snapshot's date is left off unless asked for, as a failed call has none."""
    if asked and answered and asked.endswith(undated(answered)):
        return undated(answered)
    return answered or asked or UNKNOWN


def place_id(file: str, offset: int) -> str:
    """Tells apart records whose ids are not unique."""
    return hashlib.blake2b(f"{file}:{offset}".encode(errors="replace"), digest_size=6).hexdigest()


def check(data: bytes, file: str, offset: int) -> tuple[str, Outline, bytes]:
    """The run id, the outline and the JSON of the record that `data` holds. Raises `UnreadableError`."""
    try:
        # This takes a sixth of the time to index, and we write only UTF-8. `whole` would notice damage.
        if not file.startswith(OWN_PREFIX):
            data.decode()
        try:
            outline = _outline(data)
        except msgspec.DecodeError:
            data, outline = _from_another_form(data, place_id(file, offset))
    except UnicodeDecodeError:
        raise UnreadableError(_NOT_UTF8) from None
    except RecursionError:
        raise UnreadableError(TOO_DEEP, refused=True) from None
    if outline.metadata is not None and type(version := outline.metadata.format) is int:
        _refuse_if_newer(version)
        return str(outline.turn_id), outline, data
    place = place_id(file, offset)
    name = str(outline.turn_id)
    return name if name.endswith(place) else f"{name}-{place}", outline, data


def _refuse_if_newer(version: Any) -> None:
    if type(version) is int and version > FORMAT:
        message = f"it has format {version}, and this release reads up to format {FORMAT}; upgrade turntrace"
        raise UnreadableError(message, refused=True)


def _from_another_form(data: bytes, place: str) -> tuple[bytes, Outline]:
    """A line of a call log, or a record with what only Python's `json` writes: NaN, or a lone surrogate."""
    try:
        value = json.loads(data.removeprefix(codecs.BOM_UTF8).decode())
    except UnicodeDecodeError:
        raise
    except ValueError as error:
        cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise UnreadableError(f"not valid JSON ({cause})") from None
    if not isinstance(value, dict) or not value.keys() & {"events", "messages", "turn_id", "metadata"}:
        raise UnreadableError("it is neither a turn record nor a line of a call log")
    if isinstance(metadata := value.get("metadata"), dict):
        _refuse_if_newer(metadata.get("format"))
    _refuse_if_deep(value)
    is_call = "messages" in value and "events" not in value
    try:
        data = codec.encode(call_lines.as_record(value, f"call-{place}") if is_call else value)
        return data, _outline(data)
    except msgspec.ValidationError as error:
        raise UnreadableError(
            f"not a {'line of a call log' if is_call else 'turn record'} ({error})"
        ) from None


def _refuse_if_deep(record: Json) -> None:
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        # The items of all lists and dicts at one level, ten times as fast as a loop gets them.
        if not (level := gc.get_referents(*level)):
            return
    if any(type(each) in (dict, list) for each in level):
        raise UnreadableError(TOO_DEEP, refused=True)


def whole(data: bytes) -> Json:
    """The record in `data`, which has passed `check`, with all five fixed keys. Raises `UnreadableError`."""
    try:
        record: Json = codec.decode(data)
    except ValueError as error:
        raise UnreadableError(
            _NOT_UTF8 if "utf-8" in str(error).lower() else f"not valid JSON ({error})"
        ) from None
    except RecursionError:
        raise UnreadableError(TOO_DEEP, refused=True) from None
    _refuse_if_deep(record)
    record["metadata"] = record.get("metadata") or {}
    record["mcp_traces"] = record.get("mcp_traces") or []
    return record
