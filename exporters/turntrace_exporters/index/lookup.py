"""The questions that an `Index` answers."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import Struct

from turntrace_core import codec
from turntrace_core.records import Json
from turntrace_exporters.index import sums
from turntrace_exporters.index.filters import EVERYTHING, Filter, condition, labels
from turntrace_exporters.index.store import Store
from turntrace_exporters.index.sums import Bucket, By, Table, Totals
from turntrace_exporters.index.tables import Progress
from turntrace_exporters.reader import blobs
from turntrace_exporters.reader.outline import Outline, UnreadableError, check, whole
from turntrace_exporters.reader.search import Search
from turntrace_exporters.reader.sources import Problem, folder_of
from turntrace_exporters.reader.summary import Summary, summarise

_ROWS = """SELECT turns.id, run_id, conversation, time, name, turns.line, turns.offset, turns.size
    FROM turns LEFT JOIN files ON files.id = file"""


class _Row(NamedTuple):
    id: int
    run_id: str
    conversation: str
    time: float
    file: bytes | None
    line: int
    offset: int
    size: int


class Run(Struct):
    """A stored turn. `cursor` marks its place in a list, for `Index.page`."""

    run_id: str
    record: Json
    outline: Outline
    cursor: str
    data: bytes = b""
    """The record's JSON."""

    @property
    def has_blobs(self) -> bool:
        return blobs.refers_to_blobs(self.data)

    def summary(self) -> Summary:
        return summarise(self.run_id, self.outline, self.record)


class Page(Struct):
    """`next` is the `before` for the page after this one, and None at the end."""

    turns: list[Summary]
    next: str | None


