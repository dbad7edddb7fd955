"""The SQL behind a list of conversations."""

import sqlite3

from msgspec import Struct

from turntrace_exporters.index import sums
from turntrace_exporters.index.filters import Filter, condition
from turntrace_exporters.index.runs import ROWS, Row
from turntrace_exporters.index.sums import Totals
from turntrace_exporters.index.tables import IN_LIST, as_list

_COUNTS = f"""WITH own AS (SELECT id, conversation, time, status FROM turns WHERE conversation {IN_LIST})
    SELECT conversation,
        min(id) FILTER (WHERE (conversation, time) IN (SELECT conversation, min(time) FROM own GROUP BY 1)),
        count(*), sum(status = 'error'), sum(status = 'open'), nullif(min(time), 0), nullif(max(time), 0)
    FROM own GROUP BY 1"""


class Conversation(Struct):
    """The counts cover all of its turns, whatever the filter. `title` is the start of its first turn."""

    conversation_id: str
    title: str
    totals: Totals
    turns: int
    failed_turns: int
    open_turns: int
    start_time: float | None
    last_time: float | None


def newest(db: sqlite3.Connection, only: Filter, count: int) -> list[str]:
    """The ids of those with a turn that matches, text aside; the one with the newest such turn first."""
    where, parameters = condition(db, only)
    seen: dict[str, None] = {}
    sql = f"SELECT conversation FROM turns WHERE {where} ORDER BY time DESC, id DESC"
    for (conversation,) in db.execute(sql, parameters):
        seen[conversation] = None
        if len(seen) >= count:
            break
    return list(seen)


def counted(db: sqlite3.Connection, ids: list[str]) -> list[tuple[Conversation, Row]]:
    """In the order of `ids`, with no title yet; each with its first turn."""
    totals, found = sums.of_conversations(db, ids), {}
    for key, first, *counts in db.execute(_COUNTS, [as_list(ids)]).fetchall():
        row = Row(*db.execute(f"{ROWS} WHERE turns.id = ?", [first]).fetchone())
        found[key] = Conversation(key, "", totals.get(key) or Totals(key), *counts), row
    return [found[key] for key in ids if key in found]
