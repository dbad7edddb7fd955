"""Finds a log's files, and cuts each into its JSON values: lines, or the items of a `.json` array."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from turntrace_core.settings import DEFAULT_DIR
from turntrace_exporters import files

MAX_LINE_BYTES = 256 * 2**20
MAX_DEPTH = 200
OWN_PREFIX = "turns-"
SUFFIXES = (".jsonl", ".json", ".ndjson")

TOO_LONG = f"it is over the limit of {MAX_LINE_BYTES // 2**20} MiB for one record"
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"

_BLOCK = 2**20
_SPANS_LINES = re.compile(rb"\s*(?:\[\s*[{\]]|\{[ \t\r]*\n)")
_BETWEEN_ITEMS = re.compile(r"(?:[ \t\r\n,\]]+|\[(?=\s*[{\]]))*")
OWN_NAME = re.compile(rf"{OWN_PREFIX}\d+-\d+-(.+)\.jsonl")
_next_value = json.JSONDecoder(parse_int=str).raw_decode


class Problem(Struct, frozen=True):
    """A line that was left out, or with line 0 a file. `refused`: it is past a limit, or of a newer format."""

    file: str
    line: int
    message: str
    refused: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class Position(Struct):
    """How far a file has been read for good: a byte offset, and the number of the line there."""

    offset: int = 0
    line: int = 1


Value = tuple[int, int, bytes]
"""An offset, a line number, and the bytes that start there."""


def default_log() -> Path:
    return Path(os.environ.get("TURNTRACE_DIR", "").strip() or DEFAULT_DIR).expanduser()


def folder_of(log: Path) -> Path:
    """The folder of a log's files, which its `blobs/<sha256>` references start from too."""
    return log.parent if log.is_file() else log


def _is_log_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def file_names(log: Path) -> list[str]:
    """A folder's own files come first, oldest first: they win over copies of the same turns."""
    if not log.is_dir():
        return [log.name] if log.is_file() else []
    with os.scandir(log) as entries:
        names = [entry.name for entry in entries if _is_log_name(entry.name) and entry.is_file()]
    return sorted(names, key=lambda name: (not name.startswith(OWN_PREFIX), name))


def log_files(log: Path) -> list[Path]:
    folder = folder_of(log)
    return [folder / name for name in file_names(log)]


def would_be_read(file: Path, log: Path) -> bool:
    """Whether the readers of the folder `log` would take this file as a part of it."""
    return _is_log_name(file.name) and file.resolve().parent == log.resolve()


def values(path: Path, at: Position) -> Iterator[Value | Problem]:
    """The values from `at` on. `at` follows along, except through an array, which cannot be appended to."""
    try:
        with path.open("rb", buffering=_BLOCK) as file:
            if not at.offset:
                head = file.read(4096)
                if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    yield Problem(str(path), 0, "it is UTF-16 text; save it as UTF-8")
                    return
                start = file.seek(3 if head.startswith(codecs.BOM_UTF8) else 0)
                if _SPANS_LINES.match(head, start):
                    yield from _items(file, path, start)
                    return
                at.offset = start
            else:
                file.seek(at.offset)
            yield from _lines(file, path, at)
    except OSError as error:
        yield Problem(str(path), 0, error.strerror or str(error))


def _lines(file: BinaryIO, path: Path, at: Position) -> Iterator[Value | Problem]:
    while data := file.readline(_BLOCK):
        size = len(data)
        if data[-1] != 10:
            data, size = _rest_of_line(file, data)
            if not data.endswith(b"\n") and size <= MAX_LINE_BYTES:
                # `at` stays behind a last line with no end, since more of it may come.
                if not data.isspace() and not is_being_written(path):
                    yield at.offset, at.line, data
                return
        if size > MAX_LINE_BYTES:
            yield Problem(str(path), at.line, TOO_LONG, refused=True)
        elif not data.isspace():
            yield at.offset, at.line, data
        at.offset += size
        at.line += 1


def _rest_of_line(file: BinaryIO, start: bytes) -> tuple[bytes, int]:
    """A long line and its size. One past the limit is skipped, not kept."""
    blocks, size, block = [start], len(start), start
    while not block.endswith(b"\n") and (block := file.readline(_BLOCK)):
        size += len(block)
        blocks.append(block)
        if size > MAX_LINE_BYTES:
            blocks.clear()
    return b"".join(blocks), size


def is_being_written(path: Path) -> bool:
    name = OWN_NAME.fullmatch(path.name)
    return name is not None and (path.parent / files.JOURNALS / f"{name[1]}.lock").exists()


def _items(file: BinaryIO, path: Path, base: int) -> Iterator[Value | Problem]:
    """Objects that may span lines. The text is taken as Latin-1, so that its positions are byte offsets."""
    text, start, line, indent = "", 0, 1, ""
    resume: re.Pattern[str] | None = None

    def read_more() -> bool:
        nonlocal text, start, base
        more = file.read(max(_BLOCK, min(len(text) - start, MAX_LINE_BYTES + 1 - len(text) + start)))
        text, base, start = text[start:] + more.decode("latin-1"), base + start, 0
        return bool(more)

    def skip_to(end: int) -> None:
        nonlocal start, line
        start, line = end, line + text.count("\n", start, end)

    while len(text) - start > 4096 or read_more() or start < len(text):
        if resume is not None:  # After a broken item, the next is the one that is indented as it was.
            found = resume.search(text, start)
            skip_to(found.start() if found else max(len(text) - 256, start + 1))
            resume = None if found else resume
        elif (gap := _BETWEEN_ITEMS.match(text, start)) and gap[0]:
            indent = gap[0].rpartition("\n")[2] if "\n" in gap[0] else ""
            skip_to(gap.end())
        else:
            try:
                end = _next_value(text, start)[1]
            except RecursionError:
                yield Problem(str(path), line, TOO_DEEP, refused=True)
            except json.JSONDecodeError as error:
                where = line + text.count("\n", start, error.pos)
                if text.find("\n", error.pos) >= 0:  # No token spans lines, so more text cannot mend it.
                    yield Problem(str(path), where, f"not valid JSON ({error.msg})")
                elif len(text) - start > MAX_LINE_BYTES:
                    yield Problem(str(path), line, TOO_LONG, refused=True)
                elif read_more():
                    continue
                else:
                    yield Problem(str(path), where, f"not valid JSON ({error.msg})")
            else:
                yield base + start, line, text[start:end].encode("latin-1")
                skip_to(end)
                continue
            resume = re.compile(rf"\n{re.escape(indent)}\{{")
