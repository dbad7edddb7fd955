"""LangChain, LangGraph and LlamaIndex, over the openai SDK."""

from collections.abc import Callable
from functools import partial
from typing import Any

from harness.apis import GPT
from harness.feature_batch import Batch, Case, caller, queued
from harness.timing import Work
from harness.workloads import Scripted

Ask = Callable[[str], object]


def _connection() -> dict:
    import httpx2

    return {"model": GPT, "api_key": "none", "http_client": httpx2.Client(transport=caller("chat").transport)}


def _each(batch: Batch, build: Callable[[Batch], Ask], chunks: int = 0) -> Work:
    length = 4 * batch.shrink(chunks) if chunks else 200
    calls = [
        Scripted([batch.question()], batch.answer(length), stream=bool(chunks)) for _ in range(batch.size)
    ]
    ask, requests = build(batch), caller("chat").prepare(calls)
    return lambda: [ask(request["messages"][0]["content"]) for request in requests]


def _chat_model() -> Any:
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(**_connection(), use_responses_api=False)


def _chain() -> Any:
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate

    return ChatPromptTemplate.from_template("Answer this: {question}") | _chat_model() | StrOutputParser()


def _streamed_chain(batch: Batch) -> Ask:
    chain = _chain()
    return lambda question: list(chain.stream(question))


def _retrieving_chain(batch: Batch) -> Ask:
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever

    found = [Document(batch.text(500), metadata={"page": at}) for at in range(batch.shrink(100))]

    class Retriever(BaseRetriever):
        def _get_relevant_documents(self, query: str) -> list[Document]:
            return found

    return (Retriever() | (lambda documents: documents[0].page_content) | _chain()).invoke


def _graph(batch: Batch) -> Work:
    from langchain_core.tools import tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    @tool
    def lookup_0(query: str) -> str:
        """Look an order up."""
        return query * 10

    model, graph = _chat_model().bind_tools([lookup_0]), StateGraph(MessagesState)
    graph.add_node("agent", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode([lookup_0])).add_edge(START, "agent").add_edge("tools", "agent")
    agent = graph.add_conditional_edges("agent", tools_condition).compile()
    first, *_ = queued(batch.growing(batch.size))
    return partial(agent.invoke, {"messages": first["messages"]}, {"recursion_limit": 2 * batch.size + 1})


def _llama_model() -> Any:
    from llama_index.llms.openai import OpenAI

    return OpenAI(**_connection())


def _predict(batch: Batch, streams: bool = False) -> Ask:
    from llama_index.core import PromptTemplate

    model, prompt = _llama_model(), PromptTemplate("Answer this: {question}")
    if streams:
        return lambda question: list(model.stream(prompt, question=question))
    return lambda question: model.predict(prompt, question=question)


def _query_engine(batch: Batch) -> Ask:
    from llama_index.core import set_global_tokenizer
    from llama_index.core.query_engine import RetrieverQueryEngine
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode

    found = [NodeWithScore(node=TextNode(text=batch.text(500)), score=0.5) for _ in range(batch.shrink(20))]

    class Retriever(BaseRetriever):
        def _retrieve(self, query_bundle: Any) -> list[NodeWithScore]:
            return found

    set_global_tokenizer(str.split)
    return RetrieverQueryEngine.from_args(Retriever(), llm=_llama_model()).query


CASES = {
    "langchain": Case("LangChain chain of three", "run", 60, partial(_each, build=lambda _: _chain().invoke)),
    "langchain-stream": Case(
        "LangChain chain, 300 chunks", "run", 3, partial(_each, build=_streamed_chain, chunks=300)
    ),
    "langchain-rag": Case("LangChain, 100 documents", "run", 20, partial(_each, build=_retrieving_chain)),
    "langgraph": Case("LangGraph agent, 50 steps", "step", 50, _graph),
    "llama-index": Case("LlamaIndex predict", "run", 60, partial(_each, build=_predict)),
    "llama-stream": Case(
        "LlamaIndex, 300 chunks", "run", 3, partial(_each, build=partial(_predict, streams=True), chunks=300)
    ),
    "llama-rag": Case("LlamaIndex query, 20 nodes", "run", 20, partial(_each, build=_query_engine)),
}
