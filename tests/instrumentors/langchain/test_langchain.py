"""LangChain's chains, models and retrievers, on the real framework."""

import asyncio
import gc
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import openai
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.language_models import LLM, GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_openai import OpenAI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import turntrace
from tests.instrumentors.langchain.runnables import (
    COST,
    MODEL,
    WAYS,
    agent,
    drive,
    seen,
)
from tests.support.frameworks import TOOL_TURN, ancestors, assert_no_context, said
from tests.support.recording import events, logged, run, types
from tests.support.server import failure
from turntrace_core import janitor
from turntrace_exporters import TurnExporter
from turntrace_instrumentors import run_tree
from turntrace_instrumentors.langchain import CallbackHandler


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query):
        openai.OpenAI().embeddings.create(model="text-embedding-3-small", input=query)
        return [Document(f"About {query}", metadata={"page": 1})]


@pytest.mark.parametrize("way", WAYS)
def test_each_run_of_a_chain_is_one_turn_and_one_trace(model, recording, way):
    chain = ChatPromptTemplate([("user", "{question}")]) | model | StrOutputParser()
    asyncio.run(drive(chain, way, [{"question": "One"}, {"question": "Two"}]))
    records = sorted(recording.records(), key=lambda record: events(record, "user_input")[0]["content"])
    assert len(records) == 2
    for question, record in zip(("One", "Two"), records, strict=True):
        assert said(record) == ["user_input", "llm_prompt", "llm_response"]
        (call,), by_name = (
            events(record, "llm_prompt"),
            {step["name"]: step for step in events(record, "step")},
        )
        assert (call["content"], ancestors(record, call)) == (f"user: {question}", ["RunnableSequence"])
        assert by_name.keys() == {"ChatPromptTemplate", "StrOutputParser", "RunnableSequence"}
        whole = by_name["RunnableSequence"]
        assert (whole["input"], whole["output"]) == ({"question": question}, "Hello there, friend.")
        assert (record["metadata"]["status"], record["metadata"]["cost_usd"]) == ("ok", COST)
    assert sorted(Counter(span.context.trace_id for span in recording.spans()).values()) == [5, 5]


@pytest.mark.parametrize("way", WAYS)
def test_a_bare_model_call_is_a_turn(model, recording, way):
    asyncio.run(drive(model, way, ["One", "Two"]))
    records = recording.records()
    assert [types(record) for record in records] == [["user_input", "llm_prompt", "llm_response"]] * 2
    assert [record["metadata"]["cost_usd"] for record in records] == [COST] * 2
    assert {record["events"][-1]["content"] for record in records} == {"Hello there, friend."}


@pytest.mark.filterwarnings("ignore:.*(beta|experimental)")
@pytest.mark.parametrize("is_async", [False, True])
def test_content_block_streams_count_once(model, recording, is_async):
    async def read():
        return await (await model.astream_events("Hi", version="v3"))

    asyncio.run(read()) if is_async else model.stream_events("Hi", version="v3").output
    assert [record["metadata"]["cost_usd"] for record in recording.records()] == [COST]


class Parrot(LLM):
    _llm_type = "parrot"

    def _call(self, prompt, stop=None, run_manager=None, **options):
        return prompt


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_text_models(server, recording, way):
    chain = Parrot() | OpenAI(model=MODEL, http_async_client=openai.DefaultAsyncHttpxClient())
    asyncio.run(drive(chain, way, ["Hello"]))
    (record,) = recording.records()
    assert [(call["model"], call["content"]) for call in events(record, "llm_prompt")] == [
        ("Parrot", "user: Hello"),
        (MODEL, "user: Hello"),
    ]


def test_several_prompts_in_one_call(model, recording):
    with turntrace.turn():
        model.generate([[HumanMessage("One")], [HumanMessage("Two")]])
    assert recording.records()[0]["metadata"]["cost_usd"] == 2 * COST


def test_two_runs_with_a_growing_history_are_one_conversation(model, recording):
    graph = agent(model)
    history = graph.invoke({"messages": [("user", "Paris")]})["messages"]
    asyncio.run(graph.ainvoke({"messages": [*history, ("user", "Oslo")]}))
    with turntrace.conversation("ours"):
        graph.invoke({"messages": [("user", "Lima")]}, {"configurable": {"thread_id": "theirs"}})
    first, second, third = recording.records()
    assert first["conversation_id"] == second["conversation_id"]
    assert (events(second, "user_input")[0]["content"], third["conversation_id"]) == ("Oslo", "ours")


