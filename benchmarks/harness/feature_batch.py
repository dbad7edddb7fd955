"""What the cases of `features.py` are made of. Each one prepares a batch of work as an app would write it.

A case runs twice: with turntrace on, and in a bare worker where `kit` holds decorators that do nothing.
"""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from harness import workloads
from harness.apis import GPT, Caller, reply_to
from harness.timing import Work
from harness.workloads import WORDS, Scripted, prose
from tests.support.wire import Answer

NON_LATIN = ["注文", "返金の状況", "配送", "고객", "заказ", "возврат", "طلب", "ऑर्डर", "📦", "请检查地址"]
REDACT = {"redact": partial(re.compile(r"\b[\w.]+@\w+\.\w+").sub, "[email]")}

Script = list[tuple[dict, Answer]]

caller = cache(Caller)


@dataclass
class Batch:
    """`size` is how many units of work to make. `shrink` scales an input that is large by itself."""

    kit: Any
    seed: int
    size: int
    shrink: Callable[[int], int]

    def __post_init__(self) -> None:
        self.chance = random.Random(self.seed)

    def text(self, length: int, words: list[str] = WORDS) -> str:
        return prose(self.chance, length, words)

    def long_text(self, length: int, words: list[str] = WORDS) -> str:
        """It repeats itself, since that is far quicker to make."""
        length = self.shrink(length)
        return (self.text(min(length, 8192), words) * (length // 8192 + 1))[:length]

    def rows(self, count: int, words: list[str] = WORDS) -> list[dict]:
        return [{"id": at, "text": self.text(80, words)} for at in range(self.shrink(count))]

    def tree(self, depth: int) -> dict:
        """Like a parsed document: `2 ** depth` leaves."""
        node = {"name": self.text(12), "weight": self.chance.random(), "tags": ["a", "b"], "note": None}
        return node | {"children": [self.tree(depth - 1) for _ in range(2 if depth else 0)]}

    def answer(self, length: int = 200, words: list[str] = WORDS) -> Answer:
        counts = {"input_tokens": self.chance.randint(20, 20000), "output_tokens": length // 4 + 1}
        return Answer(self.text(length, words), **counts)

    def question(self, length: int = 100, words: list[str] = WORDS) -> dict:
        return {"role": "user", "content": self.text(length, words)}

    def small_call(self) -> Scripted:
        return Scripted([self.question()], self.answer())

    def agent_call(self, turns: int = 10, words: list[str] = WORDS) -> Scripted:
        messages = [*workloads.history(self.chance, turns, words), self.question(100, words)]
        return Scripted(messages, self.answer(500, words), workloads.tool_definitions(self.chance))

    def growing(self, calls: int, with_tools: bool = True) -> Script:
        """One conversation, whose requests share their message objects, as an agent's do."""
        messages, made = [self.question()], []
        more = {"tools": workloads.tool_definitions(self.chance)} if with_tools else {}
        for number in range(calls):
            answer = self.answer()
            made.append(({"model": GPT, "messages": messages[:], **more}, answer))
            if with_tools and number < calls - 1:
                asked = (f"call_{self.chance.getrandbits(48):x}", "lookup_0", {"query": answer.text[:30]})
                answer.text, answer.calls = "", [asked]
                messages += workloads.tool_round(*asked, self.text(300))
            else:
                messages += [{"role": "assistant", "content": answer.text}, self.question()]
        return made


@dataclass(frozen=True)
class Case:
    """`rounds` is the most that a slow case gets."""

    title: str
    unit: str
    size: int
    prepare: Callable[[Batch], Work]
    settings: dict[str, Any] = field(default_factory=dict)
    rounds: int = 1000


def queued(script: Script) -> list[dict]:
    """The script's requests, whose replies now wait in the chat client's transport."""
    caller("chat").replies.extend(reply_to(request, answer) for request, answer in script)
    return [request for request, _ in script]
