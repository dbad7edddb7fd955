"""`turntrace export`: turns in the forms that other tools read."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

import click

from turntrace.cli import logs, options, spreadsheet, terminal
from turntrace.cli.finetune import NOT_IN_THE_LOG, Examples
from turntrace_core import codec
from turntrace_exporters.index import Filter, Index, Run
from turntrace_exporters.reader import blobs
from turntrace_exporters.reader.outline import seconds
from turntrace_exporters.reader.output import replacing, write_json
from turntrace_exporters.reader.prompts import chat_converter, model_calls
from turntrace_exporters.reader.sources import log_files

FORMATS = {"turns": "turn", "calls": "call", "finetune": "example", "csv": "turn", "html": "turn"}
"""Each format, and what it holds one of a line."""


@click.command("export")
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    help="[default: csv or html if the output's name ends so, else turns]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="[default: stdout]",
)
@options.filters
@options.run_and_log
@click.option(
    "--json", "as_json", is_flag=True, help="One JSON array, not lines. An output named *.json is one too."
)
def command(
    form: str | None, output: Path | None, only: Filter, run_id: str | None, log: Path, as_json: bool
) -> None:
    """Write all turns that match, oldest first, or the one whose id starts with RUN_ID.

    \b
    turns     records, as in the log, with their images and audio inline
    calls     the call log: each model call's messages, then its answer
    finetune  OpenAI's chat fine-tuning format, from the turns that ended well
    csv       one row a turn, for a spreadsheet
    html      one page that needs nothing else, to share
    """
    output = None if output is None or str(output) == "-" else output.expanduser()
    suffix = output.suffix.lower() if output else ""
    form = form or {".csv": "csv", ".html": "html", ".htm": "html"}.get(suffix, "turns")
    if as_json and form in ("csv", "html"):
        raise click.UsageError(f"--json does not go with the format {form}.")
    if form == "html" and output is None and sys.stdout.isatty():
        raise click.UsageError("Name a file for the page, as in -o turns.html.")
    if output:
        _spare_the_log(output, form, log)
    with logs.opened(log) as index:
        runs = [logs.find_run(index, run_id)] if run_id else index.runs(only)
        total = None if only.text or run_id else index.overview(only).turns
        export = _Export(index, only.status or "ok")
        target = replacing(output) if output else nullcontext(sys.stdout.buffer)
        with target as file, terminal.Bar("Exporting", quiet=file.isatty()) as bar:
            count = export.write(form, bar.over(runs, total), file, as_json or suffix == ".json")
            file.flush()
        for (noun, why), skipped in export.skipped.items():
            terminal.note(f"Skipped {terminal.plural(skipped, noun)} {why}.")
        if export.missing and form not in ("finetune", "csv"):
            lacking = terminal.plural(len(export.missing), "attachment")
            terminal.note(f"The export lacks {lacking}, missing from {index.folder / 'blobs'}.")
        if not export.turns:
            terminal.note(logs.nothing_found(index, only))
        if output:
            terminal.note(f"Wrote {terminal.plural(count, FORMATS[form])} to {output}.")


def _spare_the_log(output: Path, form: str, log: Path) -> None:
    files = log_files(log)
    if output.exists() and any(output.samefile(file) for file in files):
        raise click.UsageError(f"{output} is part of the log that is being read. Name another file.")
    if form in ("calls", "finetune"):
        options.refuse_as_more_calls(output, log)


class _Export:
    def __init__(self, index: Index, status_to_learn: str) -> None:
        self._folder, self._status_to_learn = index.folder, status_to_learn
        self.turns = 0
        self.missing: set[str] = set()
        """The blobs that the turns refer to and the log does not have."""
        self.skipped: Counter[tuple[str, str]] = Counter()
        self._examples = Examples(lambda why, calls: self.skipped.update({("call", why): calls}))

    def write(self, form: str, runs: Iterable[Run], file: BinaryIO, as_array: bool) -> int:
        runs = self._counted(runs, with_blobs=form not in ("html", "csv"))
        if form == "html":
            from turntrace.viewer import standalone

            standalone.write((run.record for run in runs), file, self._folder)
        elif form == "csv":
            spreadsheet.write(runs, file)
        else:
            lines = self._lines(form, runs)
            return write_json(file, map(terminal.json_text, lines) if file.isatty() else lines, as_array)
        return self.turns

    def _counted(self, runs: Iterable[Run], with_blobs: bool) -> Iterator[Run]:
        for run in runs:
            self.turns += 1
            if named := blobs.referred_to(run.data):
                self.missing |= {each for each in named if not blobs.blob_path(self._folder, each)}
                if with_blobs:
                    run.record = blobs.with_blobs(run.record, self._folder)
                    run.data = codec.encode(run.record)
            yield run

    def _record(self, run: Run) -> Iterator[bytes]:
        is_as_we_write = run.outline.is_ours and b"\n" not in (line := run.data.strip())
        yield line if is_as_we_write else codec.encode(run.record)

    def _calls(self, run: Run) -> Iterator[bytes]:
        to_chat = chat_converter()
        for call in model_calls(run.record):
            if not call.output or call.event.get("error"):
                self.skipped["call", "with no answer"] += 1
            elif run.outline.is_ours and not call.whole:
                self.skipped["call", NOT_IN_THE_LOG] += 1
            else:
                event = run.outline.events[call.position]
                time = seconds(event.timestamp)
                chat = to_chat([*call.messages, call.output[0]])
                yield codec.encode({"timestamp": time and time + (event.duration_s or 0), "messages": chat})

    def _lessons(self, run: Run) -> Iterator[bytes]:
        if run.outline.status == self._status_to_learn:
            yield from map(codec.encode, self._examples.of(run.record))
        else:
            self.skipped["turn", f"with the status {run.outline.status}"] += 1

    def _lines(self, form: str, runs: Iterable[Run]) -> Iterator[bytes]:
        lines_of = {"turns": self._record, "calls": self._calls, "finetune": self._lessons}[form]
        for run in runs:
            try:
                yield from lines_of(run)
            except (KeyError, TypeError, AttributeError):  # Another tool wrote it, with parts of its own.
                self.skipped["turn", "with messages of an unknown shape"] += 1
