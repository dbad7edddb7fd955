"""Recorded turns for code: this process's own, and any log's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from turntrace_core import codec, settings
from turntrace_core.records import Json
from turntrace_exporters import files, local, writer
from turntrace_exporters.index import Index
from turntrace_exporters.reader import blobs, output, scan
from turntrace_exporters.reader.outline import whole
from turntrace_exporters.reader.sources import OWN_NAME, Position, Problem, default_log

StrPath = str | os.PathLike[str]


class _Named(msgspec.Struct):
    turn_id: str


_named = msgspec.json.Decoder(_Named).decode


def _own_turns() -> Iterator[tuple[str, bytes]]:
    seen = set()
    for line in local.own_records():
        if (turn_id := _named(line).turn_id) not in seen:
            seen.add(turn_id)
            yield turn_id, line


def get_traces() -> list[Json]:
    """This process's turns in the order that they ended, and open ones last."""
    return [codec.decode(line) for _, line in _own_turns()]


def export_traces(path: StrPath) -> None:
    """Write this process's turns to a `.jsonl` file, or as an array to a `.json` file.

    The file holds each turn once, however often this is called. Turns that other runs exported to it stay.
    """
    target = Path(path).expanduser().resolve()
    if target.suffix.lower() not in (".json", ".jsonl"):
        raise ValueError(f"cannot export to {path}: the name must end in .jsonl or .json")
    if OWN_NAME.fullmatch(target.name):
        raise ValueError(f"cannot export to {path}: it is a file of the log itself")
    target.parent.mkdir(parents=True, exist_ok=True)
    with _alone(target), output.replacing(target) as file:
        output.write_json(file, _exported(target), array=target.suffix.lower() == ".json")


@contextmanager
def _alone(target: Path) -> Iterator[None]:
    """Two exports to one file at once would each drop the other's turns."""
    path = target.with_name(f".{target.name}.lock")
    while True:
        with files.open_private(path, "a") as lock:
            files.try_lock(lock, wait=True)
            if not files.is_deleted(lock):
                try:
                    yield
                finally:
                    with suppress(OSError):  # Windows deletes no open file.
                        path.unlink()
                return


def _exported(target: Path) -> Iterator[bytes]:
    def refuse(problem: Problem) -> None:
        raise ValueError(f"cannot export to {target}, since some of what it holds would be lost: {problem}")

    if target.exists():
        own = {turn_id for turn_id, _ in _own_turns()}
        for (_, _, data), run_id, _, _ in scan.outlines(target, Position(), refuse):
            if run_id not in own:
                yield data.replace(b"\n", b"").replace(b"\r", b"")
    folders = list(dict.fromkeys([*local.folders(), *(file.parent for file in writer.written)]))
    for _, line in _own_turns():
        yield blobs.standing_alone(line, folders)


def read(path: StrPath | None = None) -> Iterator[Json]:
    """The turns in a log file or folder, one at a time; by default, in `TURNTRACE_DIR`.

    A broken line is skipped with a warning. One of a newer format, or past a limit, raises `ValueError`.
    """
    return scan.records(_logs(path)[0])


def get_run(run_id: str, path: StrPath | None = None) -> Json | None:
    """The turn with this id, open or not, or None. `path` is the log: by default, where this process records."""
    for log in _logs(path):
        with Index(log, follows=False) as index:
            # The run id of a bare record is its `turn_id` and a suffix.
            found = index.run(run_id)
            if found is None and (bare := index.run_ids(f"{run_id}-", 2)):
                runs = [run for run in map(index.run, bare) if run and str(run.outline.turn_id) == run_id]
                if len(runs) > 1:
                    raise ValueError(
                        f"several turns have the id {run_id!r}; use a run id, such as {bare[0]!r}"
                    )
                found = runs[0] if runs else None
            if found is not None:
                return found.record
    if path is None:
        wanted = codec.encode(run_id)
        for line in local.unwritten_records():
            if wanted in line and _named(line).turn_id == run_id:
                return whole(line)
    return None


def _logs(path: StrPath | None) -> list[Path]:
    if path is not None:
        return [Path(path).expanduser().resolve()]
    return local.folders() or [settings.current.trace_dir or default_log()]
