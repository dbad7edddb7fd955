"""The turn record, as it is written to the log. `docs/formats.md` describes it for users."""

from typing import Any, Literal

from msgspec import Raw, Struct

FORMAT = 1

Json = dict[str, Any]
Status = Literal["ok", "error", "unanswered", "interrupted", "open"]

Usage = dict[str, int]
"""Billed counts under genai-prices' names: `input_tokens` and `output_tokens`, their subsets
(`cache_read_tokens`, `cache_write_tokens`, `output_reasoning_tokens`, ...) and extras (`web_searches`)."""


class Failure(Struct):
    """Why a step or a turn failed."""

    type: str
    message: str = ""


class Original(Struct, omit_defaults=True):
    """A request as the app made it, before a hook edited it. It holds only the fields that changed.

    Its messages are rebuilt as a prompt's are, from the base's `original` if that has `messages`, else its prompt.
    """

    model: str | None = None
    messages_from: int | None = None
    messages_replaced: dict[str, Json] | None = None
    messages: list[Json] | None = None
    tools: list[Json] | None = None
    parameters: Json | None = None


class BaseEvent(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """Times are epoch seconds. `parent_span_id` is the span under which the event happened."""

    timestamp: float | None = None
    parent_span_id: str | None = None


class SpanEvent(BaseEvent, kw_only=True):
    """An event that stands for a span."""

    span_id: str | None = None
    start_time: float | None = None
    duration_s: float | None = None
    error: Failure | None = None


class CallEvent(SpanEvent, kw_only=True):
    """A billed call. `unpriced` marks one that was answered, but whose usage or price is unknown."""

    provider: str | None = None
    response_model: str | None = None
    parameters: Json | None = None
    usage: Usage | None = None
    usage_estimated: bool = False
    cost_usd: float | None = None
    cost_source: Literal["provider", "local"] | None = None
    unpriced: bool = False
    retries: int = 0


class UserInput(BaseEvent, tag="user_input"):
    """What the user said that is new in this turn."""

    content: str


class LlmPrompt(CallEvent, tag="llm_prompt"):
    """One model call and its outcome.

    The whole prompt is the first `messages_from` messages of its base, then `messages`. The base is this
    turn's previous prompt, or the one whose span id is `messages_base`. `messages_replaced` has, by position,
    any of those first messages that differ from the base's. Absent `tools` are the base's.
    With `previous_response_id` or `provider_conversation`, the provider holds the history before the prompt.
    """

    content: str
    model: str
    messages_from: int | None = None
    messages_base: str | None = None
    messages_replaced: dict[str, Json] | None = None
    messages: list[Json] | None = None
    tools: list[Json] | None = None
    operation: str = "chat"
    response_id: str | None = None
    previous_response_id: str | None = None
    provider_conversation: str | None = None
    finish_reason: str | None = None
    time_to_first_chunk_s: float | None = None
    incomplete: bool = False
    original: Original | None = None


class LlmResponse(BaseEvent, tag="llm_response"):
    """What the model said. `parent_span_id` names its call.

    `choices` holds the output messages where the text and the `tool_call` events do not say it all:
    further choices, images, audio, and tools that ran at the provider.
    """

    content: str
    reasoning: str | None = None
    choices: list[Json] | None = None


class ToolCall(BaseEvent, tag="tool_call"):
    """A request to run a tool. `parent_span_id` names the model call, if one asked for it natively."""

    tool_name: str
    arguments: Json
    call_id: str | None = None
    raw_arguments: str | None = None


class ToolResult(SpanEvent, tag="tool_result"):
    """A tool's result. `inferred`: we saw only the result, so the duration is an upper bound."""

    tool_name: str
    content: str
    call_id: str | None = None
    inferred: bool = False


class Embedding(CallEvent, tag="embedding"):
    """An embedding call. The vectors are never recorded."""

    content: str
    model: str
    dimensions: int | None = None


class Log(BaseEvent, tag="log"):
    """A value that the app gave to `log()`."""

    value: Any
    name: str | None = None


class StepEvent(SpanEvent, tag="step"):
    """A `@step` function, a framework's chain or retriever, or an MCP request other than a tool call."""

    name: str
    kind: str = "function"
    input: Any = None
    output: Any = None


Event = UserInput | LlmPrompt | LlmResponse | ToolCall | ToolResult | Embedding | Log | StepEvent


class McpTrace(Struct, omit_defaults=True):
    """One raw JSON-RPC message. `span_id` names the request's span that it belongs to."""

    timestamp: float
    direction: Literal["sent", "received"]
    server: str
    message: Json
    span_id: str | None = None


class Metadata(Struct):
    """A turn's outcome and totals. `span_id` is its root span, if it has one."""

    format: int = FORMAT
    status: Status = "ok"
    trace_id: str | None = None
    span_id: str | None = None
    name: str | None = None
    start_time: float | None = None
    duration_s: float | None = None
    usage: Usage = {}
    cost_usd: float | None = None
    unpriced_calls: int = 0
    conversation_inferred: bool = False
    error: Failure | None = None
    app: Json = {}


class TurnRecord(Struct):
    """One line of the log: a whole turn."""

    conversation_id: str
    turn_id: str
    events: list[Event]
    metadata: Metadata
    mcp_traces: list[McpTrace] = []


class Piece(Struct, omit_defaults=True):
    """What one step adds to a turn: a line of the journal. A status other than `open` ends the turn.

    `amends` replaces earlier events by position, and `absorbs` names open turns whose events moved here.
    `settled`: nothing was running or due, so the turn is whole if no piece follows.
    Without those three, a piece is a turn record.
    """

    conversation_id: str
    turn_id: str
    events: list[Raw]
    metadata: Metadata
    mcp_traces: list[Raw]
    amends: dict[int, Raw] | None = None
    absorbs: list[str] | None = None
    settled: bool = False
