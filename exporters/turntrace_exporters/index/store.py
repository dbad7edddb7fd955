"""Keeps the index's database in step with the log: it is made, caught up or rebuilt before each query."""

import hashlib
import os
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from turntrace_exporters import files, journal
from turntrace_exporters.index import catching_up, tables
from turntrace_exporters.index.catching_up import Progress, Stamps
from turntrace_exporters.reader import scan
from turntrace_exporters.reader.outline import Outline
from turntrace_exporters.reader.sources import Problem, file_names, folder_of

T = TypeVar("T")

NAME = ".index.sqlite"
MAX_WAIT_S = 30
"""A reader that holds the index for longer may be suspended, so we then build one of our own."""

_making = threading.Lock()


def _stamps(folder: Path, names: Iterable[str]) -> Stamps:
    found, start = {}, f"{folder}{os.sep}"
    for name in names:
        try:
            stat = os.stat(start + name)  # noqa: PTH116 - Each run adds a file, and each query checks them all.
        except OSError:
            continue
        # Unlike the time of the last write, that of the last change cannot be set back.
        found[name] = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}", stat.st_size
    return found


class Store:
    """Each query has its own short connection, so any thread may ask, and the file may vanish in between."""

    def __init__(self, log: Path, progress: Progress, follows: bool) -> None:
        self.log, self._progress, self._follows = log, progress, follows
        self._build: str | None = None
        self.unlogged: dict[str, tuple[Outline, bytes]] = {}
        self.journal_problems: list[Problem] = []
        self._journals: object = None
        self._lock = threading.Lock()
        self._private: tempfile.TemporaryDirectory[str] | None = None
        self._shared = True

    def close(self) -> None:
        if self._private is not None:
            self._private.cleanup()
            self._private = None

    def _journal_state(self) -> object:
        """A process that dies changes no file, so this also recovers."""
        if not self.log.is_dir():
            return None
        journals = self.log / files.JOURNALS
        unwritten = journal.recover(self.log)
        return len(unwritten), _stamps(journals, sorted(path.name for path in journals.glob("*.journal")))

    def _file_state(self) -> Stamps:
        return _stamps(folder_of(self.log), file_names(self.log))

    def version(self) -> str:
        state = self._journal_state(), self._file_state()
        return hashlib.blake2b(ascii(state).encode(), digest_size=8).hexdigest()

    def discard(self) -> None:
        with suppress(OSError):
            self._path().unlink()

    def _path(self) -> Path:
        # A folder of other JSON files, such as a project's, is left as it is.
        is_log = self.log.is_dir() and ((self.log / files.JOURNALS).is_dir() or any(self.log.glob("*.jsonl")))
        if self._shared and is_log:
            return self.log / NAME
        self._private = self._private or tempfile.TemporaryDirectory(prefix="turntrace-")
        return Path(self._private.name, NAME)

    def query(self, ask: Callable[[sqlite3.Connection], T]) -> T:
        """Give `ask` a database that is up to date. Keep it short: other readers cannot catch up meanwhile."""
        failures, patience = 0, time.monotonic() + MAX_WAIT_S
        while True:
            try:
                with closing(self._connect()) as db:
                    self._catch_up(db)
                    return ask(db)
            except (sqlite3.DatabaseError, OSError) as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                    # Another reader is indexing. Waiting here, not in SQLite, lets Ctrl-C through.
                    self._shared = self._shared and time.monotonic() < patience
                    continue
                failures += 1
                if failures > 2:
                    raise
                # It is damaged. If a new one fails too, the folder is read-only or full.
                self._shared = self._shared and failures == 1
                self.discard()

    def _connect(self) -> sqlite3.Connection:
        path = self._path()
        if path.is_symlink():
            raise OSError(f"{path} is a link")
        # Closing a file drops all of this process's locks on it, so none may be taken while it is made.
        with _making, suppress(FileExistsError):
            files.open_private(path, "x").close()
        db = sqlite3.connect(path, timeout=0.5, isolation_level=None)
        try:
            db.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -32000")
        except sqlite3.DatabaseError:
            db.close()
            raise
        return db

    def _catch_up(self, db: sqlite3.Connection) -> None:
        """Leaves a read transaction open, so that the query sees one state."""
        if self._build is not None and not self._follows:
            db.execute("BEGIN")
            if tables.build(db) == self._build and catching_up.has_open_turns(db, self.unlogged):
                return
            db.execute("ROLLBACK")
        with self._lock:
            # Journals come first: a turn that closes meanwhile is then found in the log.
            if (state := self._journal_state()) != self._journals:
                self.journal_problems = []
                self.unlogged = scan.unlogged(self.log, self.journal_problems.append)
                self._journals = state
            db.execute("BEGIN")
            if not catching_up.is_current(db, self._file_state(), self.unlogged):
                db.execute("ROLLBACK")
                db.execute("BEGIN IMMEDIATE")
                catching_up.catch_up(
                    db, folder_of(self.log), self._file_state(), self.unlogged, self._progress
                )
                _commit(db)
                db.execute("BEGIN")
            self._build = tables.build(db)


def _commit(db: sqlite3.Connection) -> None:
    """Waits for other readers' queries to end, and keeps the work done."""
    while db.in_transaction:
        try:
            db.execute("COMMIT")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not db.in_transaction:
                raise