class Conversation(Struct):
    """The counts cover all of its turns, whatever the filter. `title` is the start of its first turn."""

    conversation_id: str
    title: str
    turns: int
    failed_turns: int
    open_turns: int
    start_time: float | None
    last_time: float | None
    totals: Totals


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
    def __init__(self, log: Path, progress: Progress = lambda done, total: None) -> None:
        self.log = log
        self.on_search: Callable[[int], object] = lambda looked_at: None
        """Told how many turns a text search has looked at."""
        self._store = Store(log, progress)
        self._unreadable: dict[str, Problem] = {}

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

    def version(self) -> str:
        """Differs after any change to the log or to an open turn. It only lists files: poll it freely."""
        return self._store.version()

    def run(self, run_id: str) -> Run | None:
        """The turn with exactly this run id, open or not."""
        for is_retry in (False, True):
            rows = self._select("run_id = ?", [codec.clean(run_id)])
            if not rows and run_id in self._store.unlogged:  # Another reader, with older news, took its row.
                rows = [_Row(-1, run_id, "", 0, None, 0, 0, 0)]
            if (found := next(self._load(rows), None)) or not rows or is_retry or run_id in self._unreadable:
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
        self, only: Filter = EVERYTHING, *, newest_first: bool = False, before: str | None = None
    ) -> Iterator[Run]:
        """The turns that match, in the order of their start. They are loaded one by one."""
        return self._load(self._rows(only, newest_first, before), only.text)

    def page(self, only: Filter = EVERYTHING, limit: int = 50, before: str | None = None) -> Page:
        """Summaries, newest first. Raises `ValueError` if `before` is no page's `next`."""
        runs = islice(self.runs(only, newest_first=True, before=before), limit + 1)
        found = [(run.summary(), run.cursor) for run in runs]
        return Page(
            [summary for summary, _ in found[:limit]], found[-2][1] if len(found) > limit > 0 else None
        )

    def conversations(
        self, only: Filter = EVERYTHING, limit: int = 50, offset: int = 0
    ) -> list[Conversation]:
        """Those with a turn that matches, the one with the newest such turn first."""
        seen: dict[str, None] = {}
        rows = (row for row in self._rows(only, True) if row.conversation not in seen)
        ids = (
            (str(run.outline.conversation_id) for run in self._load(rows, only.text))
            if only.text
            else (row.conversation for row in rows)
        )
        for conversation in islice(ids, offset + limit):
            seen[conversation] = None
        wanted = list(seen)[offset:]

        def ask(db: sqlite3.Connection) -> list[tuple[_Row, Conversation]]:
            turns = db.execute(
                "SELECT conversation, time, id, run_id, status FROM turns"
                " WHERE conversation IN (SELECT value FROM json_each(?)) ORDER BY 1, 2, 3",
                [codec.encode(wanted).decode()],
            ).fetchall()
            summed = sums.table(db, "conversation", EVERYTHING, [turn[3] for turn in turns]).rows
            totals = {each.key: each for each in summed}
            found = []
            for key, group in groupby(turns, lambda turn: turn[0]):
                _, times, ids, _, statuses = zip(*group, strict=True)
                counts = len(ids), statuses.count("error"), statuses.count("open")
                first = _Row(*db.execute(f"{_ROWS} WHERE turns.id = ?", ids[:1]).fetchone())
                own = totals.get(key, Totals(key))
                found.append(
                    (first, Conversation(key, "", *counts, times[0] or None, times[-1] or None, own))
                )
            return found

        found = self._store.query(ask)
        for first, conversation_found in found:
            for summary in map(Run.summary, self._load([first])):
                conversation_found.title = summary.user_input or summary.name or summary.response
        order = {key: at for at, key in enumerate(wanted)}
        return sorted((each for _, each in found), key=lambda each: order[each.conversation_id])

    def overview(self, only: Filter = EVERYTHING) -> Overview:
        """How many turns match, text aside, and from when; and all the log's models and tools."""

        def ask(db: sqlite3.Connection) -> Overview:
            where, parameters = condition(db, only)
            sql = f"SELECT count(*), min(nullif(time, 0)), nullif(max(time), 0) FROM turns WHERE {where}"
            count, first, last = db.execute(sql, parameters).fetchone()
            models, tools = (sorted(labels(db, kind).values()) for kind in ("model", "tool"))
            return Overview(count, first, last, models, tools)

        return self._store.query(ask)

    def totals(self, by: By, only: Filter = EVERYTHING) -> list[Totals]:
        """Dearest first; local days in order. A filter on the model counts only that model's calls."""
        return self.table(by, only).rows

    def table(self, by: By, only: Filter = EVERYTHING, limit: int | None = None) -> Table:
        """The first `limit` of `totals`, or the last days, and the sum of all."""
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
        return self._load(self._select(where, [fresh[1], now.last_id], only), only.text), now

    def problems(self, limit: int = 100) -> tuple[list[Problem], int]:
        """The first of the lines that were left out, refused ones first; and how many there are."""
        sql = """SELECT name, problems.line, message, refused, count(*) OVER () FROM problems
            JOIN files ON files.id = file ORDER BY refused DESC, file, problems.line LIMIT ?"""
        rows = self._store.query(lambda db: db.execute(sql, [limit]).fetchall())
        found = [
            Problem(str(self._path(name)), line, text, bool(refused)) for name, line, text, refused, _ in rows
        ]
        others = [*self._unreadable.values(), *self._store.journal_problems]
        return [*others, *found][:limit], len(others) + (rows[0][-1] if rows else 0)

    def _searched(self, only: Filter) -> list[str] | None:
        return [run.run_id for run in self.runs(only)] if only.text else None

    def _select(self, where: str, parameters: list[Any], only: Filter = EVERYTHING) -> list[_Row]:
        def ask(db: sqlite3.Connection) -> list[_Row]:
            filtered, given = condition(db, only)
            return list(
                map(_Row._make, db.execute(f"{_ROWS} WHERE {filtered} AND {where}", given + parameters))
            )

        return self._store.query(ask)

    def _rows(self, only: Filter, newest_first: bool, before: str | None = None) -> Iterator[_Row]:
        """Fetched in growing batches, so that no lock is held while the caller works."""
        beyond, order = ("<", "DESC") if newest_first else (">", "ASC")
        where = f"(time, turns.id) {beyond} (?, ?) ORDER BY time {order}, turns.id {order} LIMIT ?"
        start, _, turn = (before or ("inf_0" if newest_first else "-1_0")).partition("_")
        place, size = (float(start), float(turn)), 64
        while True:
            rows = self._select(where, [*place, size], only)
            yield from rows
            if len(rows) < size:
                return
            place, size = (rows[-1].time, rows[-1].id), min(size * 4, 16384)

    def _path(self, name: bytes) -> Path:
        return self.folder / Path(os.fsdecode(name)).name

    def _bytes(self, rows: Iterator[_Row] | list[_Row]) -> Iterator[tuple[_Row, str, bytes]]:
        for name, group in groupby(rows, lambda row: row.file):
            if name is None:
                unlogged = self._store.unlogged
                yield from ((row, "", unlogged[row.run_id][1]) for row in group if row.run_id in unlogged)
                continue
            path = self._path(name)
            with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                for row in group:
                    file.seek(row.offset)
                    yield row, path.name, file.read(row.size)

    def _load(self, rows: Iterator[_Row] | list[_Row], text: str | None = None) -> Iterator[Run]:
        """Skips a row whose file has changed under it."""
        search = Search(text) if text else None
        for number, (row, file, data) in enumerate(self._bytes(rows)):
            if search is not None:
                self.on_search(number)
                if not search.may_be_in(data):
                    continue
            try:
                run_id, outline, data = check(data, file, row.offset)
            except UnreadableError:
                continue
            if run_id != row.run_id:
                continue
            try:
                record = whole(data)
            except UnreadableError as error:  # Indexing does not look into the content.
                self._unreadable[run_id] = Problem(
                    str(self.folder / file), row.line, str(error), error.refused
                )
                continue
            if not search or search.is_in(record):
                yield Run(run_id, record, outline, f"{row.time!r}_{row.id}", data)
