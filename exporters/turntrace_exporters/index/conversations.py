"""The SQL behind a list of conversations."""

import sqlite3

from msgspec import Struct

from turntrace_exporters.index import sums
from turntrace_exporters.index.filters import Filter, condition
from turntrace_exporters.index.runs import ROWS, Row
from turntrace_exporters.index.sums import Totals
from turntrace_exporters.index.tables import IN_LIST, as_list

_COUNTS = f"""WITH counts AS (
        SELECT conversation, count(*), sum(status = 'error'), sum(status = 'open'), min(time) AS time, max(time)
        FROM turns WHERE conversation {IN_LIST} GROUP BY 1)
    SELECT counts.*, min(id) FROM counts JOIN turns USING (conversation, time) GROUP BY 1"""


class Conversation(Struct):
    """The counts cover all of its turns, whatever the filter. `title` is the start of its first turn."""

    conversation_id: str
    title: str
    turns: int
    failed_turns: int
    open_turns: int
    start_time: float | None
    last_time: float | None
    totals: Totals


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
    for key, turns, failed, still_open, start, last, first in db.execute(_COUNTS, [as_list(ids)]).fetchall():
        own = totals.get(key) or Totals(key)
        conversation = Conversation(key, "", turns, failed, still_open, start or None, last or None, own)
        found[key] = conversation, Row(*db.execute(f"{ROWS} WHERE turns.id = ?", [first]).fetchone())
    return [found[key] for key in ids if key in found]
