"""Tells what has changed in a log since it was indexed, and reads that."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from turntrace_exporters.index import tables
from turntrace_exporters.reader import scan
from turntrace_exporters.reader.outline import Outline
from turntrace_exporters.reader.sources import Position, Problem, is_being_written

Progress = Callable[[int, int], object]
"""Gets the bytes indexed so far, and the bytes to index."""

Stamps = dict[str, tuple[str, int]]
"""For each file's name: something that changes when it does, and its size."""

_BATCH = 2000
_SAMPLE = 4096


def _fingerprint(path: Path, end: int) -> int:
    """Tells a file that has grown from one that was written anew."""
    try:
        with path.open("rb") as file:
            head = file.read(min(end, _SAMPLE))
            file.seek(max(end - _SAMPLE, 0))
            return zlib.crc32(head + file.read(min(end, _SAMPLE)), os.fstat(file.fileno()).st_ino % 2**32)
    except OSError:
        return -1


def has_open_turns(db: sqlite3.Connection, unlogged: dict[str, tuple[Outline, bytes]]) -> bool:
    """Whether it has these and no others. Each reader writes those that it has seen."""
    waiting = dict(db.execute("SELECT run_id, size FROM turns WHERE id < 0"))
    return waiting == {run_id: len(data) for run_id, (_, data) in unlogged.items()}


def is_current(db: sqlite3.Connection, stamps: Stamps, unlogged: dict[str, tuple[Outline, bytes]]) -> bool:
    if tables.build(db) is None or not has_open_turns(db, unlogged):
        return False
    known = dict(db.execute("SELECT name, stamp FROM files"))
    return known == {os.fsencode(name): stamp for name, (stamp, _) in stamps.items()}


def _grown(
    db: sqlite3.Connection, folder: Path, stamps: Stamps
) -> dict[Path, tuple[int | None, Position]] | None:
    """The files with more to read, each with its id and where to go on. None if one has changed otherwise."""
    if tables.build(db) is None:
        return None
    known = {
        row[0]: row[1:]
        for row in db.execute("SELECT name, id, stamp, size, offset, line, fingerprint FROM files")
    }
    grown: dict[Path, tuple[int | None, Position]] = {}
    for name, (stamp, size) in stamps.items():
        if (row := known.pop(os.fsencode(name), None)) is None:
            grown[folder / name] = None, Position()
        elif row[1] != stamp:
            file, _, old_size, offset, line, fingerprint = row
            path = folder / name
            # In the middle of a write, a file has its new time and still its old size.
            has_grown = size > old_size or (size == old_size and is_being_written(path))
            if not has_grown or fingerprint != _fingerprint(path, old_size):
                return None
            grown[path] = file, Position(offset, line)
    return None if known else grown


def catch_up(
    db: sqlite3.Connection,
    folder: Path,
    stamps: Stamps,
    unlogged: dict[str, tuple[Outline, bytes]],
    progress: Progress,
) -> None:
    """Run it in a write transaction, with `stamps` taken inside that."""
    grown = _grown(db, folder, stamps)
    if grown is None:
        tables.start_again(db)
        grown = {folder / name: (None, Position()) for name in stamps}
    rows = tables.Rows(db)
    done, total = 0, sum(stamps[path.name][1] - at.offset for path, (_, at) in grown.items())
    for path, (file, at) in grown.items():
        done -= at.offset
        for offset in _read_file(rows, path, file, at, stamps[path.name]):
            progress(done + offset, total)
        done += stamps[path.name][1]
    rows.finish(unlogged)


def _read_file(
    rows: tables.Rows, path: Path, known: int | None, at: Position, stamp: tuple[str, int]
) -> Iterator[int]:
    """Gives the offset that it has reached, now and then."""
    db, name = rows.db, os.fsencode(path.name)
    file = known or db.execute("INSERT INTO files (name) VALUES (?)", (name,)).lastrowid or 0
    # A last line with no end is read again, and what was wrong with it may now be right.
    db.execute("DELETE FROM problems WHERE file = ? AND (line >= ? OR line = 0)", (file, at.line))

    def report(problem: Problem) -> None:
        db.execute(
            "INSERT INTO problems VALUES (?, ?, ?, ?)", (file, problem.line, problem.message, problem.refused)
        )

    for (offset, line, data), run_id, outline, _ in scan.outlines(path, at, report):
        rows.add(run_id, outline, file, line, offset, len(data))
        if len(rows.turns) >= _BATCH or len(rows.steps) >= 10 * _BATCH:
            rows.insert()
            yield offset
    db.execute(
        "UPDATE files SET stamp = ?, size = ?, offset = ?, line = ?, fingerprint = ? WHERE id = ?",
        (*stamp, at.offset, at.line, _fingerprint(path, stamp[1]), file),
    )
