"""Whether a turn holds a text. An exported page has no Python, so `embedded.js` follows the same rules."""

import re
from collections.abc import Iterator
from typing import Any

from turntrace_core import codec
from turntrace_core.records import Json

_NOT_SEARCHED = frozenset(
    ("type", "messages", "messages_replaced", "tools", "original", "span_id", "parent_span_id")
)


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
        elif type(value) is int:
            yield str(value)


def _folded(text: str) -> str:
    """A capital sigma's `lower` depends on whether it ends a word, which a part of a word cannot tell."""
    return text.lower().replace("\N{GREEK SMALL LETTER FINAL SIGMA}", "\N{GREEK SMALL LETTER SIGMA}")


class Search:
    """Finds a text in any case. `may_be_in` rules out most records before they are decoded."""

    def __init__(self, text: str) -> None:
        self._text = _folded(codec.clean(text))
        self._encoded = codec.encode(self._text)[1:-1]
        self._escaped = self._encoded.decode()
        # Other writers escape what we leave as it is.
        self._other_escapes = re.compile(rb"\\[u/]" if "/" in text else rb"\\u")
        self._has_other_cases = any(each.lower() != each.upper() for each in text if not each.isascii())

    def may_be_in(self, data: bytes) -> bool:
        if self._has_other_cases and not data.isascii():  # The `lower` of bytes knows only A to Z.
            found = self._escaped in _folded(data.decode(errors="replace"))
        else:
            found = self._encoded in data.lower()
        return found or self._other_escapes.search(data) is not None

    def is_in(self, record: Json) -> bool:
        metadata = record["metadata"]
        searched = [
            record["conversation_id"],
            record["turn_id"],
            [metadata.get(key) for key in ("name", "error", "app", "trace_id")]
            if "format" in metadata
            else metadata,
            [value for event in record["events"] for key, value in event.items() if key not in _NOT_SEARCHED],
            record["mcp_traces"],
        ]
        return any(self._text in _folded(text) for text in _strings(searched))
