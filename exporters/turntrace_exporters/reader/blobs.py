"""Finds the stored blobs that a record refers to, and puts them inline again."""

import base64
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from turntrace_core import codec
from turntrace_core.sinks import BLOB_FOLDER

_REFERENCE = re.compile(rf"{BLOB_FOLDER}/[0-9a-f]{{64}}")
_QUOTED = re.compile(f'"({_REFERENCE.pattern})"'.encode())


def blob_path(folder: Path, reference: Any) -> Path | None:
    """The file for a `blobs/<sha256>` reference. None for any other value, a missing file, or a link."""
    if isinstance(reference, str) and _REFERENCE.fullmatch(reference):
        path = folder.resolve() / reference
        if path.resolve() == path and path.is_file():
            return path
    return None


def _encoded(folder: Path, reference: Any) -> str | None:
    with suppress(OSError):
        if path := blob_path(folder, reference):
            return base64.b64encode(path.read_bytes()).decode()
    return None


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def with_blobs(value: Any, folder: Path) -> Any:
    """A copy of a record, or of a part of one, with its blobs inline again. Missing ones stay references.

    A message part becomes a `blob` part, a `data` or `blob` key gets base64, and any other string a data URL.
    """
    if isinstance(value, list):
        return [with_blobs(item, folder) for item in value]
    if not isinstance(value, dict):
        data = _encoded(folder, value)
        return value if data is None else f"data:application/octet-stream;base64,{data}"
    if value.get("type") == "uri" and (data := _encoded(folder, value.get("uri"))):
        return {**{key: item for key, item in value.items() if key != "uri"}, "type": "blob", "content": data}
    return {
        key: (key in ("data", "blob") and _encoded(folder, item)) or with_blobs(item, folder)
        for key, item in value.items()
    }


def referred_to(data: bytes) -> set[str]:
    """The references in a record's JSON."""
    return {each.decode() for each in _QUOTED.findall(data)}


def standing_alone(data: bytes, folders: list[Path]) -> bytes:
    """JSON that needs no `blobs/` beside it."""
    for folder in folders:
        if _QUOTED.search(data):
            data = codec.encode(with_blobs(codec.decode(data), folder))
    return data
