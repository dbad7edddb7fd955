"""Seeded properties of turn inference and of stream folding."""

import contextvars
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turntrace
from tests.support import apis
from tests.support.recording import types
from tests.support.wire import Answer
from turntrace_core import turns, wire
from turntrace_core.calls import Call
from turntrace_core.inference import history
from turntrace_core.streams import Follower
from turntrace_exporters import local
from turntrace_instrumentors.translators import anthropic, chat, responses


def call(messages, answer, **options):
    body = apis.CHAT.body | {"messages": messages} | options
    made = Call(chat.API, chat.API.read_request(body), wire.origin("openai"))
    made.bodies.append(reply := apis.CHAT.render(answer))
    made.finish()
    return reply["choices"][0]["message"]


def conversation(chance, secret, shapes):
    """One user's agent, which yields between its steps. All users ask the same, and get the same call ids."""

    def lookup(city, asks_a_model):
        said = asks_a_model and call(
            [{"role": "user", "content": f"About {city}"}], Answer(f"inner {secret}")
        )
        return f"found for {secret}: {said}"

    messages = []
    for _ in range(2):
        messages.append({"role": "user", "content": "Weather?"})
        shapes.append(shape := ["user_input"])
        for _ in range(chance.randint(1, 3)):
            messages.append(
                call(
                    messages, Answer(calls=[("call_0", "lookup", {"city": "Paris"})]), tools=[apis.CHAT.tool]
                )
            )
            yield
            inner = chance.random() < 0.3
            found = (turntrace.tool(lookup) if chance.random() < 0.5 else lookup)("Paris", inner)
            messages.append({"role": "tool", "tool_call_id": "call_0", "content": found})
            shape += ["llm_prompt", "tool_call", *["llm_prompt", "llm_response"] * inner, "tool_result"]
            yield
        messages.append(call(messages, Answer(f"Answer for {secret}"), tools=[apis.CHAT.tool]))
        shape += ["llm_prompt", "llm_response"]
        yield


@pytest.mark.parametrize("tasks", ["own", "lost at each step", "one for all"])
@pytest.mark.parametrize("seed", range(25))
def test_interleaved_users_never_share_a_record_and_every_call_counts_once(seed, tasks):
    turntrace.instrument(trace_dir=None)
    chance, shapes, shared = random.Random(seed), [], contextvars.Context()
    users = [(conversation(chance, f"user{number}", shapes), contextvars.Context()) for number in range(6)]
    while users:
        steps, own = user = chance.choice(users)
        context = {"own": own, "one for all": shared}.get(tasks, contextvars.Context())
        if context.run(next, steps, "over") == "over":
            users.remove(user)
    turns.close_all()
    lines = [line.decode() for line in local.own_records()]
    assert all(len(set(re.findall(r"user\d", line))) <= 1 for line in lines)
    records = [json.loads(line) for line in lines]
    calls = sum(shape.count("llm_prompt") for shape in shapes)
    assert sum(record["metadata"]["usage"].get("input_tokens", 0) for record in records) == 80 * calls
    if tasks == "own":
        assert sorted(map(types, records)) == sorted(shapes)
        assert len({record["conversation_id"] for record in records}) == 6


@pytest.mark.parametrize(
    ("text", "source", "carried"),
    [
        (json.dumps({"said": "Zürich\nis cold"}), "Zürich\nis cold", True),
        ("{'ok': True, 'rest': None}", '{"ok":true}', True),
        (
            "The first forty characters and some more...",
            "The first forty characters and some more of it",
            True,
        ),
        ("account a b c d e f g balance 100", "account a b c d e f g balance 200", False),
        ("sunny", "Paris is sunny", False),
        ("user10", "user1", False),
    ],
)
def test_a_result_carries_its_source_only_whole(text, source, carried):
    assert history.carries(text, source) is carried


ARGUMENTS = st.dictionaries(st.text(max_size=4), st.integers() | st.text(max_size=8), max_size=3)


@pytest.mark.parametrize(
    ("row", "api"),
    [(apis.CHAT, chat.API), (apis.RESPONSES, responses.API), (apis.MESSAGES, anthropic.API)],
    ids=apis.named,
)
@given(
    text=st.text(min_size=1),
    reasoning=st.text(),
    calls=st.lists(ARGUMENTS, max_size=3),
    left_at=st.integers(1, 30),
)
def test_a_stream_folds_to_its_plain_reply_and_its_start_to_the_start(
    row, api, text, reasoning, calls, left_at
):
    answer = Answer(text, [(f"id{at}", f"f{at}", each) for at, each in enumerate(calls)], reasoning=reasoning)
    stream = [event for event in row.render(answer, stream=True) if event != "[DONE]"]
    follower = Follower(Call(api, api.read_request(row.body), wire.origin("openai")))
    for event in stream:
        follower.see(event)
    kept = follower.call.chunks
    follower.end()
    assert len(text) < 12 or str in map(type, kept)
    assert (
        api.read_reply(api.fold(kept))
        == api.read_reply(api.fold(stream))
        == api.read_reply(row.render(answer))
    )
    parts = [part for choice in api.read_reply(api.fold(kept[:left_at])).choices for part in choice["parts"]]
    assert text.startswith("".join(part["content"] for part in parts if part["type"] == "text"))
