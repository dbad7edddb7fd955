"""Which turns a filter keeps, as SQL."""

import sqlite3
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from turntrace_core import codec
from turntrace_exporters.reader.outline import undated


class Filter(Struct, frozen=True, kw_only=True):
    """A turn must match all that is set."""

    conversation: str | None = None
    model: str | None = None
    """A name in any case, with or without its snapshot's date; `*` and `?` are wildcards. So is `tool`."""
    tool: str | None = None
    status: str | None = None
    since: float | None = None
    """Epoch seconds."""
    until: float | None = None
    text: str | None = None
    """Found, in any case, in what the turn added: not in the history or the tools that it sent again."""


EVERYTHING = Filter()


def labels(db: sqlite3.Connection, kind: str, wanted: str | None = None) -> dict[int, str]:
    """The models or tools that have steps, by id."""
    used = "SELECT id, label FROM names WHERE kind = ? AND EXISTS (SELECT 1 FROM steps WHERE name = names.id)"
    found: dict[int, str] = dict(db.execute(used, (kind,)))
    if not wanted:
        return found
    pattern = wanted.casefold().replace("[", "[[]")
    folded = {name: label.casefold() for name, label in found.items()}
    kept = [
        name
        for name, label in folded.items()
        if fnmatchcase(label, pattern) or (kind == "model" and undated(label) == pattern)
    ]
    if not kept and kind == "model":
        kept = [name for name, label in folded.items() if label == undated(pattern.rpartition("/")[2])]
    return {name: found[name] for name in kept}


def among(names: dict[int, str]) -> str:
    return f"name IN ({', '.join(map(str, names))})"


def condition(db: sqlite3.Connection, only: Filter) -> tuple[str, list[Any]]:
    """SQL over `turns` for all of the filter but its text, with its parameters."""
    tests = {
        "conversation = ?": only.conversation and codec.clean(only.conversation),
        "status = ?": only.status,
        "time >= ?": only.since,
        "time > 0 AND time < ?": only.until,
    }
    given = {sql: value for sql, value in tests.items() if value not in (None, "")}
    uses = [
        f"EXISTS (SELECT 1 FROM steps WHERE {among(labels(db, kind, wanted))} AND turn = +turns.id)"
        for kind, wanted in (("model", only.model), ("tool", only.tool))
        if wanted
    ]
    return " AND ".join([*given, *uses]) or "1", list(given.values())
