"""Span attribute names. The semantic-conventions package has deprecated its GenAI constants."""

SCOPE = "turntrace"

OPERATION = "gen_ai.operation.name"
MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")
PROVIDER = "gen_ai.provider.name"
AGENT_NAME = "gen_ai.agent.name"
GIVEN_CONVERSATION_ID = "gen_ai.conversation.id"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_STREAM = "gen_ai.request.stream"
RESPONSE_ID = "gen_ai.response.id"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
DIMENSIONS = "gen_ai.embeddings.dimension.count"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
ERROR_TYPE = "error.type"

TOOL_NAME = "gen_ai.tool.name"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_CALL_ID = "gen_ai.tool.call.id"

INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"

INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
COST = "gen_ai.usage.cost.amount"
COST_CURRENCY = "gen_ai.usage.cost.currency"
COST_SOURCE = "gen_ai.usage.cost.source"

USAGE = {
    "input_tokens": (INPUT_TOKENS,),
    "output_tokens": (OUTPUT_TOKENS,),
    "cache_read_tokens": ("gen_ai.usage.cache_read.input_tokens",),
    # Jaeger 2.20 reads only the second, older name.
    "cache_write_tokens": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
    ),
    "output_reasoning_tokens": ("gen_ai.usage.reasoning.output_tokens",),
    "input_audio_tokens": ("gen_ai.usage.audio.input_tokens",),
    "output_audio_tokens": ("gen_ai.usage.audio.output_tokens",),
    "input_image_tokens": ("gen_ai.usage.image.input_tokens",),
    "output_image_tokens": ("gen_ai.usage.image.output_tokens",),
}
"""The attributes of each count in a record's `usage`."""

CONVERSATION_ID = "turntrace.conversation.id"
TURN_ID = "turntrace.turn.id"
TURN_COST = "turntrace.turn.cost_usd"
TURN_INPUT_TOKENS = "turntrace.turn.input_tokens"
TURN_OUTPUT_TOKENS = "turntrace.turn.output_tokens"
INFERRED = "turntrace.inferred"
EDITED = "turntrace.edited"
RETRIES = "turntrace.retries"
STREAM_INCOMPLETE = "turntrace.stream.incomplete"
USAGE_ESTIMATED = "turntrace.usage.estimated"
MCP_SET_UP = "MCP set-up"
"""The name of the turn that holds a connection's set-up, until one that uses the connection takes it over."""
RECORDED = "turntrace.recorded"
"""Set on another library's span whose work we record ourselves, so that it is not logged again."""
