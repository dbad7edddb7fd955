"""What lists show of a turn."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from turntrace_core import content
from turntrace_core.records import Json, Status
from turntrace_exporters.reader.outline import CALLS, UNKNOWN, Outline, model_name

PREVIEW = 200


class Summary(Struct):
    """None stands for unknown. `run_id` is the `turn_id`, with a suffix in records where that may repeat."""

    run_id: str
    turn_id: str
    conversation_id: str
    status: Status
    name: str | None
    start_time: float | None
    duration_s: float | None
    user_input: str
    """The start of the turn's first input, on one line; `response` is that of its last reply."""
    response: str
    models: list[str]
    tools: list[str]
    calls: int
    tool_calls: int
    errors: int
    unpriced_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cost_usd: float | None


def known_sum(values: Iterable[Any]) -> Any:
    known = [value for value in values if value is not None]
    return round(sum(known), 10) if known else None


def _preview(events: Iterable[Json], kind: str) -> str:
    for event in events:
        if event["type"] == kind and (said := event.get("content")):
            return " ".join(content.as_text(said)[: PREVIEW * 4].split())[:PREVIEW]
    return ""


def _name(record: Json) -> str | None:
    name = record["metadata"].get("name")
    return name if isinstance(name, str) else None


def title(record: Json) -> str:
    events = record["events"]
    return _preview(events, "user_input") or _name(record) or _preview(reversed(events), "llm_response")


def summarise(run_id: str, outline: Outline, record: Json) -> Summary:
    calls = [event for event in outline.events if event.type in CALLS]
    usages = [call.usage for call in calls if call.usage]
    tools = [event for event in outline.events if event.type in ("tool_call", "tool_result")]
    duration = record["metadata"].get("duration_s")
    return Summary(
        run_id,
        str(outline.turn_id),
        str(outline.conversation_id),
        outline.status,
        _name(record),
        outline.start_time,
        duration if type(duration) in (int, float) and 0 <= duration < 1e9 else None,
        _preview(record["events"], "user_input"),
        _preview(reversed(record["events"]), "llm_response"),
        list(dict.fromkeys(model_name(call.model, call.response_model) for call in calls)),
        list(dict.fromkeys(event.tool_name or UNKNOWN for event in tools)),
        len(calls),
        sum(event.type == "tool_call" for event in tools),
        sum(bool(event.error) for event in outline.events),
        sum(outline.is_unpriced(call) for call in calls),
        known_sum([usage.input_tokens for usage in usages]),
        known_sum([usage.output_tokens for usage in usages]),
        known_sum([usage.cache_read_tokens or 0 for usage in usages]),
        known_sum([call.cost_usd for call in calls]),
    )
