"""Turns as CSV, one a row."""

import csv
import io
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, BinaryIO

import msgspec

from turntrace.cli import terminal
from turntrace_core import content
from turntrace_exporters.index import Run
from turntrace_exporters.reader.summary import Summary

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def _cell(value: float | str | list[str]) -> str:
    """A spreadsheet takes text that starts like a formula as one, unless a quote comes first."""
    if not isinstance(value, str):
        if not isinstance(value, list):
            return f"{value:.10f}".rstrip("0").rstrip(".")
        value = " ".join(value)
    text = terminal.safe(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _said(run: Run, kind: str) -> list[str]:
    events = run.record["events"]
    return [
        content.as_text(each["content"]) for each in events if each["type"] == kind and each.get("content")
    ]


def _row(run: Run) -> list[Any]:
    turn: Any = run.summary()
    if turn.start_time:
        turn.start_time = datetime.fromtimestamp(turn.start_time, UTC).isoformat(timespec="milliseconds")
    turn.user_input, turn.response = (
        "\n".join(_said(run, "user_input")),
        "".join(_said(run, "llm_response")[-1:]),
    )
    return [
        each if each is None or type(each) is int else _cell(each) for each in msgspec.structs.astuple(turn)
    ]


def write(runs: Iterable[Run], file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    try:
        rows = csv.writer(text)
        rows.writerow(Summary.__struct_fields__)
        rows.writerows(map(_row, runs))
    finally:
        text.detach()
