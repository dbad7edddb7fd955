"""Where this process keeps its turns. However many exporters name a folder, it has one writer."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import EllipsisType

from turntrace_core import janitor, process, settings, sinks, turns
from turntrace_exporters import writer
from turntrace_exporters.writer import Writer

MAX_MEMORY_TURNS = 10_000
MAX_MEMORY_BYTES = 128 * 2**20

Destination = Path | EllipsisType | None
"""A folder; `...` for whichever the settings name; None for memory."""


class Memory:
    """Keeps the newest turns, up to the caps."""

    def __init__(self) -> None:
        self.records: deque[bytes] = deque()
        self._bytes = 0

    def journal(self, turn_id: str, piece: bytes) -> None:
        """Open turns are in memory already."""

    def log(self, turn_id: str, record: bytes | None) -> None:
        if record is not None:
            self.records.append(record)
            self._bytes += len(record)
        while len(self.records) > MAX_MEMORY_TURNS or (
            self._bytes > MAX_MEMORY_BYTES and len(self.records) > 1
        ):
            self._bytes -= len(self.records.popleft())

    def store(self, name: str, data: bytes) -> bool:
        return False


_users: dict[object, Destination] = {}
_writers: dict[Path, Writer] = {}
_memory = Memory()


def _folders() -> dict[Path | None, None]:
    return dict.fromkeys(settings.current.trace_dir if each is ... else each for each in _users.values())


def _refresh() -> None:
    wanted = _folders()
    for unused in _writers.keys() - wanted.keys():
        _writers.pop(unused).close()
    for folder in wanted:
        if folder is not None and folder not in _writers:
            _writers[folder] = Writer(folder)
            if turns.open_turns:
                _writers[folder].start_journal()
    sinks.active[:] = [_memory if folder is None else _writers[folder] for folder in wanted]


def attach(user: object, destination: Destination) -> None:
    """Turns that are open go with the writer: where they leave a folder, they are taken out of its journal."""
    with process.lock:
        _users[user] = destination
        wanted = _folders()
        for folder in _writers.keys() - wanted.keys():
            for turn_id in turns.open_turns:
                _writers[folder].log(turn_id, None)
        _refresh()


def detach(user: object) -> None:
    """The last user to go has the open turns written first."""
    with process.lock:
        if list(_users) == [user]:
            janitor.catch_up()
            turns.close_all()
        _users.pop(user, None)
        _refresh()


def folders() -> list[Path]:
    return list(_writers)


def flush() -> None:
    with process.lock:
        janitor.catch_up()
        for each in _writers.values():
            each.follow_folder()
            each.catch_up()


def unwritten_records() -> list[bytes]:
    """This process's turns that are in no log file, open ones last."""
    with process.lock:
        flush()
        waiting = [record for each in _writers.values() for _, record in each.backlog if record]
        still_open = [
            turn.line(turn.events, turn.mcp_traces) for turn in turns.open_turns.values() if turn.events
        ]
        return [*_memory.records, *waiting, *(still_open if sinks.active else ())]


def own_records() -> Iterator[bytes]:
    """This process's turns, open ones last. One that went to two places comes twice."""
    with process.lock:
        in_memory = unwritten_records()
        sizes = {path: path.stat().st_size for path in writer.written if path.exists()}
    for path, size in sizes.items():
        with suppress(FileNotFoundError), path.open("rb") as lines:
            while lines.tell() < size and (line := lines.readline()):
                yield line
    yield from in_memory


def forget() -> None:
    """Start again with no history and no files. A forked child must not share its parent's."""
    global _memory
    for each in _writers.values():
        each.drop_files()
    _writers.clear()
    writer.written.clear()
    _memory = Memory()
    _refresh()


def _close() -> None:
    with process.lock:
        for each in _writers.values():
            each.close()


janitor.chores.append(flush)
process.at_exit(process.Stage.EXPORT, _close)
process.in_forked_child(forget)
