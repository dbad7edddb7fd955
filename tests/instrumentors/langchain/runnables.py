"""Models and an agent to run, and the ways to run them."""

import openai
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import turntrace
from tests.support.frameworks import assert_no_context

MODEL = "gpt-4o-mini"
COST = 0.000024
USAGE = {"input_tokens": 80, "output_tokens": 20, "total_tokens": 100}


class Unseen(BaseChatModel):
    """A model with no SDK under it. It bills as the scripted server does, and asks for tools if it has any."""

    model: str = MODEL
    _llm_type = "unseen"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[{"type": "function", "function": {"name": each.name}} for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=None, **options):
        if "fail" in messages[-1].content:
            raise TimeoutError("too slow")
        asks = [{"id": "call_1", "name": "weather", "args": {"city": messages[-1].content}}]
        wanted = asks if tools and messages[-1].type == "human" else []
        said = AIMessage("" if wanted else "Hello there, friend.", tool_calls=wanted, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=said)])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        whole = self._generate(messages, **options).generations[0].message
        yield ChatGenerationChunk(message=AIMessageChunk(whole.content[:5]))
        rest = AIMessageChunk(whole.content[5:], tool_calls=whole.tool_calls, usage_metadata=USAGE)
        yield ChatGenerationChunk(message=rest)


def seen(**options):
    # LangChain shares its async HTTP client between models, and so between event loops.
    return ChatOpenAI(
        model=MODEL,
        stream_usage=True,
        max_retries=0,
        http_async_client=openai.DefaultAsyncHttpxClient(),
        **options,
    )


async def drive(runnable, way, inputs, **options):
    """Run it on each of `inputs`, in one of the ways that LangChain offers."""
    if way in ("batch", "abatch"):
        result = getattr(runnable, way)(inputs, **options)
        return await result if way == "abatch" else result
    for given in inputs:
        if way == "ainvoke":
            await runnable.ainvoke(given, **options)
        elif way == "invoke":
            runnable.invoke(given, **options)
        elif way == "stream":
            for _ in runnable.stream(given, **options):
                assert_no_context()
        else:
            async for _ in getattr(runnable, way)(given, **options):
                assert_no_context()
        assert_no_context()
    return None


WAYS = ["invoke", "ainvoke", "stream", "astream", "astream_events", "batch", "abatch"]


@tool
def weather(city: str) -> str:
    """Today's weather."""
    turntrace.log(city)
    return f"sunny in {city}"


def agent(model, tools=(weather,), **options):
    bound, graph = model.bind_tools(tools), StateGraph(MessagesState)

    async def think_async(state):
        return {"messages": await bound.ainvoke(state["messages"])}

    graph.add_node(
        "think", RunnableLambda(lambda state: {"messages": bound.invoke(state["messages"])}, think_async)
    )
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile(**options)
