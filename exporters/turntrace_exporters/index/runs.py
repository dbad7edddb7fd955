"""Reads the turns that rows of the index point to."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from turntrace_core.records import Json
from turntrace_exporters.index.store import Store
from turntrace_exporters.reader.outline import Outline, UnreadableError, check, whole
from turntrace_exporters.reader.search import Search
from turntrace_exporters.reader.sources import Problem, folder_of
from turntrace_exporters.reader.summary import Summary, summarise

ROWS = """SELECT turns.id, run_id, conversation, time, name, turns.line, turns.offset, turns.size
    FROM turns LEFT JOIN files ON files.id = file"""


class Row(NamedTuple):
    id: int
    run_id: str
    conversation: str
    time: float
    file: bytes | None
    line: int
    offset: int
    size: int


class Run(Struct):
    """A stored turn. `data` is its record's JSON."""

    run_id: str
    record: Json
    outline: Outline
    data: bytes
    row: Row

    @property
    def cursor(self) -> str:
        """Marks its place in a list, for `Index.runs`."""
        return f"{self.row.time!r}_{self.row.id}"

    def summary(self) -> Summary:
        return summarise(self.run_id, self.outline, self.record)


class Loader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.on_search: Callable[[int], object] = lambda looked_at: None
        self.unreadable: dict[str, Problem] = {}
        """By run id. Indexing does not look into the content, so these are found only here."""

    def path(self, name: bytes) -> Path:
        return folder_of(self._store.log) / Path(os.fsdecode(name)).name

    def _bytes(self, rows: Iterable[Row]) -> Iterator[tuple[Row, str, bytes]]:
        for name, group in groupby(rows, attrgetter("file")):
            if name is None:
                unlogged = self._store.unlogged
                yield from ((row, "", unlogged[row.run_id][1]) for row in group if row.run_id in unlogged)
                continue
            path = self.path(name)
            name = path.name
            with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                for row in group:
                    file.seek(row.offset)
                    yield row, name, file.read(row.size)

    def load(self, rows: Iterable[Row], text: str | None = None) -> Iterator[Run]:
        """With `text`, the turns that hold it. Skips a row whose file has changed under it."""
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
            except UnreadableError as error:
                path = folder_of(self._store.log) / file
                self.unreadable[run_id] = Problem(str(path), row.line, str(error), error.refused)
                continue
            if search is None or search.is_in(record):
                yield Run(run_id, record, outline, data, row)
