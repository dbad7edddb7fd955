"""The index's tables, and how they catch up with the log. They hold ids, places and numbers, never content."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from turntrace_exporters.reader import scan
from turntrace_exporters.reader.outline import UNKNOWN, Event, Outline, Tokens, model_name, seconds
from turntrace_exporters.reader.sources import Position, Problem, is_being_written

VERSION = 2

SCHEMA = (
    "CREATE TABLE build (id)",
    "CREATE TABLE files (id INTEGER PRIMARY KEY, name UNIQUE, stamp, size, offset, line, fingerprint)",
    "CREATE TABLE problems (file, line, message, refused)",
    # A turn that is in no file yet has a negative id. One with no time has the time 0.
    """CREATE TABLE turns (
        id INTEGER PRIMARY KEY, run_id UNIQUE, conversation, time, status, file, line, offset, size)""",
    "CREATE INDEX turns_by_time ON turns (time)",
    "CREATE TABLE names (id INTEGER PRIMARY KEY, kind, label)",
    # Kept in the order of their model or tool, so that sums and filters by those need no sorting.
    """CREATE TABLE steps (
        name, turn, position, time, micros, calls, failed, unpriced, input, output, cached, cost,
        PRIMARY KEY (name, turn, position)) WITHOUT ROWID""",
)

Progress = Callable[[int, int], object]
"""Gets the bytes indexed so far, and the bytes to index."""

Stamps = dict[str, tuple[str, int]]
"""For each file's name: something that changes when it does, and its size."""

_NULL = float("nan")
"""SQLite stores it as NULL, and Python binds it several times faster than None."""
_NO_BILL = (0, _NULL, _NULL, _NULL, _NULL)
_NO_TOKENS = Tokens()
_BATCH = 2000
_ROWS_AT_ONCE = 100
_SAMPLE = 4096
_ANY_NAME = "name IN (SELECT id FROM names)"


def _fingerprint(path: Path, end: int) -> int:
    """Tells a file that has grown from one that was written anew."""
    try:
        with path.open("rb") as file:
            head = file.read(min(end, _SAMPLE))
            file.seek(max(end - _SAMPLE, 0))
            return zlib.crc32(head + file.read(min(end, _SAMPLE)), os.fstat(file.fileno()).st_ino % 2**32)
    except OSError:
        return -1


def _bill(outline: Outline, call: Event) -> tuple[float, ...]:
    usage, cost = call.usage or _NO_TOKENS, call.cost_usd
    return (
        1 if cost is None and outline.is_unpriced(call) else 0,
        _NULL if usage.input_tokens is None else usage.input_tokens,
        _NULL if usage.output_tokens is None else usage.output_tokens,
        _NULL if usage is _NO_TOKENS else usage.cache_read_tokens or 0,
        _NULL if cost is None else cost,
    )


def _insert(db: sqlite3.Connection, table: str, rows: list[tuple[Any, ...]]) -> int:
    """Gives how many rows were new. Many rows to a statement take less time than `executemany`."""
    added = 0
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        added += db.execute(f"INSERT OR IGNORE INTO {table} VALUES {marks}", [*chain(*some)]).rowcount
    return added


