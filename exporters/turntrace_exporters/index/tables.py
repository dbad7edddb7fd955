"""The index's tables, and how turns go into them. They hold ids, places and numbers, never content."""

import os
import sqlite3
from itertools import chain
from typing import Any

from turntrace_core import codec
from turntrace_exporters.reader.outline import UNKNOWN, Outline, model_name, seconds

VERSION = 3

IN_LIST = "IN (SELECT value FROM json_each(?))"
"""Takes one parameter, from `as_list`, however many values there are."""

_TABLES = (
    "CREATE TABLE build (id)",
    "CREATE TABLE files (id INTEGER PRIMARY KEY, name UNIQUE, stamp, size, offset, line, fingerprint)",
    "CREATE TABLE problems (file, line, message, refused)",
    # A turn that is in no file yet has a negative id. One with no time has the time 0.
    "CREATE TABLE turns (id INTEGER PRIMARY KEY, run_id, conversation, time, status, file, line, offset, size)",
    "CREATE TABLE names (id INTEGER PRIMARY KEY, kind, label)",
    # Kept in the order of their model or tool, so that sums and filters by those need no sorting.
    """CREATE TABLE steps (
        name, turn, position, time, micros, calls, failed, unpriced, input, output, cached, cost,
        PRIMARY KEY (name, turn, position)) WITHOUT ROWID""",
)
_INDEXES = (
    "CREATE INDEX IF NOT EXISTS turns_by_run_id ON turns (run_id)",
    "CREATE INDEX IF NOT EXISTS turns_by_time ON turns (time)",
)
"""Made after a new index's rows are in: one sort takes under half the time of inserting at random places."""

_NULL = float("nan")
"""SQLite stores it as NULL, and Python binds it several times faster than None."""
_NO_BILL: tuple[float, ...] = (0, _NULL, _NULL, _NULL, _NULL)
_ROWS_AT_ONCE = 100
_ANY_NAME = "name IN (SELECT id FROM names)"


def as_list(values: list[Any]) -> str:
    return codec.encode(values).decode()


def build(db: sqlite3.Connection) -> str | None:
    """Differs each time that the tables are made. None if they are missing, or another release's."""
    is_ours = db.execute("PRAGMA user_version").fetchone()[0] == VERSION
    return db.execute("SELECT id FROM build").fetchone()[0] if is_ours else None


def start_again(db: sqlite3.Connection) -> None:
    for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        db.execute(f'DROP TABLE "{table}"')
    for statement in _TABLES:
        db.execute(statement)
    db.execute("INSERT INTO build VALUES (?)", (os.urandom(8).hex(),))
    db.execute(f"PRAGMA user_version = {VERSION}")


def _insert(db: sqlite3.Connection, table: str, rows: list[tuple[Any, ...]]) -> None:
    """Many rows to a statement take less time than `executemany`."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        db.execute(f"INSERT INTO {table} VALUES {marks}", [*chain(*some)])


class Rows:
    """Gathers turns and their steps, and inserts them in batches. `finish` must follow."""

    def __init__(self, db: sqlite3.Connection) -> None:
        db.execute("DELETE FROM turns WHERE id < 0")
        db.execute(f"DELETE FROM steps WHERE {_ANY_NAME} AND turn < 0")
        self.db = db
        self.turns: list[tuple[Any, ...]] = []
        self.steps: list[tuple[Any, ...]] = []
        self._names = {(kind, label): name for name, kind, label in db.execute("SELECT * FROM names")}
        self._first_id = self._next_id = db.execute("SELECT coalesce(max(id), 0) + 1 FROM turns").fetchone()[
            0
        ]

    def _name(self, key: tuple[str, str]) -> int:
        self._names[key] = name = len(self._names) + 1
        self.db.execute("INSERT INTO names VALUES (?, ?, ?)", (name, *key))
        return name

    def add(self, run_id: str, outline: Outline, file: int, line: int, offset: int, size: int) -> None:
        turn, time, names, steps = self._next_id, outline.start_time or 0, self._names, self.steps
        self._next_id += 1
        conversation = str(outline.conversation_id)
        self.turns.append((turn, run_id, conversation, time, outline.status, file, line, offset, size))
        asked: list[str] = []
        for position, event in enumerate(outline.events):
            kind, calls = event.type, 1
            if kind == "llm_prompt" or kind == "embedding":
                key = "model", model_name(event.model, event.response_model)
                usage, cost = event.usage, event.cost_usd
                bill: tuple[float, ...] = (
                    1 if cost is None and outline.is_unpriced(event) else 0,
                    _NULL if usage is None or usage.input_tokens is None else usage.input_tokens,
                    _NULL if usage is None or usage.output_tokens is None else usage.output_tokens,
                    _NULL if usage is None else usage.cache_read_tokens or 0,
                    _NULL if cost is None else cost,
                )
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
        if asked:
            for position, tool in enumerate(asked, len(outline.events)):
                name = names.get(("tool", tool)) or self._name(("tool", tool))
                steps.append((name, turn, position, int(time), _NULL, 1, 0, *_NO_BILL))

    def insert(self) -> None:
        _insert(self.db, "turns", self.turns)
        _insert(self.db, "steps", self.steps)
        self.turns, self.steps = [], []

    def finish(self, unlogged: dict[str, tuple[Outline, bytes]]) -> None:
        self._next_id = -len(unlogged)
        for run_id, (outline, data) in unlogged.items():
            self.add(run_id, outline, 0, 0, 0, len(data))
        self.insert()
        for statement in _INDEXES:
            self.db.execute(statement)
        self._drop_copies()

    def _drop_copies(self) -> None:
        """Copies of a turn count once. The first stays, unless it was exported while still open."""
        fresh = f"SELECT run_id FROM turns WHERE id < 0 UNION ALL SELECT run_id FROM turns WHERE id >= {self._first_id}"
        among = f"WHERE run_id IN ({fresh})" if self._first_id > 1 else ""
        places = f"""SELECT id, row_number() OVER (PARTITION BY run_id ORDER BY status = 'open', id < 0, id) AS place
            FROM turns WHERE run_id IN (SELECT run_id FROM turns {among} GROUP BY 1 HAVING count(*) > 1)"""
        if copies := [turn for (turn,) in self.db.execute(f"SELECT id FROM ({places}) WHERE place > 1")]:
            self.db.execute(f"DELETE FROM turns WHERE id {IN_LIST}", [as_list(copies)])
            self.db.execute(f"DELETE FROM steps WHERE {_ANY_NAME} AND turn {IN_LIST}", [as_list(copies)])
