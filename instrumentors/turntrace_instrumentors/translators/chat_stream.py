"""Adds up the chunks of a Chat Completions or legacy completions stream."""

import base64
from collections import defaultdict
from contextlib import suppress
from itertools import groupby
from typing import Any

from turntrace_core import content
from turntrace_core.records import Json
from turntrace_instrumentors.translators.reading import count, obj, objects, text

_TEXTS = ("content", "reasoning_content", "reasoning", "refusal")
_OUTPUTS = (*_TEXTS, "tool_calls", "function_call", "audio", "images")
_SAID_ONCE = ("id", "model", "service_tier", "system_fingerprint", "error")


class _ToolCall:
    def __init__(self) -> None:
        self.id, self.name, self.is_custom = "", "", False
        self.arguments: list[str] = []

    def add(self, fragment: Json) -> None:
        self.id = self.id or text(fragment.get("id"))
        self.is_custom |= bool(fragment.get("custom"))
        function = obj(fragment.get("function") or fragment.get("custom"))
        if (name := text(function.get("name"))) != self.name:  # Some servers repeat it in every fragment.
            self.name += name
        if (arguments := function.get("arguments", function.get("input"))) is not None:
            self.arguments.append(content.as_text(arguments))

    def whole(self) -> Json:
        kind, field = ("custom", "input") if self.is_custom else ("function", "arguments")
        return {"id": self.id, "type": kind, kind: {"name": self.name, field: "".join(self.arguments)}}


class _Choice:
    def __init__(self) -> None:
        self.texts: defaultdict[str, list[str]] = defaultdict(list)
        self.calls: list[_ToolCall] = []
        self.by_index: dict[int | None, _ToolCall] = {}
        self.parts: list[Any] = []
        self.audio = bytearray()
        self.ending: Json = {}

    def _call_for(self, fragment: Json) -> _ToolCall:
        """Servers leave out the index, or give every call the same. Then a new id or name starts a new call."""
        index, call_id = count(fragment.get("index")), text(fragment.get("id"))
        name = text(obj(fragment.get("function")).get("name"))
        call = self.by_index.get(index) or (self.calls[-1] if index is None and self.calls else None)
        if call is not None and call_id and call.id and call_id != call.id:
            call = next((each for each in self.calls if each.id == call_id), None if name else call)
        elif call is not None and name and not call_id and "".join(call.arguments[-1:]).endswith("}"):
            call = None if index is None or not call.id else call
        if call is None:
            self.calls.append(call := _ToolCall())
        self.by_index[index] = call
        return call

    def add(self, key: str, value: Any) -> None:
        if key == "tool_calls":
            for fragment in objects(value):
                self._call_for(fragment).add(fragment)
        elif key == "function_call":
            self._call_for({"index": 0}).add({"function": value})
        elif key == "audio":
            self.texts["content"].append(text(obj(value).get("transcript")))
            with suppress(ValueError):
                self.audio += base64.b64decode(text(obj(value).get("data")))
        elif key in ("content", "images"):
            self.parts += objects(value)

    def whole(self) -> Json:
        message: Json = {key: "".join(self.texts[key]) for key in _TEXTS if key in self.texts}
        message |= {
            "role": "assistant",
            "tool_calls": [call.whole() for call in self.calls],
            "images": self.parts,
        }
        if self.audio:
            message["audio"] = {"data": base64.b64encode(self.audio).decode()}
        return {**self.ending, "message": message, "text": "".join(self.texts["text"])}


def more(chunk: Any, last: Any) -> Any:
    """A piece of the first choice's text, from a chunk that holds nothing else."""
    (choice,) = chunk["choices"]
    delta = choice["delta"]
    if len(delta) == 1 and not (choice.get("index") or choice.get("finish_reason") or chunk.get("usage")):
        return delta.get("content")
    return None


def _add(chunk: Json, choices: defaultdict[int, _Choice], usage: Json) -> None:
    if "usage" in chunk and (counts := chunk["usage"]):
        # Counts are running totals, and a later chunk may leave some out.
        usage.update({key: value for key, value in obj(counts).items() if value or key not in usage})
    given = chunk.get("choices")
    for fragment in given if type(given) is list else ():
        if type(fragment) is not dict:
            continue
        index = fragment.get("index")
        choice = choices[index if type(index) is int else 0]
        if fragment.get("finish_reason"):
            choice.ending = fragment
        delta = fragment.get("delta")
        for key, value in delta.items() if type(delta) is dict else (("text", fragment.get("text")),):
            if type(value) is str:
                choice.texts[key].append(value)
            elif value:
                choice.add(key, value)


def fold(events: list[Any]) -> Json:
    choices: defaultdict[int, _Choice] = defaultdict(_Choice)
    usage: Json = {}
    chunks: list[Json] = []
    for kind, run in groupby(events, type):
        if kind is str:
            choices[0].texts["content"] += run
        elif kind is dict:
            for chunk in run:
                chunks.append(chunk)
                _add(chunk, choices, usage)
    ends = chunks[:2] + chunks[-3:]  # Azure's first chunk has a blank id and model.
    body: Json = {key: chunk[key] for chunk in ends for key in _SAID_ONCE if chunk.get(key)}
    if not usage and chunks:
        usage = obj(obj(chunks[-1].get("x_groq")).get("usage")) or obj(
            choices[0].ending.get("usage") if 0 in choices else None
        )
    return body | {"usage": usage, "choices": [choices[index].whole() for index in sorted(choices)]}


def has_output(chunk: Json) -> bool:
    return any(
        choice.get("text") or any(map(obj(choice.get("delta")).get, _OUTPUTS))
        for choice in objects(chunk.get("choices"))
    )


def is_whole(chunks: list[Any]) -> bool:
    """The usage chunk, which has no choices, comes last. Apps stop reading there."""
    if (
        len(chunks) < 2
        or obj(chunks[-1]).get("choices") != []
        or not obj(chunks[-1].get("usage")).get("total_tokens")
    ):
        return False
    return any(choice.get("finish_reason") for choice in objects(obj(chunks[-2]).get("choices")))
