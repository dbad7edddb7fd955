"""The adapter for `mcp`, 1.x and 2.x, and for fastmcp on top of it.

`sdk1` and `sdk2` hook the SDK and hand each JSON-RPC message to `routing`, which finds the `Request` that it
belongs to. A request has a span and a place in a turn. What belongs to no turn waits in its `Connection`.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from turntrace_core import runs
from turntrace_instrumentors.base import Adapter, Wrapper
from turntrace_instrumentors.mcp import fastmcp, sdk1, sdk2, tool_runner, transports


class MCPInstrumentor(Adapter):
    library = "mcp"

    def hooks(self) -> dict[str, Callable[[ModuleType], None]]:
        hooks = {"mcp": _hook_sdk} | transports.HOOKS | sdk2.HOOKS | fastmcp.HOOKS | tool_runner.HOOKS
        return {module: partial(hook, self) for module, hook in hooks.items()}

    def wrap(self, module: ModuleType, path: str, wrapper: Wrapper) -> None:
        """The hooks are also set for an edit hook alone, which must leave MCP as it is."""

        def while_recording(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            if runs.are_recorded():
                return wrapper(wrapped, instance, args, kwargs)
            return wrapped(*args, **kwargs)

        super().wrap(module, path, while_recording)


def _hook_sdk(adapter: Adapter, mcp: ModuleType) -> None:
    if hasattr(mcp, "shared"):  # Else it is a module of the app's own, by the same name.
        (sdk1 if hasattr(mcp.shared, "session") else sdk2).hook(adapter, mcp)
