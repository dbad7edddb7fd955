"""`turntrace stats`: sums by model, tool, conversation or day."""

import sys
from pathlib import Path

import click
import msgspec
from rich.cells import cell_len
from rich.text import Text

from turntrace.cli import options, terminal, tree
from turntrace_core import codec
from turntrace_core.records import Json
from turntrace_exporters.index import By, Filter, Totals
from turntrace_exporters.reader.output import write_json

ROWS = 30


@click.command("stats")
@options.log_path
@click.option(
    "--by",
    type=click.Choice(["model", "tool", "conversation", "day"], case_sensitive=False),
    default="model",
    show_default=True,
    help="What a row stands for.",
)
@options.filters
@click.option(
    "-n",
    "--count",
    type=click.IntRange(0),
    metavar="N",
    help=f"How many rows; 0 for all. The total covers all. [default: {ROWS}, or all with --json]",
)
@options.json_flag
def command(log: Path, by: By, only: Filter, count: int | None, as_json: bool) -> None:
    """Sum calls, tokens, cost and errors, with the median and 95th percentile of a call's time.

    \b
    turntrace stats --since 7d
    turntrace stats --by day --model 'gpt-5*'
    """
    with options.opened(log) as index:
        with options.searching(index, only):
            table = index.table(by, only, ROWS if count is None and not as_json else count or None)
        if as_json:
            rows = (codec.encode(_as_json(by, row)) for row in table.rows)
            write_json(sys.stdout.buffer, map(terminal.json_text, rows), array=True)
            return
        if table.total is None:
            matches = next(index.runs(only), None) is not None
            kind = "tool" if by == "tool" else "model"
            terminal.note(
                f"These turns hold no {kind} calls." if matches else options.nothing_found(index, only)
            )
            return
        lines = [_cells(by, row.key or "unknown", row) for row in table.rows]
        if table.left_out:
            lines.append({by: Text(f"… {table.left_out:,} more", "dim")})
        if len(lines) > 1:
            lines.append(_cells(by, "total", table.total))
        _print(lines)
        if unpriced := table.total.unpriced_calls:
            said = (
                f"The cost leaves out {terminal.plural(unpriced, 'call')} whose tokens or price are unknown."
            )
            tree.print_lines(terminal.console(), "", "", Text(f"\n{said}", "yellow"))


def _cache_share(row: Totals) -> float | None:
    return (row.cache_read_tokens or 0) / row.input_tokens if row.input_tokens else None


def _as_json(by: By, row: Totals) -> Json:
    fields = msgspec.structs.asdict(row)
    if by == "tool":
        return {by: row.key, **{name: fields[name] for name in ("calls", "errors", "p50_s", "p95_s")}}
    return {by: fields.pop("key"), **fields, "cache_share": _cache_share(row)}


def _number(value: int | None, style: str = "") -> Text:
    return Text("-" if value is None else f"{value:,}", style if value else "dim")


def _cells(by: By, name: str, row: Totals) -> dict[str, Text]:
    share = _cache_share(row)
    billed = {
        "input": _number(row.input_tokens),
        "cached": Text("-" if share is None else f"{share:.0%}", "" if share else "dim"),
        "output": _number(row.output_tokens),
        "cost": Text("-" if row.cost_usd is None else terminal.dollars(row.cost_usd)),
        "unpriced": _number(row.unpriced_calls, "yellow"),
    }
    times = {"p50": row.p50_s, "p95": row.p95_s}
    return {
        by: Text(terminal.one_line(name)),
        "calls": _number(row.calls),
        **({} if by == "tool" else billed),
        "errors": _number(row.errors, "red"),
        **{key: Text("-" if time is None else terminal.duration(time)) for key, time in times.items()},
    }


def _print(lines: list[dict[str, Text]]) -> None:
    """No number is ever cut or folded to fit the terminal."""
    console = terminal.console()
    has_total = len(lines) > 1
    lines = [{name: Text(name) for name in lines[0]}, *lines]
    widths = {name: max(cell_len(line[name].plain) for line in lines if name in line) for name in lines[0]}
    for number, line in enumerate(lines):
        for column, (name, cell) in enumerate(line.items()):
            cell.align("right" if column else "left", widths[name])
        shown = Text("  ").join(line.values())
        if number == 0 or (has_total and line is lines[-1]):
            shown.stylize("bold")
        tree.print_lines(console, "", "", shown, wrap=False)
