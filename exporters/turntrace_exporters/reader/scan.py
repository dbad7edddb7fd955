"""Walks a log from its start to its end, with no index."""

import errno
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from turntrace_core.records import Json
from turntrace_exporters import journal
from turntrace_exporters.reader.outline import Outline, UnreadableError, check, whole
from turntrace_exporters.reader.sources import Position, Problem, Value, log_files, values

Report = Callable[[Problem], object]


class LogError(ValueError):
    """A line is of a newer format, or past a limit."""


def warn_or_raise(problem: Problem) -> None:
    if problem.refused:
        raise LogError(str(problem))
    warnings.warn(f"turntrace: skipped {problem}", stacklevel=2)


def outlines(path: Path, at: Position, report: Report) -> Iterator[tuple[Value, str, Outline, bytes]]:
    """Each sound value of one file from `at` on, with its run id, its outline and its record's JSON."""
    name = path.name
    for value in values(path, at):
        if isinstance(value, Problem):
            report(value)
            continue
        try:
            yield value, *check(value[2], name, value[0])
        except UnreadableError as error:
            report(Problem(str(path), value[1], str(error), error.refused))


def unlogged(log: Path, report: Report) -> dict[str, tuple[Outline, bytes]]:
    """Recover dead processes' turns. Gives by run id those that are in no file: mostly, open ones."""
    found = {}
    for line in journal.unlogged(log) if log.is_dir() else ():
        try:
            run_id, outline, data = check(line, "", 0)
            found[run_id] = outline, data
        except UnreadableError as error:
            report(Problem(str(log), 0, f"an open turn: {error}", error.refused))
    return found


def records(log: Path, report: Report = warn_or_raise) -> Iterator[Json]:
    """Each turn once, file by file, and open ones last. `report` gets each line that is left out."""
    if not log.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(log))
    return _records(log, report)


def _records(log: Path, report: Report) -> Iterator[Json]:
    waiting = unlogged(log, report)
    seen: set[int] = set()

    def first_time(run_id: str, data: bytes, path: Path, line: int) -> Iterator[Json]:
        if hash(run_id) not in seen:
            seen.add(hash(run_id))
            try:
                yield whole(data)
            except UnreadableError as error:
                report(Problem(str(path), line, str(error), error.refused))

    for path in log_files(log):
        for (_, line, _), run_id, _, data in outlines(path, Position(), report):
            yield from first_time(run_id, data, path, line)
    for run_id, (_, data) in waiting.items():
        yield from first_time(run_id, data, log, 0)
