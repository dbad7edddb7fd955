"""Writes records out again: as JSON, to a file that appears whole or not at all."""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file is private, as the log is; one that exists keeps its permissions. Its folders are made."""
    if path.exists() and not path.is_file():  # A pipe or a device; for a folder this raises.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".draft", ".turntrace-", path.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        with suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(file: BinaryIO, values: Iterable[bytes], array: bool = False) -> int:
    """One value a line, in an array or not. Gives their number."""
    count = 0
    for count, value in enumerate(values, 1):
        if array:
            file.write(b"[\n" if count == 1 else b",\n")
        file.write(value.rstrip())
        if not array:
            file.write(b"\n")
    if array:
        file.write(b"\n]\n" if count else b"[]\n")
    return count
