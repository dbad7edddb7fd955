"""What the terminal says of a turn: its heading, a node for each step, and its totals."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from turntrace.cli import terminal
from turntrace.cli.screen import Line, joined
from turntrace.cli.terminal import one_line, plural, safe
from turntrace_core import codec, content, messages
from turntrace_core.records import Json
from turntrace_exporters.index import Run
from turntrace_exporters.reader.outline import CALLS, UNKNOWN, Event, Outline, model_name
from turntrace_exporters.reader.prompts import model_calls, once_per_message
from turntrace_exporters.reader.summary import Summary

BRIEF_LINES = 4
BRIEF_CHARACTERS = 300

STATUS_STYLES = {
    "ok": "green",
    "error": "bold red",
    "open": "cyan",
    "unanswered": "yellow",
    "interrupted": "yellow",
}


class Node(Struct):
    """One step. `details` are the lines that go under its title."""

    title: Line
    details: list[Line] = []
    span: str | None = None
    parent: str | None = None
    children: "list[Node]" = []


def _facts(*facts: str | Line | None) -> Line:
    return joined(" · ", *[[(fact, "dim")] if isinstance(fact, str) else fact for fact in facts if fact])


def _tokens(given: int | None, cached: int | None, made: int | None) -> str:
    read = "" if given is None else f"{given:,} in" + (f" ({cached:,} cached)" if cached else "")
    return ", ".join(filter(None, (read, "" if made is None else f"{made:,} out")))


def _cost(amount: float | None, unpriced: int, calls: int) -> Line:
    known = [] if amount is None else [(terminal.dollars(amount), "dim")]
    if not unpriced:
        return known
    missing = "unpriced" if unpriced == calls else plural(unpriced, "unpriced call")
    return [*known, (f" + {missing}" if known else missing, "yellow")]


def _took(seconds: float | None) -> str | None:
    return None if seconds is None else terminal.duration(seconds)


def heading(turn: Summary) -> Line:
    return joined(
        "  ",
        [(one_line(turn.run_id), "bold")],
        [(turn.status, STATUS_STYLES[turn.status])],
        [(one_line(turn.name) if turn.name and not turn.user_input else "", "")],
        [(terminal.moment(turn.start_time) if turn.start_time else "", "dim")],
        [(one_line(turn.conversation_id) if turn.conversation_id != turn.run_id else "", "dim")],
    )


def in_short(turn: Summary) -> Line:
    cost = "" if turn.cost_usd is None else terminal.dollars(turn.cost_usd)
    if turn.unpriced_calls:
        cost = f"{cost}+?" if cost else "?"
    return [
        (one_line(turn.run_id), "bold"),
        (f"  {terminal.moment(turn.start_time)[5:16]}" if turn.start_time else "", "dim"),
        (f"  {cost:<10}", "dim"),
        ("" if turn.status == "ok" else f" [{turn.status}]", STATUS_STYLES[turn.status]),
        (f" {one_line(turn.user_input or turn.name or ', '.join(turn.tools or turn.models))}", ""),
        (f" → {one_line(turn.response)}" if turn.response else "", "dim"),
    ]


class Steps:
    """Turns a record's events into nodes. `full`: no text is cut. `prompts`: each call shows all it was sent."""

    def __init__(self, run: Run, full: bool = False, prompts: bool = False) -> None:
        self._full = full
        self._outline: Outline = run.outline
        self._events: list[Json] = run.record["events"]
        self._prompts = dict(self._prompt_lines(run.record)) if prompts else {}

    def text(self, value: Any, style: str = "") -> Line:
        whole = content.as_text(value).strip()
        if self._full:
            return [(safe(whole), style)]
        shown = "\n".join(whole[:BRIEF_CHARACTERS].split("\n")[:BRIEF_LINES]).rstrip()
        rest = f"… +{len(whole) - len(shown):,} characters" if shown != whole else ""
        return [(safe(shown), style), (rest, "dim")]

    def _labelled(self, label: str, value: Any, style: str, text_style: str = "") -> Line:
        return [(f"{one_line(label)}  ", style), *self.text(value, text_style)]

    def failure(self, error: Any) -> list[Line]:
        if isinstance(error, dict):
            error = ": ".join(
                content.as_text(part) for part in (error.get("type"), error.get("message")) if part
            )
        return [self._labelled("error", error, "bold red", "red")] if error else []

    def _message(self, message: Json) -> list[Line]:
        try:
            said = "\n".join(map(messages.part_text, message["parts"]))
        except (KeyError, TypeError):  # Another tool wrote it, with parts of its own.
            said = message["parts"]
        return [self._labelled(f"{message.get('role')}:", said, "dim")]

    def _prompt_lines(self, record: Json) -> Iterator[tuple[int, list[Line]]]:
        lines_of = once_per_message(self._message)
        for call in model_calls(record):
            names = ", ".join(str(tool.get("name") or tool.get("type")) for tool in call.tools)
            tools = [self._labelled("tools", names, "dim")] if call.tools else []
            yield call.position, tools + lines_of(call.messages)

    def _call(self, position: int) -> Node:
        event, numbers = self._events[position], self._outline.events[position]
        usage, first = numbers.usage, event.get("time_to_first_chunk_s")
        facts = _facts(
            "embedding" if event["type"] == "embedding" else None,
            _tokens(usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) if usage else None,
            "estimated" if event.get("usage_estimated") else None,
            _cost(numbers.cost_usd, bool(numbers.unpriced), 1),
            _took(numbers.duration_s),
            f"first chunk {terminal.duration(first)}" if self._full and isinstance(first, float) else None,
            *([(remark, "yellow")] for remark in _remarks(event)),
        )
        name = one_line(model_name(numbers.model, numbers.response_model))
        title = [("model", "magenta"), (f"  {name}  ", ""), *facts]
        return Node(title, self._prompts.get(position, []) + self.failure(event.get("error")))

    def _tool(self, call: Json | None, result: Json | None, numbers: Event) -> Node:
        title = [("tool", "yellow"), (f"  {one_line(numbers.tool_name or UNKNOWN)}", "")]
        if call is not None:
            given = call.get("raw_arguments", call.get("arguments") or {})
            if isinstance(given, dict):
                given = ", ".join(f"{name}={codec.encode(value).decode()}" for name, value in given.items())
            title += [("(", ""), *self.text(given), (")", "")]
        if result is None:
            return Node(title)
        took = _took(numbers.duration_s)
        at_most = "up to " if result.get("inferred") and took and took[0] != "<" else ""
        title.append((f"  {at_most}{took}" if took else "", "dim"))
        said, error = result.get("content"), result.get("error")
        repeats = isinstance(error, dict) and error.get("message") == said
        details = [[("→ ", "dim"), *self.text(said)]] if said and not repeats else []
        return Node(title, details + self.failure(error))

    def _other(self, position: int) -> Node:
        event = self._events[position]
        match event["type"]:
            case "user_input":
                return Node(self._labelled("user", event.get("content") or "", "bold blue"))
            case "llm_response":
                said = self._labelled("assistant", event.get("content") or "", "bold green")
                thought = event.get("reasoning")
                return Node(
                    said, [self._labelled("reasoning", thought, "dim", "dim italic")] if thought else []
                )
            case "log":
                name = f"log {event['name']}" if event.get("name") else "log"
                return Node(self._labelled(name, event.get("value"), "cyan"))
            case "step":
                kind = event.get("kind")
                title = self._labelled(
                    str(kind) if kind not in (None, "function") else "step", event.get("name"), "cyan"
                )
                title.append((f"  {_took(self._outline.events[position].duration_s) or ''}", "dim"))
                shown = ("input", "output") if self._full else ()
                details = [
                    self._labelled(key, event[key], "dim") for key in shown if event.get(key) is not None
                ]
                return Node(title, details + self.failure(event.get("error")))
        rest = {key: value for key, value in event.items() if key != "type"}
        return Node(self._labelled(event["type"], event.get("content", rest), "cyan"))

    def node(self, position: int) -> Node:
        """One event by itself."""
        event, numbers = self._events[position], self._outline.events[position]
        if event["type"] == "tool_call":
            return self._tool(event, None, numbers)
        if event["type"] == "tool_result":
            return self._tool(None, event, numbers)
        return self._call(position) if event["type"] in CALLS else self._other(position)

    def flat(self) -> list[Node]:
        """A tool's call and result make one node. Replies and tool calls go beside their model call."""
        nodes: list[Node] = []
        asked: dict[str, list[tuple[int, Json]]] = {}
        beside: dict[str, str] = {}
        for position, event in enumerate(self._events):
            key, parent = (
                str(event.get("call_id") or event.get("tool_name")),
                str(event.get("parent_span_id")),
            )
            if event["type"] == "tool_result" and asked.get(key):
                at, call = asked[key].pop(0)
                node = nodes[at] = self._tool(call, event, self._outline.events[position])
            else:
                if event["type"] == "tool_call":
                    asked.setdefault(key, []).append((len(nodes), event))
                nodes.append(node := self.node(position))
            node.parent = beside.get(parent, parent)
            if event.get("span_id"):
                node.span = str(event["span_id"])
                if event["type"] in CALLS:
                    beside[node.span] = node.parent
        return nodes


