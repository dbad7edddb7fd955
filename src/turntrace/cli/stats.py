"""`turntrace stats`: sums by model, tool, conversation or day."""

import sys
from pathlib import Path

import click
import msgspec
from rich.cells import cell_len

from turntrace.cli import logs, options, terminal
from turntrace.cli.screen import Line, Screen
from turntrace_core import codec
from turntrace_core.records import Json
from turntrace_exporters.index import By, Filter, Totals
from turntrace_exporters.reader.output import write_json

ROWS = 30

_Cell = tuple[str, str]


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
    with logs.opened(log) as index:
        with logs.searching(index, only):
            table = index.table(by, only, ROWS if count is None and not as_json else count or None)
        if as_json:
            rows = (codec.encode(_as_json(by, row)) for row in table.rows)
            write_json(sys.stdout.buffer, map(terminal.json_text, rows), array=True)
            return
        if table.total is None:
            matches = next(index.runs(only), None) is not None
            kind = "tool" if by == "tool" else "model"
            terminal.note(
                f"These turns hold no {kind} calls." if matches else logs.nothing_found(index, only)
            )
            return
        lines = [_cells(by, row.key or "unknown", row) for row in table.rows]
        if table.left_out:
            lines.append({by: (f"… {table.left_out:,} more", "dim")})
        if len(lines) > 1:
            lines.append(_cells(by, "total", table.total))
        _print(screen := Screen(), lines)
        if unpriced := table.total.unpriced_calls:
            said = (
                f"The cost leaves out {terminal.plural(unpriced, 'call')} whose tokens or price are unknown."
            )
            screen.print([(f"\n{said}", "yellow")])


def _cache_share(row: Totals) -> float | None:
    return (row.cache_read_tokens or 0) / row.input_tokens if row.input_tokens else None


def _as_json(by: By, row: Totals) -> Json:
    fields = msgspec.structs.asdict(row)
    if by == "tool":
        return {by: row.key, **{name: fields[name] for name in ("calls", "errors", "p50_s", "p95_s")}}
    return {by: fields.pop("key"), **fields, "cache_share": _cache_share(row)}


def _number(value: int | None, style: str = "") -> _Cell:
    return "-" if value is None else f"{value:,}", style if value else "dim"


def _cells(by: By, name: str, row: Totals) -> dict[str, _Cell]:
    share = _cache_share(row)
    billed = {
        "input": _number(row.input_tokens),
        "cached": ("-" if share is None else f"{share:.0%}", "" if share else "dim"),
        "output": _number(row.output_tokens),
        "cost": ("-" if row.cost_usd is None else terminal.dollars(row.cost_usd), ""),
        "unpriced": _number(row.unpriced_calls, "yellow"),
    }
    times = {"p50": row.p50_s, "p95": row.p95_s}
    return {
        by: (terminal.one_line(name), ""),
        "calls": _number(row.calls),
        **({} if by == "tool" else billed),
        "errors": _number(row.errors, "red"),
        **{key: ("-" if time is None else terminal.duration(time), "") for key, time in times.items()},
    }


def _print(screen: Screen, rows: list[dict[str, _Cell]]) -> None:
    """No number is ever cut or folded to fit the terminal. Of several rows, the last is the total."""
    rows = [{name: (name, "") for name in rows[0]}, *rows]
    widths = {name: max(cell_len(row[name][0]) for row in rows if name in row) for name in rows[0]}
    for row in rows:
        weight = "bold " if row is rows[0] or (row is rows[-1] and len(rows) > 2) else ""
        line: Line = []
        for name, (text, style) in row.items():
            gap = " " * (widths[name] - cell_len(text))
            line.append((f"  {gap}{text}" if line else text + gap, (weight + style).strip()))
        screen.print(line, wrap=False)
