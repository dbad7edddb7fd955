"""Logs of several shapes, for the reading benchmark: `python -m harness.sample_logs SHAPE FOLDER MEGABYTES`.

Each is made of real records: the openai SDK talks to the tests' scripted server, and those turns are repeated with
new ids, times and durations.
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path

import msgspec

DAYS = 30
MODELS = ["gpt-4o-mini", "gpt-4o", "o3", "gpt-5"]
TOOLS = ["search", "calculator", "read_file", "weather", "send_mail"]
LATIN = "the order invoice Zürich of customer report and total price to 東京 shipped"
NON_LATIN = "Заказ счёт клиента 報告 合計 価格 発送済み الطلب الفاتورة Παραγγελία आदेश 주문 🚚"


class Agent:
    """Holds one conversation at a time with the scripted server."""

    def __init__(self, server, words):
        import openai

        self.server, self.words, self.chance, self.calls = server, words.split(), random.Random(1), count()
        self.client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        schema = {"type": "object", "properties": {"query": {"type": "string"}}}
        self.tools = [
            {
                "type": "function",
                "function": {"name": name, "description": self.text(30), "parameters": schema},
            }
            for name in TOOLS
        ]

    def text(self, words):
        return " ".join(self.chance.choices(self.words, k=self.chance.randint(words // 4, words)))

    def ask(self, question):
        messages = [{"role": "user", "content": question}]
        self.client.chat.completions.create(model=self.chance.choice(MODELS), messages=messages)

    def converse(self, tool_calls):
        """One turn for each number of tool calls."""
        from tests.support.wire import Answer

        chance = self.chance
        model, history = chance.choice(MODELS), [{"role": "system", "content": self.text(80)}]
        for steps in tool_calls:
            history.append({"role": "user", "content": self.text(40)})
            for left in range(steps, -1, -1):
                call = (f"call_{next(self.calls)}", chance.choice(TOOLS), {"query": self.text(8)})
                tokens = {"input_tokens": chance.randint(200, 9000), "output_tokens": chance.randint(10, 900)}
                self.server.queue(
                    Answer(calls=[call], **tokens) if left else Answer(self.text(120), **tokens)
                )
                # In `extra_body`, a long history is spared the SDK's slow check of its types.
                reply = self.client.chat.completions.create(
                    model=model, messages=[], tools=self.tools, extra_body={"messages": history}
                )
                self.server.requests.clear()
                history.append(reply.choices[0].message.model_dump(exclude_none=True))
                if left:
                    history.append({"role": "tool", "tool_call_id": call[0], "content": self.text(150)})

    def conversations(self):
        for _ in range(60):
            self.converse([self.chance.randint(0, 3) for _ in range(self.chance.randint(1, 4))])

    def short_calls(self):
        for _ in range(60):
            self.ask(self.text(12))

    def large_prompts(self):
        for _ in range(4):
            self.ask(" ".join(self.chance.choices(self.words, k=160_000)))


@dataclass
class Shape:
    about: str
    record: Callable[[Agent], object]
    words: str = LATIN
    file_bytes: int = 128 * 2**20
    repeats: bool = True
    one_conversation: bool = False


SHAPES = {
    "tiny": Shape("three turns", lambda agent: agent.converse([1, 0, 2]), repeats=False),
    "agent": Shape("conversations of up to four turns, with tools", Agent.conversations),
    "small": Shape("one short call a turn, each a conversation of its own", Agent.short_calls),
    "thread": Shape("the same turns, all in one conversation", Agent.short_calls, one_conversation=True),
    "non-latin": Shape("agent turns in seven scripts", Agent.conversations, NON_LATIN),
    "long": Shape("turns of 1,000 steps", lambda agent: agent.converse([500])),
    "prompts": Shape("prompts of 1 MB", Agent.large_prompts),
    "files": Shape("agent turns in files of 20 kB", Agent.conversations, file_bytes=20_000),
}


def _samples(shape):
    import turntrace
    from tests.support.server import ModelServer

    server = ModelServer()
    with tempfile.TemporaryDirectory() as scratch:
        turntrace.instrument(trace_dir=scratch)
        shape.record(Agent(server, shape.words))
        turntrace.uninstrument()
        server.stop()
        return list(turntrace.read(scratch))


def _lines(shape, size):
    """Their times are spread over the last `DAYS` days."""
    samples, chance, written, start = _samples(shape), random.Random(2), 0, time.time() - DAYS * 86400
    conversations = {}
    for record in cycle(samples) if shape.repeats else samples:
        if record is samples[0] and not shape.one_conversation:
            conversations.clear()
        record["metadata"]["start_time"] = when = start + DAYS * 86400 * written / size
        for event in record["events"]:
            event["timestamp"] = when
            if "duration_s" in event:
                event["start_time"], event["duration_s"] = when, round(chance.lognormvariate(0, 0.8), 6)
        conversation = conversations.setdefault(
            shape.one_conversation or record["conversation_id"], f"conv_{chance.getrandbits(64):016x}"
        )
        ids = {"conversation_id": conversation, "turn_id": f"turn_{chance.getrandbits(64):016x}"}
        yield (line := msgspec.json.encode(record | ids) + b"\n")
        if (written := written + len(line)) >= size:
            return


def write(shape, folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    lines = _lines(shape, size)
    for number, first in enumerate(lines):
        with (folder / f"turns-20270101-000000-{number:06}-bench.jsonl").open("wb") as file:
            file.write(first)
            while file.tell() < shape.file_bytes and (line := next(lines, None)):
                file.write(line)


if __name__ == "__main__":
    write(SHAPES[sys.argv[1]], Path(sys.argv[2]), float(sys.argv[3]) * 1e6)
