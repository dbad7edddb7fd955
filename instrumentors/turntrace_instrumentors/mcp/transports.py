"""What each transport knows of the peer. A session gets only its streams, so that is filed under them."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from turntrace_core import failures, names
from turntrace_core.guard import attempt, guarded
from turntrace_core.records import Json
from turntrace_instrumentors.base import Adapter
from turntrace_instrumentors.mcp import children, rpc
from turntrace_instrumentors.mcp.connection import Connection, Transport

_PIPE: Json = {"network.transport": "pipe"}
_HTTP: Json = {"network.transport": "tcp", "network.protocol.name": "http"}
_PLAIN_HEADERS = frozenset(("accept", "accept-encoding", "connection", "content-type", "user-agent"))
_UNKNOWN = Transport()

_open: dict[int, Transport] = {}
"""By the id of the write stream, while the transport is open."""


def of(write_stream: Any) -> Callable[[], Transport]:
    """Looks a stream's transport up when asked: over HTTP, a session starts before its transport does."""
    found = _UNKNOWN

    def look_up() -> Transport:
        nonlocal found
        found = _open.get(id(write_stream), found)
        return found

    return look_up


def _remote(url: Any, headers: Any = None, *_: Any, **__: Any) -> Transport:
    failures.hide(value for name, value in (headers or {}).items() if name.lower() not in _PLAIN_HEADERS)
    parts = urlsplit(str(url))
    if not parts.hostname:
        return _UNKNOWN
    attributes = {**_HTTP, names.SERVER_ADDRESS: parts.hostname}
    try:
        attributes[names.SERVER_PORT] = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return _UNKNOWN  # The SDK tells the app that the port is bad.
    return Transport(parts.hostname, attributes)


def _child(server: Any, *_: Any, **__: Any) -> Transport:
    return Transport(PurePath(server.command).name, _PIPE)


def _parent(*_: Any, **__: Any) -> Transport:
    return Transport(attributes=_PIPE)


def serve_http(connection: Connection, request: Any) -> None:
    """Describe the client of the latest request that a server received over HTTP."""
    attributes = dict(_HTTP)
    if version := request.scope.get("http_version"):
        attributes["network.protocol.version"] = version
    if request.client is not None:
        attributes["client.address"], attributes["client.port"] = request.client
    if session_id := rpc.word(request.headers.get("mcp-session-id")):
        attributes["mcp.session.id"] = session_id
    connection.version = rpc.word(request.headers.get("mcp-protocol-version")) or connection.version
    connection.transport = partial(Transport, attributes=attributes)


@asynccontextmanager
async def _opening(describe: Any, wrapped: Any, _: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    opened = wrapped(*args, **kwargs)
    transport = attempt(describe, *args, **kwargs) or _UNKNOWN
    async with opened as streams:
        _open[id(streams[1])] = transport
        try:
            yield streams
        finally:
            del _open[id(streams[1])]


@guarded
def _posting(sdk_transport: Any, client: Any, _reader: Any, _writer: Any, write_stream: Any, *_: Any) -> int:
    known = _remote(sdk_transport.url, client.headers)
    transport = _open[id(write_stream)] = Transport(known.name, known.attributes)
    transport.session_id = lambda: rpc.word(sdk_transport.session_id)
    return id(write_stream)


async def _post_writer(wrapped: Any, sdk_transport: Any, args: Any, kwargs: Any) -> Any:
    key = _posting(sdk_transport, *args)
    try:
        return await wrapped(*args, **kwargs)
    finally:
        _open.pop(key or 0, None)


def _hook_function(name: str, describe: Any, adapter: Adapter, module: ModuleType) -> None:
    """The SDK's modules have imported the function by name already, so their references are replaced too."""
    if (original := adapter.find(module, name)) is not None:
        adapter.wrap(module, name, partial(_opening, describe))
        for path, other in list(sys.modules.items()):
            if path.partition(".")[0] in ("mcp", "fastmcp") and vars(other).get(name) is original:
                setattr(other, name, getattr(module, name))


def _hook_stdio_client(adapter: Adapter, module: ModuleType) -> None:
    _hook_function("stdio_client", _child, adapter, module)
    adapter.wrap(module, "_create_platform_compatible_process", children.start)


def _hook_http_client(adapter: Adapter, module: ModuleType) -> None:
    adapter.wrap(module, "StreamableHTTPTransport.post_writer", _post_writer)


HOOKS: dict[str, Callable[[Adapter, ModuleType], None]] = {
    "mcp.client.stdio": _hook_stdio_client,
    "mcp.client.streamable_http": _hook_http_client,
    "mcp.client.sse": partial(_hook_function, "sse_client", _remote),
    "mcp.server.stdio": partial(_hook_function, "stdio_server", _parent),
}
