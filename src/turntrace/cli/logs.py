"""Opens a log for a command, and says what in it could not be read or found."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import click

from turntrace.cli import terminal
from turntrace.cli.options import looks_like_id, without_copy
from turntrace_core.settings import DEFAULT_DIR
from turntrace_exporters.index import Filter, Index, Run
from turntrace_exporters.reader.sources import OWN_PREFIX

SHOWN_PROBLEMS = 10


def _report(index: Index) -> bool:
    """Says whether the command has failed: a line was refused, or none could be read."""
    problems, count = index.problems(SHOWN_PROBLEMS)
    for problem in problems:
        terminal.note(f"{'Refused' if problem.refused else 'Skipped'} {without_copy(problem)}")
    if count > len(problems):
        terminal.note(f"... and {terminal.plural(count - len(problems), 'more line')}.")
    return bool(problems) and (any(problem.refused for problem in problems) or not index.overview().turns)


@contextmanager
def opened(log: Path, follows: bool = False) -> Iterator[Index]:
    """The log's index, brought up to date under a progress bar. Unreadable lines are reported at the end.

    `follows`: the index goes on catching up, and the log need not exist yet.
    """
    if not follows and not log.exists():
        raise terminal.Failure(
            f"There is no log at {log}. Record one with `turntrace run -- python app.py`, or try `turntrace demo`."
        )
    bar = terminal.Bar("Indexing")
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
        raise terminal.Failure(
            f"There is no turn {run_id} in {without_copy(index.log)}.{_meant(index, run_id)}"
        )
    return run


def _meant(index: Index, word: str) -> str:
    """What a word that is no run id may stand for."""
    if index.overview(Filter(conversation=word)).turns:
        return f" That is a conversation: use --conversation {word}."
    if Path(word).suffix and click.get_current_context().command.name == "export":
        return f" To write to that file, use -o {word}."
    return "" if looks_like_id(word) or Path(word).exists() else " Nor is there a log of that name."


def _log_below(folder: Path) -> Path | None:
    """Readers do not go into subfolders, and a project's folder is easily taken for its log."""
    own = f"{OWN_PREFIX}*.jsonl"
    found = next(chain(folder.glob(f"{DEFAULT_DIR}/{own}"), folder.glob(f"*/{own}")), None)
    return found.parent if found else None


def nothing_found(index: Index, only: Filter) -> str:
    everything = index.overview()
    if not everything.turns:
        below = _log_below(index.log)
        return f"{without_copy(index.log)} holds no turns." + (f" Did you mean {below}?" if below else "")
    hints = [
        f" Its {kind} are {', '.join(names[:12])}{', ...' if names[12:] else ''}."
        for kind, names, wanted in (
            ("models", everything.models, only.model),
            ("tools", everything.tools, only.tool),
        )
        if wanted and names
    ]
    turns = terminal.plural(everything.turns, "turn")
    return f"Nothing matches among the {turns} in {without_copy(index.log)}.{''.join(hints)}"
