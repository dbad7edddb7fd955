"""Reads journals: the open turns of live processes, and the recovery of dead ones.

A process that writes to a folder holds a lock on `.journal/<writer>.lock` for as long as it lives. It appends
each step of an open turn to `.journal/<writer>.journal`, and a mark once that turn is in the log.
"""

import mmap
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from turntrace_core import codec
from turntrace_core.records import FORMAT, Piece, Status
from turntrace_exporters import files

_CLOSED = b'{"closed":"'
_TURN_ID = re.compile(rb'"turn_id":"(\w+)","events"')
_decode = msgspec.json.Decoder(Piece).decode


def closing_mark(turn_id: str) -> bytes:
    return b'%b%b"}\n' % (_CLOSED, turn_id.encode())


def _merged(journal: Path) -> dict[str, Piece]:
    """The turns that a journal has not marked as closed. A half-written line is no finished step."""
    found: dict[str, Piece] = {}
    with suppress(FileNotFoundError), journal.open("rb") as lines:
        for line in lines:
            if line.startswith(_CLOSED):
                found.pop(line[len(_CLOSED) : -3].decode(errors="replace"), None)
                continue
            try:
                piece = _decode(line)
            except (ValueError, RecursionError):
                continue
            for guest in piece.absorbs or ():
                found.pop(guest, None)
            if (earlier := found.get(piece.turn_id)) is not None:
                earlier.events += piece.events
                earlier.mcp_traces += piece.mcp_traces
                piece.events, piece.mcp_traces = earlier.events, earlier.mcp_traces
            for position, event in (piece.amends or {}).items():
                piece.events[position : position + 1] = [event]
            piece.amends = piece.absorbs = None
            found[piece.turn_id] = piece
    return found


def _record(turn: Piece, status: Status) -> bytes:
    turn.metadata.status, turn.settled = "ok" if turn.settled and status == "interrupted" else status, False
    return codec.line(turn)


def _mend(log: Path) -> None:
    """Cut off a half-written last line. The call that was writing it had not returned."""
    with log.open("r+b") as file:
        if size := file.seek(0, 2):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                whole = data.rfind(b"\n") + 1
            if whole < size:
                file.truncate(whole)


def _logged(logs: list[Path]) -> Iterator[str]:
    for log in logs:
        with log.open("rb") as lines:
            for line in lines:
                if line.endswith(b"\n") and (match := _TURN_ID.search(line)):
                    yield match[1].decode()


def _recover(lock: Path, cleanup: ExitStack) -> list[bytes]:
    """Move one dead writer's turns into the log. Every step can be run again, should we die too."""
    folder, writer, journal = lock.parents[1], lock.stem, lock.with_suffix(".journal")
    logs = sorted(folder.glob(f"turns-*-{writer}.jsonl"))
    turns = _merged(journal)
    if any(turn.metadata.format > FORMAT for turn in turns.values()):
        return []  # A newer release wrote it, and will know all of its fields.
    if turns:
        # It may have died between logging a turn and marking it.
        for turn_id in _logged([*logs[-1:], *folder.glob(f"turns-*-{writer}-recovered.jsonl")]):
            turns.pop(turn_id, None)
    records = [_record(turn, "interrupted") for turn in turns.values()]
    try:
        for log in logs[-1:]:
            _mend(log)
        if records:
            name = files.log_name(f"{writer}-recovered", journal.stat().st_mtime)
            files.replace(folder / name, records)
    except OSError:
        return records
    with suppress(OSError):
        for leftover in [journal, *lock.parent.glob(f".{writer}.*")]:
            leftover.unlink(missing_ok=True)
        try:
            lock.unlink()
        except PermissionError:  # Windows deletes no open file.
            cleanup.close()
            lock.unlink()
    return []


def _locks(folder: Path) -> list[Path]:
    return sorted((folder / files.JOURNALS).glob("*.lock"))


def recover(folder: Path, wait: bool = True) -> list[bytes]:
    """Write dead processes' turns to the log, as `interrupted`. Gives those that it may not write there.

    One process recovers at a time. A reader waits for it, so as to miss no turn; a writer does not.
    """
    unwritten: list[bytes] = []
    if not _locks(folder):
        return unwritten
    with ExitStack() as held:
        with suppress(OSError):  # In a read-only folder nobody recovers.
            turn = held.enter_context(files.open_private(folder / files.JOURNALS / "recovery", "a"))
            if not files.try_lock(turn, wait):
                return unwritten
        for lock in _locks(folder):
            with suppress(OSError), ExitStack() as cleanup:
                if files.try_lock(cleanup.enter_context(files.open_private(lock, "r"))):
                    unwritten += _recover(lock, cleanup)
    return unwritten


def unlogged(folder: Path) -> list[bytes]:
    """Recover what can be, then give every turn that is in no log file, as a record's line.

    Those of live processes have the status `open`. One may close at any moment, so a reader that also reads
    the log should call this first, and drop from the result what it then finds there.
    """
    lines = recover(folder)
    dead = {match[1].decode() for line in lines if (match := _TURN_ID.search(line))}
    for lock in _locks(folder):
        with suppress(OSError):
            turns = _merged(lock.with_suffix(".journal"))
            lines += [_record(turn, "open") for turn_id, turn in turns.items() if turn_id not in dead]
    return lines
