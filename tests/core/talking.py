"""A small agent on Chat Completions, for the tests of turn inference."""

import json

from tests.support.wire import Answer

MODEL = "gpt-4o-mini"
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {}}} for name in ("lookup", "translate")
]


def user(text):
    return {"role": "user", "content": text}


def asks(name="lookup", **arguments):
    return Answer(calls=[("call_0", name, arguments or {"city": "Paris"})])


def result(text, call_id="call_0"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def run_turn(say, history, question, run=lambda **arguments: "sunny"):
    history.append(user(question))
    while calls := say(history, tools=TOOLS).tool_calls:
        history += [result(run(**json.loads(call.function.arguments)), call.id) for call in calls]
