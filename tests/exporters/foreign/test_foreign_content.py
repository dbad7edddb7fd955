"""What is read from another instrumentation's span, in whatever form it comes."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry import trace

from tests.exporters.foreign.other import say
from tests.support.frameworks import TOOL_TURN
from tests.support.recording import events, logged, types
from turntrace_core import settings as our_settings
from turntrace_exporters import CallExporter


def test_old_attribute_names(library):
    old = {
        "llm.request.type": "chat",
        "gen_ai.system": "Anthropic",
        "gen_ai.request.model": "claude-haiku-4-5",
        "gen_ai.usage.prompt_tokens": 100,
        "gen_ai.usage.cache_read_input_tokens": 10000,
        "gen_ai.usage.completion_tokens": 200,
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Hi",
        "gen_ai.completion.0.content": "Wait",
        "gen_ai.completion.0.tool_calls.0.id": "c1",
        "gen_ai.completion.0.tool_calls.0.name": "add",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"a": 1}',
    }
    with library.span(None, old):
        pass
    library.provider.shutdown()
    [record] = logged(library.folder)
    assert types(record) == ["user_input", "llm_prompt", "llm_response", "tool_call"]
    assert record["events"][3]["arguments"] == {"a": 1}
    totals = record["metadata"]
    assert (totals["status"], totals["usage"]["input_tokens"], totals["cost_usd"]) == (
        "unanswered",
        10100,
        0.0021,
    )


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ([say("user", "Hi")], "Hi"),
        ('[{"role": "user", "content": "Hi"}]', "Hi"),
        ('[{"role":"user","parts":[{"ty', '[{"role":"user","parts":[{"ty'),
    ],
    ids=["structure", "chat shape", "cut"],
)
def test_forms_of_content(library, sent, read):
    library.chat(more={"gen_ai.input.messages": sent})
    assert library.records()[0]["events"][0]["content"] == read


@pytest.mark.parametrize(
    ("more", "cost"),
    [
        ({"gen_ai.usage.cost.amount": 0.5, "gen_ai.usage.cost.source": "provider"}, (0.5, "provider")),
        ({"operation.cost": 0.5}, (0.000024, "local")),
        ({"operation.cost": 0.5, "gen_ai.request.model": "unheard-of"}, (0.5, "local")),
        ({"gen_ai.request.model": "o3", "openai.response.service_tier": "flex"}, (0.00016, "local")),
    ],
)
def test_the_order_of_prices(library, more, cost):
    library.chat(more=more)
    [prompt] = events(library.records()[0], "llm_prompt")
    assert (prompt["cost_usd"], prompt["cost_source"]) == cost


def test_a_failure_is_recorded_without_credentials(library):
    with pytest.raises(ValueError), library.span("invoke_agent"), library.span("chat"):
        raise ValueError("bad key sk-abcdefghijklmnop")
    [record] = library.records()
    assert (record["metadata"]["status"], record["metadata"]["unpriced_calls"]) == ("error", 0)
    assert record["events"][0]["error"] == {"type": "ValueError", "message": "ValueError: bad key [hidden]"}


@pytest.mark.parametrize(
    "setting", [{"capture_content": False}, {"redact": lambda text: text.replace("SECRET", "")}]
)
def test_content_is_switched_off_and_redacted(library, tmp_path, setting):
    our_settings.configure(**setting)
    library.add(CallExporter(tmp_path / "calls.log"))
    with library.span("invoke_agent"):
        library.loop("SECRET", [say("system", "SECRET")])
        with library.span("execute_tool", {"gen_ai.tool.call.arguments": '{"a": "SECRET"}'}) as span:
            span.set_attribute("gen_ai.tool.call.result", "SECRET")
            span.set_status(trace.StatusCode.ERROR, "SECRET")
    [record] = library.records()
    assert types(record) == [*TOOL_TURN, "tool_call", "tool_result"]
    assert "SECRET" not in json.dumps(record) + (tmp_path / "calls.log").read_text()


_KEYS = st.sampled_from(
    [
        "role",
        "parts",
        "type",
        "content",
        "id",
        "name",
        "arguments",
        "response",
        "tool_calls",
        "function",
        "uri",
    ]
)
_WORDS = st.sampled_from(
    ["text", "tool_call", "tool_call_response", "blob", "uri", "tool", "assistant", "\ud800"]
)
_ODD = st.recursive(
    st.none() | st.integers() | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4),
    max_leaves=12,
)
_PARTS = st.lists(
    st.builds(lambda kind, rest: rest | {"type": kind}, _WORDS, st.dictionaries(_KEYS, _ODD)), max_size=2
)
_MESSAGES = _ODD | st.lists(st.fixed_dictionaries({"role": _WORDS, "parts": _PARTS}), max_size=3)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(sent=_MESSAGES, answer=_MESSAGES, other=_ODD)
def test_odd_content_never_costs_the_record(library, tmp_path, sent, answer, other):
    if not (tmp_path / "attached").exists():
        library.add(CallExporter(tmp_path / "calls.log"))
        (tmp_path / "attached").touch()
    before = len(library.records())
    odd = dict.fromkeys(("gen_ai.tool.definitions", "gen_ai.system_instructions"), json.dumps(other))
    with library.span("invoke_agent"):
        library.chat(
            more=odd
            | {"gen_ai.input.messages": json.dumps(sent), "gen_ai.output.messages": json.dumps(answer)}
        )
    [record] = library.records()[before:]
    assert record["metadata"]["cost_usd"] == 0.000024