def test_a_thread_that_is_given_only_the_config_joins_the_turn(model, recording):
    def in_thread(text, config):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(Context().run, model.invoke, text, config).result()

    RunnableLambda(in_thread).invoke("Hi")
    (record,) = recording.records()
    assert ancestors(record, events(record, "llm_prompt")[0]) == ["in_thread"]


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_retriever_is_a_step_with_its_embedding_inside(model, recording, way):
    prompt = ChatPromptTemplate([("user", "{context}\n{question}")])
    chain = {"context": Shelf(), "question": RunnablePassthrough()} | prompt | model
    asyncio.run(drive(chain, way, ["cats"]))
    (record,) = recording.records()
    (found,) = [step for step in events(record, "step") if step.get("kind") == "retriever"]
    assert (found["input"], found["output"]) == ("cats", [{"content": "About cats", "metadata": {"page": 1}}])
    assert ancestors(record, events(record, "embedding")[0])[0] == "Shelf"
    assert [event["content"] for event in events(record, "user_input")] == ["cats"]


def test_inside_an_endpoint_a_run_is_a_step(model, recording):
    reply = turntrace.endpoint(lambda: (model | StrOutputParser()).batch(["One", "Two"]))(verbose=True)
    assert (reply["costs"], len(recording.records())) == (2 * COST, 1)


def test_a_failed_run_is_an_error_and_its_call_is_recorded_once(model, server, recording):
    server.policy = lambda body: failure(400)
    with pytest.raises((TimeoutError, openai.BadRequestError)):
        (model | StrOutputParser()).invoke("fail")
    (record,) = recording.records()
    assert [bool(call["error"]) for call in events(record, "llm_prompt")] == [True]
    assert (record["metadata"]["status"], record["metadata"]["unpriced_calls"]) == ("error", 0)


def test_a_stream_that_is_left_ends_its_turn(model, recording):
    stream = model.stream("Hi")
    while not next(stream).content:
        pass
    stream.close()
    (record,) = recording.exit()
    (call,) = events(record, "llm_prompt")
    assert call["incomplete"] and "error" not in call
    assert record["events"][-1]["content"].startswith("Hell")


@pytest.mark.parametrize("way", ["stream", "astream", "astream_events"])
@pytest.mark.parametrize("kind", ["chain", "graph"])
def test_a_run_that_is_left_by_break_still_ends(model, recording, way, kind, caplog):
    chain = RunnableLambda(lambda state: state["messages"]) | model | StrOutputParser()
    runnable, given = chain if kind == "chain" else agent(model), {"messages": [("user", "Paris")]}

    async def main():
        if way == "stream":
            next(runnable.stream(given))
        else:
            await anext(getattr(runnable, way)(given))
        assert_no_context()

    asyncio.run(main())
    gc.collect()
    janitor.catch_up()
    assert not run_tree.running
    assert len(recording.exit()) == 1
    assert not [each for each in caplog.records if each.name.startswith(("turntrace", "opentelemetry"))]


def test_content_off_and_redaction_cover_steps(model, recording):
    for options in (
        {"redact": lambda text: text.replace("Paris", "...")},
        {"redact": None, "capture_content": False},
    ):
        turntrace.instrument(**options)
        (RunnableLambda(lambda city: {"messages": [("user", city)]}) | agent(model)).invoke("Paris")
    assert [said(record) for record in recording.records()] == [TOOL_TURN] * 2
    assert "Paris" not in json.dumps(recording.records())


def test_a_cancelled_retriever_ends_its_turn(recording):
    class Slow(Shelf):
        async def _aget_relevant_documents(self, query):
            asyncio.current_task().cancel()
            await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(Slow().ainvoke("cats"))
    assert [record["metadata"]["status"] for record in recording.records()] == ["error"]


