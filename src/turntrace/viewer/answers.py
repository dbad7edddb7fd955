"""What the front end asks of a log. The server answers as it is asked; an exported file holds the answers."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

from turntrace_core.records import Json
from turntrace_exporters.index import EVERYTHING, Filter, Index, Run

MAX_PERIODS = 60

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_WIDTHS = (
    *(1, 5, 15),
    *(_MINUTE * count for count in (1, 2, 5, 15, 30)),
    *(_HOUR * count for count in (1, 3, 6)),
    *(_DAY * count for count in (1, 7, 30, 365, 3650)),
)
_FEWEST_PERIODS = 12


def _page(runs: Iterator[Run], limit: int, item: Callable[[Run], object]) -> Json:
    found = [(item(run), run.cursor) for run in islice(runs, limit + 1)]
    return {"items": [each for each, _ in found[:limit]], "next": found[-2][1] if found[limit:] else None}


def turns(index: Index, only: Filter, limit: int, cursor: str | None) -> Json:
    """Summaries, newest first."""
    return _page(index.runs(only, newest_first=True, after=cursor), limit, Run.summary)


def conversations(index: Index, only: Filter, limit: int, cursor: str | None) -> Json:
    if not 0 <= (offset := int(cursor or 0)) < 2**40:
        raise ValueError(cursor)
    found = index.conversations(only, limit + 1, offset)
    return {"items": found[:limit], "next": str(offset + limit) if len(found) > limit else None}


def thread(index: Index, only: Filter, limit: int, cursor: str | None) -> Json:
    """Whole records, oldest first."""
    return _page(
        index.runs(only, after=cursor), limit, lambda run: {"run_id": run.run_id, "record": run.record}
    )


def overview(index: Index) -> Json:
    found, (problems, count) = index.overview(), index.problems()
    return {
        "turns": found.turns,
        "models": found.models,
        "tools": found.tools,
        "problems": list(map(str, problems)),
        "problem_count": count,
    }


def usage(index: Index, only: Filter = EVERYTHING, utc_offset_s: int | None = None) -> Json:
    """Sums by model, by tool and by period. `start` and `end` are those of the first and the last period."""
    offset = time.localtime().tm_gmtoff if utc_offset_s is None else utc_offset_s
    found, now = index.overview(only), time.time()
    first = only.since or found.start_time or now
    last = max(found.last_time or first, now if only.since else 0)
    width = next((width for width in _WIDTHS if last - first <= width * MAX_PERIODS), _WIDTHS[-1])
    start, end = (int(moment - (moment + offset) % width) for moment in (int(first), int(last)))
    # A turn's calls come after its start, so they may need more periods. One far off is a broken clock.
    reach = width * MAX_PERIODS * 10
    buckets = [
        each for each in index.series(width, only, offset) if start - reach <= each.start <= end + reach
    ]
    end = max([end, *(each.start for each in buckets)])
    return {
        "turns": found.turns,
        "models": index.table("model", only).rows,
        "tools": index.table("tool", only).rows,
        "buckets": buckets,
        "width_s": width,
        "start": min([start, end - width * (_FEWEST_PERIODS - 1), *(each.start for each in buckets)]),
        "end": end,
    }
