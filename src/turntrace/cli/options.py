"""What the reading commands share: naming a log, filtering its turns, and reporting what could not be read.

@click.command()
@options.log_path      # gives `log: Path`, from the argument LOG, --dir, TURNTRACE_DIR or the default
@options.filters       # gives `only: Filter`
def command(log: Path, only: Filter) -> None:
    with options.opened(log) as index:
        for run in index.runs(only): ...
"""

import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from functools import wraps
from itertools import chain
from pathlib import Path
from typing import Any

import click

from turntrace.cli import terminal
from turntrace_core.settings import DEFAULT_DIR
from turntrace_exporters.index import Filter, Index, Run
from turntrace_exporters.reader import scan
from turntrace_exporters.reader.outline import STATUSES
from turntrace_exporters.reader.sources import OWN_PREFIX, SUFFIXES

SHOWN_PROBLEMS = 10

_AGO = re.compile(r"(\d+(?:\.\d+)?) *([a-z]+)(?: ago)?")
_UNITS = {
    "seconds": 1,
    "secs": 1,
    "minutes": 60,
    "mins": 60,
    "hours": 3600,
    "hrs": 3600,
    "days": 86400,
    "weeks": 604800,
}

Command = Callable[..., Any]


class _Time(click.ParamType[float]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().lower()
        if ago := _AGO.fullmatch(text):
            for unit, seconds in _UNITS.items():
                if unit.startswith(ago[2]):
                    return time.time() - float(ago[1]) * seconds
        days = {"today": date.today(), "yesterday": date.today() - timedelta(1)}
        try:
            return datetime.fromisoformat(str(days.get(text, text.upper()))).timestamp()
        except (ValueError, OverflowError):
            self.fail(
                f"{value!r} is no time; use 30m, 2h, 7d, today, yesterday, 2027-01-31 or '2027-01-31 14:00'"
            )


def resolve_log(given: str | None) -> Path:
    """What comes through a pipe, or `-`, is kept in a temporary file until the command ends."""
    if given is None:
        return scan.default_log()
    if "://" in given:
        raise click.UsageError(
            "A log is a folder or a file, not a URL. `send` takes its endpoint as --otlp URL."
        )
    path = Path(given).expanduser()
    if given != "-" and not path.is_fifo():
        return path
    context = click.get_current_context()
    copy = Path(context.with_resource(tempfile.TemporaryDirectory(prefix="turntrace-")), "stdin")
    with click.open_file(given, "rb") as source, copy.open("wb") as file:
        shutil.copyfileobj(source, file)
    return copy


dir_option = click.option(
    "-d",
    "--dir",
    "folder",
    type=click.Path(readable=False),
    help="The same as LOG: a folder, a file, or - for stdin. [default: TURNTRACE_DIR or ./interaction_traces]",
)


def log_path(command: Command) -> Command:
    """Adds the argument LOG and the option --dir, and gives the command `log: Path`, which may not exist."""

    @click.argument("named", metavar="[LOG]", required=False, type=click.Path(readable=False))
    @dir_option
    @wraps(command)
    def with_log(named: str | None, folder: str | None, **others: Any) -> Any:
        if named and folder:
            raise click.UsageError("Name the log once: as an argument, or with --dir.")
        return command(log=resolve_log(named or folder), **others)

    return with_log


def would_be_read(file: Path, log: Path) -> bool:
    """Whether the readers of the folder `log` would take this file as a part of it."""
    is_named_so = file.suffix.lower() in SUFFIXES and not file.name.startswith(".")
    return is_named_so and file.resolve().parent == log.resolve()


def _is_log(word: str) -> bool:
    return word == "-" or "/" in word or word.lower().endswith(SUFFIXES) or Path(word).exists()


def run_and_log(command: Command) -> Command:
    """Like `log_path`, with the argument RUN_ID too, as `run_id: str | None`. Put it below `filters`."""

    @click.argument("words", metavar="[RUN_ID] [LOG]", nargs=-1, type=click.Path(readable=False))
    @dir_option
    @wraps(command)
    def with_both(words: tuple[str, ...], folder: str | None, only: Filter, **others: Any) -> Any:
        logs = [word for word in (*filter(_is_log, words), folder) if word]
        ids = [word for word in words if not _is_log(word)]
        if logs[1:] or ids[1:]:
            twice = " and ".join(logs if logs[1:] else ids)
            raise click.UsageError(f"Name at most one log and one run id, not {twice}.")
        if ids and only != Filter():
            raise click.UsageError("RUN_ID names one turn, so it does not go with a filter.")
        log = resolve_log(logs[0] if logs else None)
        return command(run_id=ids[0] if ids else None, log=log, only=only, **others)

    return with_both


def filters(command: Command) -> Command:
    """Adds the filter options, and gives the command `only: Filter`."""

    @click.option("-c", "--conversation", metavar="ID", help="Only the turns of this conversation.")
    @click.option("-m", "--model", metavar="NAME", help="Only turns that called this model; * is a wildcard.")
    @click.option("-t", "--tool", metavar="NAME", help="Only turns that used this tool; * is a wildcard.")
    @click.option(
        "--status", type=click.Choice(STATUSES, case_sensitive=False), help="Only turns with this status."
    )
    @click.option("--since", type=_Time(), help="Only turns from then on: 30m, 2h, 7d, today, 2027-01-31.")
    @click.option("--until", type=_Time(), help="Only turns before then.")
    @click.option(
        "-q", "--search", "text", metavar="TEXT", help="Only turns that hold this text, in any case."
    )
    @wraps(command)
    def with_filter(**others: Any) -> Any:
        return command(only=Filter(**{name: others.pop(name) for name in Filter.__struct_fields__}), **others)

    return with_filter


json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _report(index: Index) -> bool:
    """Says whether the command has failed: a line was refused, or none could be read."""
    problems, count = index.problems(SHOWN_PROBLEMS)
    for problem in problems:
        terminal.note(f"{'Refused' if problem.refused else 'Skipped'} {problem}")
    if count > len(problems):
        terminal.note(f"... and {terminal.plural(count - len(problems), 'more line')}.")
    return bool(problems) and (any(problem.refused for problem in problems) or not index.overview().turns)


@contextmanager
def opened(log: Path, follows: bool = False) -> Iterator[Index]:
    """The log's index, brought up to date under a progress bar. Unreadable lines are reported at the end.

    `follows`: the index goes on catching up, and the log need not exist yet.
    """
    bar = terminal.Bar("Indexing")
    try:
        if not follows and not log.exists():
            raise terminal.Failure(
                f"There is no log at {log}. Record one with `turntrace run -- python app.py`, or try `turntrace demo`."
            )
        with Index(log, bar.update, follows) as index:
            with bar:
                index.mark()
            try:
                yield index
            except click.ClickException:
                _report(index)
                raise
            if _report(index):
                sys.exit(1)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise terminal.Failure(f"{error.filename or log}: {error.strerror or error}") from None


@contextmanager
def searching(index: Index, only: Filter) -> Iterator[None]:
    """A progress bar for a text search, which reads the log itself. Print nothing inside it."""
    total = index.overview(only).turns if only.text else None
    with terminal.Bar("Searching") as bar:
        index.on_search(lambda looked_at: bar.update(looked_at, total))
        yield


def find_run(index: Index, run_id: str) -> Run:
    """The turn whose run id is, or alone starts with, `run_id`. The leading `turn_` may be left off."""
    run_id = run_id.strip()
    ids = [run_id] if index.run(run_id) else []
    for prefix in (f"{run_id}-", run_id, f"turn_{run_id}"):
        ids = ids or index.run_ids(prefix, 6)
    if len(ids) > 1:
        raise terminal.Failure(
            f"Several turns match {run_id}: {', '.join(ids[:5])}{', ...' if ids[5:] else ''}"
        )
    if not ids or (run := index.run(ids[0])) is None:
        raise terminal.Failure(f"There is no turn {run_id} in {index.log}.{_meant(index, run_id)}")
    return run


def _meant(index: Index, word: str) -> str:
    """What a word that is no run id may stand for."""
    if index.overview(Filter(conversation=word)).turns:
        return f" That is a conversation: use --conversation {word}."
    if Path(word).suffix and click.get_current_context().command.name == "export":
        return f" To write to that file, use -o {word}."
    is_like_an_id = re.fullmatch(r"turn_.*|[0-9a-f]+", word)
    return "" if is_like_an_id or Path(word).exists() else " Nor is there a log of that name."


def _log_below(folder: Path) -> Path | None:
    """Readers do not go into subfolders, and a project's folder is easily taken for its log."""
    own = f"{OWN_PREFIX}*.jsonl"
    found = next(chain(folder.glob(f"{DEFAULT_DIR}/{own}"), folder.glob(f"*/{own}")), None)
    return found.parent if found else None


def nothing_found(index: Index, only: Filter) -> str:
    everything = index.overview()
    if not everything.turns:
        below = _log_below(index.log)
        return f"{index.log} holds no turns." + (f" Did you mean {below}?" if below else "")
    hints = [
        f" Its {kind} are {', '.join(names[:12])}{', ...' if names[12:] else ''}."
        for kind, names, wanted in (
            ("models", everything.models, only.model),
            ("tools", everything.tools, only.tool),
        )
        if wanted and names
    ]
    return f"Nothing matches among the {terminal.plural(everything.turns, 'turn')} in {index.log}.{''.join(hints)}"
