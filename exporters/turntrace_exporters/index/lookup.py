"""The questions that an `Index` answers."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Self

from msgspec import Struct

from turntrace_core import codec
from turntrace_exporters.index import conversations, sums
from turntrace_exporters.index.catching_up import Progress
from turntrace_exporters.index.conversations import Conversation
from turntrace_exporters.index.filters import EVERYTHING, Filter, condition, labels
from turntrace_exporters.index.runs import ROWS, Loader, Row, Run
from turntrace_exporters.index.store import Store
from turntrace_exporters.index.sums import Bucket, By, Table
from turntrace_exporters.reader.sources import Problem, folder_of
from turntrace_exporters.reader.summary import title


class Overview(Struct):
    turns: int
    start_time: float | None
    last_time: float | None
    models: list[str]
    tools: list[str]


class Mark(Struct, frozen=True):
    """The end of the log at one moment, for `Index.runs_since`."""

    build: str
    last_id: int
    time: float


class Index:
    def __init__(
        self, log: Path, progress: Progress = lambda done, total: None, follows: bool = True
    ) -> None:
        """Without `follows` it catches up only once, which spares a short job checking every file again."""
        self.log = log
        self._store = Store(log, progress, follows)
        self._loader = Loader(self._store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Delete the temporary index that a single file or a read-only folder gets."""
        self._store.close()

    @property
    def folder(self) -> Path:
        """Where `blobs/<sha256>` references start from."""
        return folder_of(self.log)

    def on_search(self, listener: Callable[[int], object]) -> None:
        """It is told how many turns a text search has looked at."""
        self._loader.on_search = listener

    def version(self) -> str:
        """Differs after any change to the log or to an open turn. It only lists files: poll it freely."""
        return self._store.version()

    def run(self, run_id: str) -> Run | None:
        """The turn with exactly this run id, open or not."""
        for is_retry in (False, True):
            rows = self._select("run_id = ?", [codec.clean(run_id)])
            if not rows and run_id in self._store.unlogged:  # Another reader, with older news, took its row.
                rows = [Row(-1, run_id, "", 0, None, 0, 0, 0)]
            found = next(self._loader.load(rows), None)
            if found or not rows or is_retry or run_id in self._loader.unreadable:
                break
            if rows[0].file is not None:
                self._store.discard()
        return found

    def run_ids(self, prefix: str, limit: int = 10) -> list[str]:
        """The run ids that start with `prefix`."""
        prefix = codec.clean(prefix)
        rows = self._select("run_id >= ? AND run_id < ? LIMIT ?", [prefix, f"{prefix}\U0010ffff", limit])
        return [row.run_id for row in rows]

    def runs(
        self, only: Filter = EVERYTHING, *, newest_first: bool = False, after: str | None = None
    ) -> Iterator[Run]:
        """The turns that match, in the order of their start, loaded one by one. `after` is a run's `cursor`."""
        return self._loader.load(self._rows(only, newest_first, after), only.text)

    def conversations(
        self, only: Filter = EVERYTHING, limit: int = 50, offset: int = 0
    ) -> list[Conversation]:
        """Those with a turn that matches, the one with the newest such turn first."""
        seen: dict[str, None] = {}
        if only.text:
            rows = (row for row in self._rows(only, True) if row.conversation not in seen)
            for run in islice(self._loader.load(rows, only.text), offset + limit):
                seen[run.row.conversation] = None

        def ask(db: sqlite3.Connection) -> list[tuple[Conversation, Row]]:
            ids = list(seen) if only.text else conversations.newest(db, only, offset + limit)
            return conversations.counted(db, ids[offset:])

        found = {first.id: (each, first) for each, first in self._store.query(ask)}
        for run in self._loader.load(first for _, first in found.values()):
            found[run.row.id][0].title = title(run.record)
        return [each for each, _ in found.values()]

    def overview(self, only: Filter = EVERYTHING) -> Overview:
        """How many turns match, text aside, and from when; and all the log's models and tools."""

        def ask(db: sqlite3.Connection) -> Overview:
            where, parameters = condition(db, only)
            turns = f"FROM turns WHERE {where}"
            count, first, last = (  # Asked one by one, each is read off an index.
                db.execute(f"SELECT {sql}", parameters).fetchone()[0]
                for sql in (
                    f"count(*) {turns}",
                    f"min(time) {turns} AND time > 0",
                    f"max(time) {turns} AND time > 0",
                )
            )
            models, tools = (sorted(labels(db, kind).values()) for kind in ("model", "tool"))
            return Overview(count, first, last, models, tools)

        return self._store.query(ask)

    def table(self, by: By, only: Filter = EVERYTHING, limit: int | None = None) -> Table:
        """The `limit` dearest, or the last local days. A filter on the model counts only that model's calls."""
        run_ids = self._searched(only)
        return self._store.query(lambda db: sums.table(db, by, only, run_ids, limit))

    def series(self, width_s: int, only: Filter = EVERYTHING, utc_offset_s: int = 0) -> list[Bucket]:
        """Sums by period and model, oldest first. With `utc_offset_s`, days start at that zone's midnight."""
        run_ids = self._searched(only)
        return self._store.query(lambda db: sums.series(db, width_s, utc_offset_s, only, run_ids))

    def mark(self) -> Mark:
        now, sql = time.time(), "SELECT id, max(coalesce((SELECT max(id) FROM turns), 0), 0) FROM build"
        build, last_id = self._store.query(lambda db: db.execute(sql).fetchone())
        return Mark(build, last_id, now)

    def runs_since(self, mark: Mark, only: Filter = EVERYTHING) -> tuple[Iterator[Run], Mark]:
        """The turns that were logged after `mark`, then all that are open now; and the next mark."""
        now = self.mark()
        # A rebuilt index numbers the turns anew, and then only their times tell.
        fresh = ("turns.id > ?", mark.last_id) if now.build == mark.build else ("time > ?", mark.time)
        where = f"(turns.id < 0 OR {fresh[0]} AND turns.id <= ?) ORDER BY turns.id < 0, time"
        return self._loader.load(self._select(where, [fresh[1], now.last_id], only), only.text), now

    def problems(self, limit: int = 100) -> tuple[list[Problem], int]:
        """The first of the lines that were left out, refused ones first; and how many there are."""
        sql = """SELECT name, problems.line, message, refused, count(*) OVER () FROM problems
            JOIN files ON files.id = file ORDER BY refused DESC, file, problems.line LIMIT ?"""
        rows = self._store.query(lambda db: db.execute(sql, [limit]).fetchall())
        found = [
            Problem(str(self._loader.path(name)), line, text, bool(refused))
            for name, line, text, refused, _ in rows
        ]
        others = [*self._loader.unreadable.values(), *self._store.journal_problems]
        return [*others, *found][:limit], len(others) + (rows[0][-1] if rows else 0)

    def _searched(self, only: Filter) -> list[str] | None:
        return [run.run_id for run in self.runs(only)] if only.text else None

    def _select(self, where: str, parameters: list[Any], only: Filter = EVERYTHING) -> list[Row]:
        def ask(db: sqlite3.Connection) -> list[Row]:
            filtered, given = condition(db, only)
            return list(
                map(Row._make, db.execute(f"{ROWS} WHERE {filtered} AND {where}", given + parameters))
            )

        return self._store.query(ask)

    def _rows(self, only: Filter, newest_first: bool, after: str | None = None) -> Iterator[Row]:
        """Fetched in growing batches, so that no lock is held while the caller works."""
        beyond, order = ("<", "DESC") if newest_first else (">", "ASC")
        where = f"(time, turns.id) {beyond} (?, ?) ORDER BY time {order}, turns.id {order} LIMIT ?"
        start, _, turn = (after or ("inf_0" if newest_first else "-1_0")).partition("_")
        place, size = (float(start), float(turn)), 64
        while True:
            rows = self._select(where, [*place, size], only)
            yield from rows
            if len(rows) < size:
                return
            place, size = (rows[-1].time, rows[-1].id), min(size * 4, 16384)