def test_the_messages_and_usage_of_a_model_with_no_sdk_adapter(recording):
    usage = {"input_tokens": 12100, "output_tokens": 200, "total_tokens": 12300}
    usage["input_token_details"] = {
        "cache_read": 10000,
        "cache_creation": 2000,
        "ephemeral_1h_input_tokens": 500,
    }
    blocks = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "A cat."}]
    facts = {"model_name": "claude-haiku-4-5", "stop_reason": "max_tokens"}
    model = GenericFakeChatModel(
        messages=iter([AIMessage(blocks, usage_metadata=usage, response_metadata=facts)])
    )
    image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    model.invoke([("system", "Look."), HumanMessage([image])], temperature=0.5, api_key="secret-1")
    (record,) = recording.records()
    _, call, reply = record["events"]
    assert call["messages"] == [
        {"role": "system", "parts": [{"type": "text", "content": "Look."}]},
        {
            "role": "user",
            "parts": [{"type": "blob", "modality": "image", "mime_type": "image/png", "content": "aGk="}],
        },
    ]
    assert (call["cost_usd"], call["finish_reason"], call["parameters"]) == (
        0.004975,
        "length",
        {"temperature": 0.5},
    )
    assert (reply["content"], reply["reasoning"]) == ("A cat.", "Hm.")


def test_a_reply_from_the_cache_is_not_billed(model, recording):
    model.cache = InMemoryCache()
    model.invoke("Hi"), model.invoke("Hi")
    totals = [record["metadata"] for record in recording.records()]
    assert [(each["cost_usd"], each["unpriced_calls"]) for each in totals] == [(COST, 0), (None, 0)]


def test_steps_hold_no_credential_and_no_whole_history(server, recording):
    history = [HumanMessage(f"message {number}") for number in range(100)]
    given = {
        "llm": seen(api_key="secret-1"),
        "client": openai.OpenAI(api_key="secret-2"),
        "api_key": "secret-3",
    }
    RunnablePassthrough().invoke(given | {"history": history}, {"configurable": {"key": "secret-4"}})
    (record,) = recording.records()
    assert "secret-" not in json.dumps(record)
    assert events(record, "step")[0]["input"]["history"][:2] == [
        "[96 earlier messages]",
        {"role": "user", "content": "message 96"},
    ]


def test_runs_that_never_end_are_bounded(recording, monkeypatch):
    monkeypatch.setattr(run_tree, "MAX_RUNS", 2)
    handler = CallbackHandler()
    for number in range(3):
        handler.on_chain_start(None, "Hi", run_id=number)
    assert [record["metadata"]["error"]["type"] for record in recording.records()] == ["unfinished"]
    for number in range(3):
        handler.on_chain_end("Bye", run_id=number)
    assert len(recording.records()) == 3


def test_a_handler_given_by_hand_doubles_nothing(model, recording):
    model.callbacks = [CallbackHandler()]
    agent(model).invoke({"messages": [("user", "Paris")]}, {"callbacks": [CallbackHandler()]})
    (record,) = recording.records()
    assert said(record) == TOOL_TURN
    assert [step["name"] for step in events(record, "step")].count("tools") == 1


def test_a_handler_by_itself_records_only_the_runs_that_it_is_given(server, tmp_path):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(TurnExporter(tmp_path / "own")))
    chain = seen() | StrOutputParser()
    chain.invoke("Recorded", {"callbacks": [CallbackHandler(provider)]})
    chain.invoke("Not recorded")
    provider.shutdown()
    (record,) = logged(tmp_path / "own")
    assert (events(record, "llm_prompt")[0]["content"], record["metadata"]["cost_usd"]) == (
        "user: Recorded",
        COST,
    )


def test_nothing_is_recorded_after_uninstrument(model, recording):
    turntrace.uninstrument()
    (model | StrOutputParser()).invoke("Hi")
    assert not recording.spans()


def test_the_launcher_switches_it_on(server, tmp_path):
    program = """
        from langchain_core.output_parsers import StrOutputParser
        from langchain_openai import ChatOpenAI

        print((ChatOpenAI(model="gpt-4o-mini") | StrOutputParser()).invoke("Hi"))
    """
    process = run(program, tmp_path)
    assert (process.stdout, process.stderr) == ("Hello there, friend.\n", "")
    (record,) = logged(tmp_path / "interaction_traces")
    assert types(record) == ["user_input", "llm_prompt", "llm_response", "step", "step"]
