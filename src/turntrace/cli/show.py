"""`turntrace show`: the latest turns, one turn, or turns as they happen."""

import sys
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import click

from turntrace.cli import logs, nodes, options, terminal, tree
from turntrace.cli.screen import Screen
from turntrace_core import codec, names
from turntrace_exporters.index import Filter, Index, Mark, Run
from turntrace_exporters.reader.output import write_json

LATEST = 3
LATEST_SHORT = 20
POLL_S = 0.2


@click.command("show")
@options.filters
@options.run_and_log
@click.option(
    "-n",
    "--count",
    type=click.IntRange(0),
    metavar="N",
    help=f"How many turns; 0 for all. [default: {LATEST}]",
)
@click.option("-s", "--short", is_flag=True, help=f"One line a turn, and {LATEST_SHORT} turns by default.")
@click.option("--full", is_flag=True, help="Cut no text. This is the default with RUN_ID.")
@click.option("-p", "--prompts", is_flag=True, help="Add each call's whole prompt.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing steps as they happen, until Ctrl-C.")
@options.json_flag
def command(
    run_id: str | None,
    log: Path,
    only: Filter,
    count: int | None,
    short: bool,
    full: bool,
    prompts: bool,
    follow: bool,
    as_json: bool,
) -> None:
    """Print the latest turns, newest last, or the one whose id starts with RUN_ID.

    \b
    turntrace show -s --since today
    turntrace show --status error -q timeout
    turntrace show 91b7 --prompts
    """
    if run_id and follow:
        raise click.UsageError("RUN_ID names one turn, so it does not go with --follow.")
    printer = _Printer(short, full or bool(run_id), prompts, as_json)
    with logs.opened(log, follow) as index:
        if run_id:
            run = logs.find_run(index, run_id)
            terminal.print_json(run.record) if as_json else printer.turn(run)
            return
        mark = index.mark()
        runs = _latest(index, only, (LATEST_SHORT if short else LATEST) if count is None else count)
        if follow:
            _follow(index, only, mark, runs, printer)
        elif as_json:
            lines = (terminal.json_text(codec.encode(run.record)) for run in runs)
            write_json(sys.stdout.buffer, lines, array=True)
        elif not sum(map(printer.turn, runs)):
            terminal.note(logs.nothing_found(index, only))


def _latest(index: Index, only: Filter, count: int) -> Iterable[Run]:
    if not count:
        return index.runs(only)
    with logs.searching(index, only):
        return reversed(list(islice(index.runs(only, newest_first=True), min(count, sys.maxsize))))


class _Printer:
    def __init__(self, short: bool, full: bool, prompts: bool, as_json: bool) -> None:
        self._screen = Screen()
        self._short, self._full, self._prompts, self._json = short, full, prompts, as_json
        self._last: str | None = None
        self._printed: dict[str, int] = {}
        """For each open turn that is being followed, how many of its events are shown."""

    def _start(self, run: Run) -> None:
        if self._last is not None:
            self._screen.file.write("\n")
        self._last = run.run_id

    def turn(self, run: Run) -> bool:
        if self._json:
            sys.stdout.buffer.write(terminal.json_text(codec.encode(run.record)) + b"\n")
        elif self._short:
            self._screen.print_cut(nodes.in_short(run.summary()))
        else:
            self._start(run)
            tree.print_turn(self._screen, run, self._full, self._prompts)
        return True

    def catch_up(self, runs: Iterable[Run]) -> None:
        """`runs` holds all open turns. One that is gone has become a part of another."""
        gone = set(self._printed)
        for run in runs:
            gone.discard(run.run_id)
            self.news(run)
        for run_id in gone:
            del self._printed[run_id]
            self._screen.print([(f"{terminal.one_line(run_id)} has become a part of another turn", "dim")])

    def news(self, run: Run) -> None:
        """Print what is new in a turn. JSON and one-line forms wait for its end."""
        is_open, events = run.outline.status == "open", len(run.outline.events)
        if self._json or self._short or not (is_open or run.run_id in self._printed):
            if not is_open:
                self.turn(run)
            return
        steps, turn = nodes.Steps(run, self._full, self._prompts), run.summary()
        if is_open and turn.name == names.MCP_SET_UP:
            return
        done = self._printed.pop(run.run_id, 0)
        if self._last != run.run_id and (done < events or not is_open):
            self._start(run)
            self._screen.print(nodes.heading(turn))
        for position in range(done, events):
            tree.print_node(self._screen, steps.node(position))
        if is_open:
            self._printed[run.run_id] = events
        else:
            last = nodes.ending(steps, run, turn)
            last.title = [(f"{turn.status}  ", nodes.STATUS_STYLES[turn.status]), *last.title]
            tree.print_node(self._screen, last, is_last=True)


def _follow(index: Index, only: Filter, mark: Mark, first: Iterable[Run], printer: _Printer) -> None:
    shown = set()
    version = None
    try:
        for run in first:
            printer.news(run)
            if run.outline.status != "open":
                shown.add(run.run_id)  # It may have been logged after `mark`.
        sys.stdout.flush()
        terminal.note(f"Following {index.log}; Ctrl-C stops.")
        while True:
            if version != (version := index.version()):
                runs, mark = index.runs_since(mark, only)
                printer.catch_up(run for run in runs if run.run_id not in shown)
                shown.clear()
                sys.stdout.flush()
            time.sleep(POLL_S)
    except KeyboardInterrupt:
        return
