"""What is recorded of a framework's inputs and outputs: their data, never the machinery among them."""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from turntrace_core import messages, settings
from turntrace_core.records import Json

MAX_DEPTH = 16
MAX_ITEMS = 1000
MAX_MESSAGES = 4
"""Of one list. Each step of an agent is handed the whole history, which its model calls record already."""

_SCALARS = (str, int, float, bool, type(None), Enum, date, time, timedelta, Decimal, UUID, PurePath)
_LISTS = (list, tuple, set, frozenset)
_QUESTIONS = ("input", "question", "query", "user_input", "user_msg", "message", "str_or_query_bundle")


def brief(message: Json) -> Json:
    return {"role": message["role"], "content": "\n".join(map(messages.part_text, message["parts"]))}


def named(value: Any) -> str:
    return f"<{type(value).__name__}>"


def _fields(value: Any) -> Mapping[Any, Any] | None:
    """A field that is kept out of `repr` is usually a secret."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value) if each.repr}
    if isinstance(fields := getattr(type(value), "model_fields", None), dict):
        return {
            name: getattr(value, name, None)
            for name, each in fields.items()
            if each.repr and not each.exclude
        }
    return None


def _items(items: list[Any], own: Callable[[Any], Any], within: tuple[int, ...]) -> list[Any]:
    is_history = len(items) > MAX_MESSAGES and _is_message(own(items[-1]))
    if is_history:
        newest = [_data(item, own, within) for item in items[-MAX_MESSAGES:]]
        return [f"[{len(items) - MAX_MESSAGES} earlier messages]", *newest]
    rest = [f"[{len(items) - MAX_ITEMS} more items]"] if len(items) > MAX_ITEMS else []
    return [_data(item, own, within) for item in items[:MAX_ITEMS]] + rest


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and "content" in value


def _data(value: Any, own: Callable[[Any], Any], within: tuple[int, ...]) -> Any:
    is_dict = type(value) is dict
    if not is_dict and isinstance(value, _SCALARS):
        return value
    if len(within) >= MAX_DEPTH or id(value) in within:
        return named(value)
    within = (*within, id(value))
    if not is_dict:
        if isinstance(value, _LISTS):
            return _items(list(value), own, within)
        if isinstance(value := own(value), str):
            return value
    if (fields := value if type(value) is dict else _fields(value)) is None:
        return named(value)  # Its `repr` may show a key, and its `str` may use up a stream.
    return {
        key: item if type(item) is str else _data(item, own, within) for key, item in list(fields.items())
    }


def data(value: Any, own: Callable[[Any], Any]) -> Any:
    """`own` turns the framework's own types into text or fields, and returns any other value as it is."""
    return _data(value, own, ())


def step_data(value: Any, own: Callable[[Any], Any]) -> Any:
    return data(value, own) if settings.current.capture_content.local else None


def question(given: Any) -> str | None:
    """What the user said, where a run's input shows that plainly. Else the first model call tells."""
    if isinstance(given, dict):
        given = next((given[key] for key in _QUESTIONS if key in given), None)
    return given or None if isinstance(given, str) else None
