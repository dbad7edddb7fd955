"""Sums over the steps of the turns that a filter keeps."""

import sqlite3
from collections.abc import Sequence
from math import ceil
from typing import Any, Literal

from msgspec import Struct

from turntrace_core import codec
from turntrace_exporters.index.filters import Filter, among, condition, labels
from turntrace_exporters.index.tables import IN_LIST, as_list
from turntrace_exporters.reader.summary import known_sum

By = Literal["model", "tool", "conversation", "day"]


class Totals(Struct, gc=False):
    """Sums over model calls, or over a tool's calls. None stands for unknown."""

    key: str | None
    calls: int = 0
    errors: int = 0
    unpriced_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cost_usd: float | None = None
    p50_s: float | None = None
    p95_s: float | None = None


class Table(Struct):
    """`total` covers the `left_out` rows too, and is None when there are no calls."""

    rows: list[Totals]
    total: Totals | None
    left_out: int


class Bucket(Struct, gc=False):
    """One model's calls in the period that starts at `start`."""

    start: int
    model: str
    calls: int
    errors: int
    unpriced_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cost_usd: float | None


_SUMS = "sum(calls), sum(failed), sum(unpriced), sum(input), sum(output), sum(cached), round(sum(cost), 10)"
_KEYS = {
    "conversation": "(SELECT conversation FROM turns WHERE id = turn)",
    "day": "CASE WHEN time THEN date(time, 'unixepoch', 'localtime') END",
}
_DEAREST = "round(total(cost), 10) DESC, sum(calls) DESC"
_IN_CONVERSATIONS = f"turn IN (SELECT id FROM turns WHERE conversation {IN_LIST})"


def _steps(
    db: sqlite3.Connection, kind: str, only: Filter, run_ids: list[str] | None
) -> tuple[dict[int, str], str, list[Any]]:
    """Steps of the named model or tool alone, in the turns that match: `run_ids`, if a search found those."""
    names = labels(db, kind, only.model if kind == "model" else only.tool)
    if run_ids is None:
        turns, parameters = condition(db, only)
    else:
        turns, parameters = f"run_id {IN_LIST}", [as_list(run_ids)]
    within = "" if turns == "1" else f" AND turn IN (SELECT id FROM turns WHERE {turns})"
    return names, f"FROM steps WHERE {among(names)}{within}", parameters


def _totals(key: str | None, sums: Sequence[Any], micros: str | None) -> Totals:
    row = Totals(key, *sums)
    if micros:
        times = codec.decode(f"[{micros}]")
        times.sort()
        row.p50_s, row.p95_s = (times[ceil(len(times) * rank / 100) - 1] / 1e6 for rank in (50, 95))
    return row


def _grouped(db: sqlite3.Connection, key: str, steps: str, parameters: list[Any]) -> sqlite3.Cursor:
    return db.execute(f"SELECT {key}, {_SUMS}, group_concat(micros) {steps} GROUP BY 1", parameters)


def table(
    db: sqlite3.Connection, by: By, only: Filter, run_ids: list[str] | None, limit: int | None = None
) -> Table:
    names, steps, parameters = _steps(db, "tool" if by == "tool" else "model", only, run_ids)
    named = _grouped(db, "name", steps, parameters).fetchall()
    if not named:
        return Table([], None, 0)
    _, *columns, micros = zip(*named, strict=True)
    total = _totals(None, list(map(known_sum, columns)), ",".join(filter(None, micros)))
    count = 0
    if by == "conversation" and limit:  # There may be millions, so only the dearest get all of their sums.
        ranking = f"SELECT {_KEYS[by]}, count(*) OVER () {steps} GROUP BY 1 ORDER BY {_DEAREST}, 1 LIMIT ?"
        dearest = db.execute(ranking, [*parameters, min(limit, 2**62)]).fetchall()
        count, keys = dearest[0][1], [key for key, _ in dearest]
        if count > limit:
            steps, parameters = f"{steps} AND {_IN_CONVERSATIONS}", [*parameters, as_list(keys)]
    groups = _grouped(db, _KEYS[by], steps, parameters).fetchall() if by in _KEYS else named
    shown = groups[-(limit or 0) :] if by == "day" else sorted(groups, key=_dearest)[:limit]
    rows = [_totals(names.get(key, key), figures, times) for key, *figures, times in shown]
    return Table(rows, total, (count or len(groups)) - len(rows))


def _dearest(group: Sequence[Any]) -> tuple[float, int]:
    return -(group[7] or 0), -group[1]


def of_conversations(db: sqlite3.Connection, ids: list[str]) -> dict[str, Totals]:
    """Without percentiles."""
    sql = f"""SELECT {_KEYS["conversation"]}, {_SUMS} FROM steps
        WHERE {among(labels(db, "model"))} AND {_IN_CONVERSATIONS} GROUP BY 1"""
    return {row[0]: Totals(*row) for row in db.execute(sql, [as_list(ids)])}


def series(
    db: sqlite3.Connection, width_s: int, utc_offset_s: int, only: Filter, run_ids: list[str] | None
) -> list[Bucket]:
    names, steps, parameters = _steps(db, "model", only, run_ids)
    rows = db.execute(
        f"SELECT time - (time + ?) % ?, name, {_SUMS} {steps} AND time GROUP BY 1, 2",
        [utc_offset_s, width_s, *parameters],
    )
    return [Bucket(start, names[name], *sums) for start, name, *sums in rows]
