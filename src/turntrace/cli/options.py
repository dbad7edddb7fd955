"""The arguments and options that the reading commands share: a log, a run id, and filters."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import wraps
from pathlib import Path
from typing import Any

import click

from turntrace_exporters.index import Filter
from turntrace_exporters.reader import sources
from turntrace_exporters.reader.outline import STATUSES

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


def without_copy(text: object) -> str:
    """For a message: the temporary file that holds what was piped in is called `stdin`."""
    return re.sub(rf"{re.escape(tempfile.gettempdir())}[/\\]turntrace-\w+[/\\](?=stdin)", "", str(text))


def resolve_log(given: str | None) -> Path:
    """What comes through a pipe, or `-`, is kept in a temporary file until the command ends."""
    if given is None:
        return sources.default_log()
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


def refuse_as_more_calls(file: Path, log: Path) -> None:
    if sources.would_be_read(file, log):
        raise click.UsageError(f"In the log's folder, {file} would count as more calls. Name another folder.")


def looks_like_id(word: str) -> bool:
    return re.fullmatch(r"turn_.*|[0-9a-f]+", word) is not None


def _is_log(word: str) -> bool:
    return word == "-" or "/" in word or word.lower().endswith(sources.SUFFIXES) or Path(word).exists()


def run_and_log(command: Command) -> Command:
    """Like `log_path`, with the argument RUN_ID too, as `run_id: str | None`. Put it below `filters`."""

    @click.argument("words", metavar="[RUN_ID] [LOG]", nargs=-1, type=click.Path(readable=False))
    @dir_option
    @wraps(command)
    def with_both(words: tuple[str, ...], folder: str | None, only: Filter, **others: Any) -> Any:
        # A log that is followed need not exist yet. Nothing else is named then, unless it looks like a run id.
        ids = [
            word for word in words if not _is_log(word) and (not others.get("follow") or looks_like_id(word))
        ]
        logs = [word for word in (*words, folder) if word and word not in ids]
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
