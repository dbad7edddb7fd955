"""Writes one process's log files, journal and blobs in a folder. It runs under `process.lock`."""

import os
from collections import deque
from contextlib import suppress
from io import FileIO
from pathlib import Path
from time import monotonic, time

from turntrace_core import turns
from turntrace_core.guard import warn_once
from turntrace_core.sinks import BLOB_FOLDER
from turntrace_exporters import files, journal

MAX_FILE_BYTES = 128 * 2**20
MAX_BACKLOG_BYTES = 64 * 2**20
MIN_JOURNAL_BYTES = 8 * 2**20
"""Below this size a journal is not worth writing anew without its closed turns."""

_DAY_S = 86400
_RETRIED_BYTES_PER_S = 10e6
"""Keeps a full disk from costing a try at the whole journal on every step."""

written: list[Path] = []
"""The log files of this process."""


class Writer:
    """It touches the disk at the first record. While it cannot write, records wait in `backlog`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.backlog: deque[tuple[str, bytes | None]] = deque()
        self._backlog_bytes = 0
        self._name = ""
        self._lock: FileIO | None = None
        self._log: FileIO | None = None
        self._log_bytes = self._log_day = 0
        self._journal: FileIO | None = None
        self._journal_bytes = self._journal_limit = 0
        self._journal_retry = 0.0
        self._journaled: set[str] = set()

    def log(self, turn_id: str, record: bytes | None) -> None:
        self.backlog.append((turn_id, record))
        self._backlog_bytes += len(record or b"")
        self.catch_up()
        while self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._backlog_bytes -= len(self.backlog.popleft()[1] or b"")
            warn_once(
                "backlog", "records are being dropped: too many wait for TURNTRACE_DIR to become writable"
            )

    def catch_up(self) -> None:
        try:
            while self.backlog:
                turn_id, record = self.backlog[0]
                if record is not None:
                    self._append(record)
                    self._backlog_bytes -= len(record)
                self.backlog.popleft()
                if turn_id in self._journaled:
                    self._mark_closed(turn_id)
        except OSError as error:
            self._complain(error)

    def journal(self, turn_id: str, piece: bytes) -> None:
        self.catch_up()
        file = self._journal
        try:
            if file is None or self._journal_bytes > self._journal_limit or files.is_deleted(file):
                self.start_journal()
            else:
                files.append(file, piece)
                self._journal_bytes += len(piece)
                self._journaled.add(turn_id)
        except OSError as error:
            self._lose_journal(error)

    def start_journal(self) -> None:
        """Replace the journal with one that holds just the open turns, each as one piece."""
        if self.backlog or monotonic() < self._journal_retry:
            return  # It would drop the steps of turns that still wait to be logged.
        kept = [turn for turn in turns.open_turns.values() if turn.events or turn.mcp_traces]
        try:
            self._enter()
            self._close("_journal")
            pieces = (turn.piece(turn.events, turn.mcp_traces) for turn in kept)
            self._journal_bytes = files.replace(self._own_file(".journal"), pieces)
            self._journal_limit = MIN_JOURNAL_BYTES + 3 * self._journal_bytes
            self._journaled = {turn.id for turn in kept}
            self._journal = files.open_private(self._own_file(".journal"), "a")
        except OSError as error:
            self._lose_journal(error)

    def store(self, name: str, data: bytes) -> bool:
        try:
            self._enter()
            if not (path := self.folder / BLOB_FOLDER / name).exists():
                path.parent.mkdir(0o700, exist_ok=True)
                files.replace(path, [data])
        except OSError as error:
            self._complain(error)
            return False
        return True

    def close(self) -> None:
        """Leave the folder. A journal that still holds turns stays, for recovery."""
        self.catch_up()
        was_entered = self._lock is not None
        self.drop_files()
        if was_entered and not self._journaled:
            with suppress(OSError):
                self._own_file(".journal").unlink(missing_ok=True)
                self._own_file(".lock").unlink()

    def follow_folder(self) -> None:
        """If the folder was moved away, the next record makes it anew."""
        if self._lock is not None and not self._own_file(".lock").exists():
            self._close("_log", "_lock")
            if self._journal is not None:  # Its turns are not dead: they go into the new journal.
                with suppress(OSError):
                    self._journal.truncate(0)
                self._close("_journal")
                self.catch_up()
                self.start_journal()

    def drop_files(self) -> None:
        self._close("_journal", "_log", "_lock")

    def _close(self, *fields: str) -> None:
        for field in fields:
            if (file := getattr(self, field)) is not None:
                setattr(self, field, None)
                with suppress(OSError):
                    file.close()

    def _own_file(self, suffix: str) -> Path:
        return self.folder / files.JOURNALS / f"{self._name}{suffix}"

    def _enter(self) -> None:
        """Take a name in the folder. Again, if the folder was deleted, or a recovery took the new lock file."""
        while self._lock is None or files.is_deleted(self._lock):
            self.drop_files()
            self._journaled.clear()
            files.prepare(self.folder)
            journal.recover(self.folder, wait=False)
            self._name = f"{os.getpid()}-{os.urandom(4).hex()}"
            self._lock = files.open_private(self._own_file(".lock"), "x")
            files.try_lock(self._lock, wait=True)

    def _append(self, record: bytes) -> None:
        now = time()
        log = self._log
        if (
            log is None
            or self._log_bytes >= MAX_FILE_BYTES
            or now // _DAY_S != self._log_day
            or files.is_deleted(log)
        ):
            self._close("_log")
            self._enter()
            path = self.folder / files.log_name(self._name, now)
            self._log = log = files.open_private(path, "a")
            self._log_bytes, self._log_day = 0, int(now // _DAY_S)
            if path not in written:
                written.append(path)
        files.append(log, record)
        self._log_bytes += len(record)

    def _lose_journal(self, error: OSError) -> None:
        self._close("_journal")
        open_bytes = sum(turn.size for turn in turns.open_turns.values())
        self._journal_retry = monotonic() + open_bytes / _RETRIED_BYTES_PER_S
        self._complain(error)

    def _mark_closed(self, turn_id: str) -> None:
        self._journaled.discard(turn_id)
        if self._journal is None:
            return
        if self._journaled:
            files.append(self._journal, journal.closing_mark(turn_id))
        else:
            self._journal_bytes = self._journal.truncate(0)

    def _complain(self, error: OSError) -> None:
        warn_once(
            ("write", self.folder),
            f"cannot write to {self.folder} ({error.strerror or error}). Records wait in memory until that works;"
            " set TURNTRACE_DIR to a writable folder.",
        )
