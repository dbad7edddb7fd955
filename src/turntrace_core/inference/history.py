"""A request's history as a row of hashes, to tell which earlier exchange it extends.

System messages, reasoning and text beside tool calls get no mark, since apps change or drop them. Tool
traffic gets negative marks, so that it can be left out of a comparison.
"""

import re
from collections.abc import Iterable, Sequence

from turntrace_core import content, messages
from turntrace_core.records import Json
from turntrace_core.resent import Known

_POSITIVE = 2**62 - 1
_WORD = re.compile(r"\w+")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_TELLING_LENGTH = 40


def marks_of(message: Json) -> list[int]:
    role, marks, spoken = message["role"], [], []
    if role in messages.SYSTEM_ROLES:
        return []
    for part in message["parts"]:
        kind = part["type"]
        if kind == "text":
            spoken.append(part["content"])
        elif kind == "tool_call":
            marks.append(~(hash(part["name"]) & _POSITIVE))
        elif kind == "tool_call_response":
            response = part["response"]
            text = response if type(response) is str else messages.part_text(part)
            marks.append(~(hash((part["id"], text)) & _POSITIVE))
        elif role == "user":
            spoken.append(content.as_text(part.get("content") or part.get("uri") or part.get("file_id")))
    if spoken and not (marks and role == "assistant"):
        marks.append(hash((role, "".join(spoken).strip())) & _POSITIVE)
    return marks


class History:
    """A request's messages, split after the model's last reply."""

    __slots__ = ("_fresh_from", "asked", "fresh", "key", "marks", "question", "system")

    def __init__(self, given: list[Json]) -> None:
        # A last message of the assistant's is the start of the reply that the app wants, not a past reply.
        split = len(given) - 1
        while split > 0 and given[split - 1]["role"] != "assistant":
            split -= 1
        self.marks: list[int] = []
        self.question = 0
        """The mark of the user's last message."""
        self.asked: list[int] = []
        """The history as it was when the model last replied."""
        self.key: tuple[int, int] | None = None
        """The last exchange: what was asked, and how the reply ended."""
        self.fresh = given
        if split > 0:
            self._read(given[: split - 1])
            self.asked = self.marks[:]
            self._read(given[split - 1 : split])
            self.key = (self.question, self.marks[-1]) if self.marks else None
            self.fresh = given[split:]
        self._fresh_from = len(self.marks)
        self._read(self.fresh)
        self.system = 0
        """It may change from call to call, but it may also be all that tells two users apart."""
        for message in given[:2]:
            if message["role"] in messages.SYSTEM_ROLES:
                self.system = hash((self.system, messages.said(message)))

    @property
    def has_results(self) -> bool:
        return min(self.marks[self._fresh_from :], default=0) < 0

    def inherit(self, marks: Sequence[int], question: int) -> None:
        """Put first what the provider holds: the app may send it whole next time."""
        self.marks[:0] = marks
        self._fresh_from += len(marks)
        self.question = self.question or question

    def _read(self, given: list[Json]) -> None:
        for message in given:
            if type(message) is not Known:
                marks = marks_of(message)
            else:
                marks = message.marks = message.marks or marks_of(message)
            self.marks += marks
            if marks and marks[-1] >= 0 and message["role"] == "user":
                self.question = marks[-1]


def is_within(part: Iterable[int], whole: Iterable[int]) -> bool:
    """Whether `part` is `whole` with some marks left out: the app may have trimmed its history."""
    rest = iter(whole)
    return all(mark in rest for mark in part)


def says_the_same(asked: Sequence[int], known: Sequence[int]) -> bool:
    """The same, apart from tool traffic, and from older messages that the app has brought back."""
    spoken, known_spoken = [mark for mark in asked if mark >= 0], [mark for mark in known if mark >= 0]
    return is_within(spoken, known_spoken) or spoken[-len(known_spoken) :] == known_spoken


def _words(text: str) -> set[str]:
    unescaped = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)
    return set(_WORD.findall(unescaped.lower())) - {"none", "null"}


def carries(text: str, source: str) -> bool:
    """Whether `text` holds `source`, which may have been quoted, wrapped or shortened.

    Every word must be there: two users' results may differ in one number.
    """
    if len(shortened := text.strip().removesuffix("...")) >= _TELLING_LENGTH and shortened in source:
        return True
    return _words(source) <= _words(text)