def _remarks(event: Json) -> Iterator[str]:
    if isinstance(retries := event.get("retries"), int) and retries:
        yield "1 retry" if retries == 1 else f"{retries} retries"
    if event.get("finish_reason") in ("length", "content_filter"):
        yield f"stopped: {event['finish_reason']}"
    if event.get("incomplete"):
        yield "incomplete"
    if event.get("original") is not None:
        yield "edited"


def server_logs(steps: Steps, traces: Any) -> Iterator[Node]:
    for trace in traces if isinstance(traces, list) else ():
        match trace:
            case {"message": {"method": "notifications/message", "params": {"data": data, **params}}}:
                label = one_line(f"{trace.get('server')} {params.get('level', 'log')}")
                yield Node([(f"{label}  ", "cyan"), *steps.text(data)], parent=str(trace.get("span_id")))


def ending(steps: Steps, run: Run, turn: Summary) -> Node:
    """The totals, and the turn's failure unless a step has shown it."""
    error, app = run.record["metadata"].get("error"), run.record["metadata"].get("app")
    is_shown = any(event.get("error") == error for event in run.record["events"])
    counts = (
        plural(turn.calls, "model call"),
        plural(turn.tool_calls, "tool call") if turn.tool_calls else "",
    )
    details = [] if is_shown else steps.failure(error)
    if app:
        details.append([("app  ", "dim"), *steps.text(app, "dim")])
    totals = _facts(
        ", ".join(filter(None, counts)),
        _tokens(turn.input_tokens, turn.cache_read_tokens, turn.output_tokens),
        _cost(turn.cost_usd, turn.unpriced_calls, turn.calls),
        _took(turn.duration_s),
    )
    return Node(totals, details)
