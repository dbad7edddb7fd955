"""MCP tool calls. One end is the SDK's, and the other a script that passes it ready-made messages."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from harness.feature_batch import NON_LATIN, REDACT, Batch, Case
from harness.timing import Work

_HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}}
_PEER = {"name": "pages", "version": "1"}
_RESULTS = {
    "initialize": {**_HELLO, "serverInfo": _PEER},
    "tools/list": {"tools": [{"name": "fetch", "inputSchema": {"type": "object"}}]},
}


def _message(**fields: Any) -> Any:
    from mcp.shared.message import SessionMessage
    from mcp_types import jsonrpc_message_adapter

    return SessionMessage(jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **fields}))


def _page(batch: Batch, length: int, **options: Any) -> dict:
    return {"content": [{"type": "text", "text": batch.long_text(length, **options)}]}


def _rows(batch: Batch) -> dict:
    return {"content": [], "structuredContent": {"rows": batch.rows(1000)}}


def _client(batch: Batch, make: Callable[[Batch], dict], at_once: bool = False, logs: int = 0) -> Work:
    from mcp import ClientSession
    from mcp.shared.memory import create_client_server_memory_streams

    result = make(batch)
    log = _message(method="notifications/message", params={"level": "info", "data": batch.text(80)})

    async def serve(read: Any, write: Any) -> None:
        async for item in read:
            if hasattr(request := item.message, "id"):
                for _ in range(0 if request.method in _RESULTS else batch.shrink(logs) if logs else 0):
                    await write.send(log)
                await write.send(_message(id=request.id, result=_RESULTS.get(request.method, result)))

    async def calls() -> None:
        async with create_client_server_memory_streams() as (ours, theirs):
            server = asyncio.create_task(serve(*theirs))
            async with ClientSession(*ours) as session:
                await session.initialize()
                await session.list_tools()
                pending = [session.call_tool("fetch", {"number": number}) for number in range(batch.size)]
                for each in [asyncio.gather(*pending)] if at_once else pending:
                    await each
            server.cancel()

    return lambda: asyncio.run(calls())


def _pages(batch: Batch, length: int) -> Any:
    from mcp.server import MCPServer

    server, page = MCPServer("pages", log_level="ERROR"), batch.long_text(length)

    @server.tool()
    async def fetch(number: int) -> str:
        return page

    return server


def _server(batch: Batch, length: int) -> Work:
    from mcp.shared.memory import create_client_server_memory_streams

    server = _pages(batch, length)._lowlevel_server
    script = [
        _message(id=0, method="initialize", params={**_HELLO, "clientInfo": _PEER}),
        _message(method="notifications/initialized"),
        *(
            _message(id=at, method="tools/call", params={"name": "fetch", "arguments": {"number": at}})
            for at in range(1, batch.size + 1)
        ),
    ]

    async def calls() -> None:
        async with create_client_server_memory_streams() as ((read, write), theirs):
            serving = asyncio.create_task(server.run(*theirs, server.create_initialization_options()))
            for item in script:
                await write.send(item)
                if hasattr(item.message, "id"):
                    assert "result" in vars((await read.receive()).message)
            await write.aclose()
            await serving

    return lambda: asyncio.run(calls())


def _both(batch: Batch, length: int) -> Work:
    from mcp import Client

    server = _pages(batch, length)

    async def calls() -> None:
        async with Client(server, mode="legacy") as client:  # This mode sends JSON-RPC, as stdio does.
            for number in range(batch.size):
                await client.call_tool("fetch", {"number": number})

    return lambda: asyncio.run(calls())


_LINE, _PAGE = partial(_page, length=100), partial(_page, length=2**20, words=NON_LATIN)

CASES = {
    "mcp": Case("MCP in one process, 100 B result", "call", 100, partial(_both, length=100)),
    "large-mcp": Case("MCP in one process, 100 KB result", "call", 30, partial(_both, length=100_000)),
    "mcp-client": Case("MCP client, 100 B result", "call", 200, partial(_client, make=_LINE)),
    "mcp-text": Case("MCP client, 1 M non-Latin characters", "call", 3, partial(_client, make=_PAGE)),
    "mcp-rows": Case("MCP client, 1,000 rows", "call", 20, partial(_client, make=_rows)),
    "mcp-logs": Case("MCP client, 100 logs a call", "call", 10, partial(_client, make=_LINE, logs=100)),
    "mcp-at-once": Case(
        "MCP client, 500 calls at once, a log each",
        "call",
        500,
        partial(_client, make=_LINE, at_once=True, logs=1),
    ),
    "redact-mcp": Case(
        "redaction, MCP client with 1,000 rows", "call", 10, partial(_client, make=_rows), REDACT
    ),
    "mcp-server": Case("MCP server, 100 B result", "call", 200, partial(_server, length=100)),
}
