"""Another instrumentation, whose spans are made by hand."""

import json
from contextlib import contextmanager

import msgspec
from opentelemetry.sdk.trace import TracerProvider

from tests.support.recording import logged
from turntrace._sdk import OwnIds
from turntrace_core.records import TurnRecord


def say(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def ask(call_id="c1", name="add"):
    return {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": call_id, "name": name, "arguments": {"a": 1}}],
    }


def result(text, call_id="c1"):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": text}]}


class Library:
    """Makes spans as another instrumentor would."""

    def __init__(self, folder, processor):
        self.folder, self.processor = folder, processor
        # Hypothesis seeds the `random` module, so the stock ids would repeat those of other tests.
        self.provider = TracerProvider(shutdown_on_exit=False, id_generator=OwnIds())
        self.tracer = self.provider.get_tracer("other")

    def add(self, exporter):
        self.provider.add_span_processor(self.processor(exporter))

    @contextmanager
    def span(self, operation=None, more=None):
        attributes = ({"gen_ai.operation.name": operation} if operation else {}) | (more or {})
        with self.tracer.start_as_current_span(operation or "work", attributes=attributes) as span:
            yield span

    def call(self, sent=None, answer=None, more=None):
        attributes = {
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.usage.input_tokens": 80,
            "gen_ai.usage.output_tokens": 20,
        }
        if sent:
            attributes["gen_ai.input.messages"] = json.dumps(sent)
            attributes["gen_ai.output.messages"] = json.dumps([answer])
        return self.span("chat", attributes | (more or {}))

    def chat(self, *args, **kwargs):
        with self.call(*args, **kwargs):
            pass

    def tool(self, gave="3", call_id="c1"):
        named = {"gen_ai.tool.name": "add", "gen_ai.tool.call.id": call_id, "gen_ai.tool.call.result": gave}
        return self.span("execute_tool", named)

    def loop(self, question="1 + 2?", earlier=(), with_tool_span=True):
        sent = [*earlier, say("user", question)]
        self.chat(sent, ask())
        if with_tool_span:
            with self.tool():
                pass
        self.chat([*sent, ask(), result("3")], say("assistant", "It is 3."))
        return [*sent, ask(), result("3"), say("assistant", "It is 3.")]

    def records(self):
        self.provider.force_flush()
        found = logged(self.folder)
        msgspec.convert(found, list[TurnRecord])
        return found
