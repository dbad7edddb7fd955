"""One tool run is one span and one `tool_call`, however many layers and requests carry it out."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.trace import SpanKind

from turntrace_core import failures, names, snapshots, steps
from turntrace_core.guard import guarded
from turntrace_core.records import Failure, Json, McpTrace
from turntrace_core.runs import UNFINISHED, ToolRun
from turntrace_instrumentors.mcp import rpc
from turntrace_instrumentors.mcp.connection import current

METHOD = "mcp.method.name"


def attributes(name: str) -> Json:
    return {METHOD: rpc.TOOL_CALL, names.OPERATION: "execute_tool", names.TOOL_NAME: name}


class ToolCall(ToolRun):
    """The app's `call_tool`. The SDK may make several requests for it: a listing, and rounds that ask for input."""

    reply: Mapping[str, Any] = {}
    """The latest request's result."""

    def __init__(self, name: str, arguments: Any) -> None:
        self.traces: list[McpTrace] = []
        """The latest request's messages. They wait for the result's event, so that one write takes both."""
        title = f"{rpc.TOOL_CALL} {name}"
        super().__init__(name, arguments, title=title, attributes=attributes(name), kind=SpanKind.CLIENT)

    @guarded
    def returned(self, result: Any) -> None:
        reply = self.reply
        # It may have been fetched another way, as a task's result is.
        if "content" not in reply and hasattr(result, "model_dump"):
            reply = result.model_dump(by_alias=True, mode="json", exclude_none=True)
        self.finish(rpc.tool_text(reply), rpc.failure_of(rpc.TOOL_CALL, {"result": reply}), None, self.traces)

    @guarded
    def raised(self, error: BaseException) -> None:
        refused: Failure | None = self.failure if "content" not in self.reply else None
        self.finish(failure=refused or failures.of(error), mcp_traces=self.traces)

    def abandon(self) -> None:
        self.finish(failure=UNFINISHED, mcp_traces=self.traces)


def _stands_for(run: ToolRun, name: str, arguments: Any) -> bool:
    if run.name == name or run.name.endswith((f"_{name}", f".{name}", f"-{name}")):
        return True
    if isinstance(run, ToolCall) or not isinstance(run.arguments, dict):
        return False
    # A function that passes its arguments on, or one that is told which tool to call.
    given, sent = list(run.arguments.values()), snapshots.copy(arguments)
    return (bool(sent) and sent == run.arguments) or (name in given and (not sent or sent in given))


def covering(name: str, arguments: Any) -> ToolRun | None:
    """The enclosing run that this call carries out, such as a `@tool` function of the same name."""
    scope, request = steps.scope.get(), current.get()
    if scope is None or not isinstance(run := scope.traced, ToolRun) or run.finished or run.turn.closed:
        return None
    if request is not None and not request.is_outgoing and request.scope is scope:
        return None  # A server's own run covers nothing: a proxy's call is another hop.
    return run if _stands_for(run, name, arguments) else None


@guarded
def _begin(name: Any = None, arguments: Any = None, *_: Any, **__: Any) -> ToolCall | None:
    name, arguments = rpc.word(name), arguments or {}
    return ToolCall(name, arguments) if name and not covering(name, arguments) else None


async def call_tool(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (call := _begin(*args, **kwargs)) is None:
        return await wrapped(*args, **kwargs)
    tokens = call.scope().enter()
    try:
        result = await wrapped(*args, **kwargs)
    except BaseException as error:
        call.raised(error)
        raise
    finally:
        steps.Scope.leave(tokens)
    call.returned(result)
    return result