class _Rows:
    """Gathers turns and their steps, and inserts them in batches."""

    def __init__(self, db: sqlite3.Connection, first_id: int) -> None:
        self.db, self.next_id = db, first_id
        self.turns: list[tuple[Any, ...]] = []
        self.steps: list[tuple[Any, ...]] = []
        self.names = {(kind, label): name for name, kind, label in db.execute("SELECT * FROM names")}

    def _name(self, key: tuple[str, str]) -> int:
        self.names[key] = name = len(self.names) + 1
        self.db.execute("INSERT INTO names VALUES (?, ?, ?)", (name, *key))
        return name

    def add(self, run_id: str, outline: Outline, place: tuple[int, int, int, int]) -> None:
        """`place` is the record's file, line, offset and size."""
        turn, time, names, steps = self.next_id, outline.start_time or 0, self.names, self.steps
        self.next_id += 1
        self.turns.append((turn, run_id, str(outline.conversation_id), time, outline.status, *place))
        asked: list[str] = []
        for position, event in enumerate(outline.events):
            kind, calls = event.type, 1
            if kind == "llm_prompt" or kind == "embedding":
                key, bill = ("model", model_name(event.model, event.response_model)), _bill(outline, event)
            elif kind == "tool_result":
                key, bill = ("tool", event.tool_name or UNKNOWN), _NO_BILL
                if key[1] in asked:
                    asked.remove(key[1])
                else:
                    calls = 0  # Its call is in an earlier record, and was counted there.
            else:
                if kind == "tool_call":
                    asked.append(event.tool_name or UNKNOWN)
                continue
            name, when = names.get(key) or self._name(key), int(seconds(event.timestamp) or time)
            micros = _NULL if event.duration_s is None else int(event.duration_s * 1e6 + 0.5)
            steps.append((name, turn, position, when, micros, calls, 1 if event.error else 0, *bill))
        for position, tool in enumerate(asked, len(outline.events)):
            name = names.get(("tool", tool)) or self._name(("tool", tool))
            steps.append((name, turn, position, int(time), _NULL, 1, 0, *_NO_BILL))

    def insert(self) -> None:
        db, turns, steps = self.db, self.turns, self.steps
        self.turns, self.steps = [], []
        if _insert(db, "turns", turns) < len(turns):
            # Copies of a turn count once. The first stays, unless it was exported while still open.
            superseded = "DELETE FROM turns WHERE run_id = ? AND status = 'open' RETURNING id"
            for turn in turns:
                if turn[4] != "open" and (gone := db.execute(superseded, (turn[1],)).fetchall()):
                    db.execute(f"DELETE FROM steps WHERE {_ANY_NAME} AND turn = ?", gone[0])
                    _insert(db, "turns", [turn])
            span = (turns[0][0], turns[-1][0])
            kept = {turn for (turn,) in db.execute("SELECT id FROM turns WHERE id BETWEEN ? AND ?", span)}
            steps = [step for step in steps if step[1] in kept]
        _insert(db, "steps", steps)


def is_current(db: sqlite3.Connection, stamps: Stamps, unlogged: dict[str, tuple[Outline, bytes]]) -> bool:
    if db.execute("PRAGMA user_version").fetchone()[0] != VERSION:
        return False
    known = dict(db.execute("SELECT name, stamp FROM files"))
    waiting = dict(db.execute("SELECT run_id, size FROM turns WHERE id < 0"))
    return known == {os.fsencode(name): stamp for name, (stamp, _) in stamps.items()} and waiting == {
        run_id: len(data) for run_id, (_, data) in unlogged.items()
    }


def _start_again(db: sqlite3.Connection) -> None:
    for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        db.execute(f'DROP TABLE "{table}"')
    for statement in SCHEMA:
        db.execute(statement)
    db.execute("INSERT INTO build VALUES (?)", (os.urandom(8).hex(),))
    db.execute(f"PRAGMA user_version = {VERSION}")


def _grown(
    db: sqlite3.Connection, folder: Path, stamps: Stamps
) -> dict[Path, tuple[int | None, Position]] | None:
    """The files with more to read, each with its id and where to go on. None if one has changed otherwise."""
    if db.execute("PRAGMA user_version").fetchone()[0] != VERSION:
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
        _start_again(db)
        grown = {folder / name: (None, Position()) for name in stamps}
    db.execute("DELETE FROM turns WHERE id < 0")
    db.execute(f"DELETE FROM steps WHERE {_ANY_NAME} AND turn < 0")
    rows = _Rows(db, db.execute("SELECT coalesce(max(id), 0) + 1 FROM turns").fetchone()[0])
    done, total = 0, sum(stamps[path.name][1] - at.offset for path, (_, at) in grown.items())
    for path, (file, at) in grown.items():
        done -= at.offset
        for offset in _read_file(rows, path, file, at, stamps[path.name]):
            progress(done + offset, total)
        done += stamps[path.name][1]
    rows.insert()
    rows.next_id = -len(unlogged)
    for run_id, (outline, data) in unlogged.items():
        rows.add(run_id, outline, (0, 0, 0, len(data)))
    rows.insert()


def _read_file(
    rows: _Rows, path: Path, known: int | None, at: Position, stamp: tuple[str, int]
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
        rows.add(run_id, outline, (file, line, offset, len(data)))
        if len(rows.turns) >= _BATCH or len(rows.steps) >= 10 * _BATCH:
            rows.insert()
            yield offset
    db.execute(
        "UPDATE files SET stamp = ?, size = ?, offset = ?, line = ?, fingerprint = ? WHERE id = ?",
        (*stamp, at.offset, at.line, _fingerprint(path, stamp[1]), file),
    )
