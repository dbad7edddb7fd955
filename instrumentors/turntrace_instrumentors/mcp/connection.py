"""One end of an MCP connection, and the traffic on it that belongs to no turn yet."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any

from turntrace_core import names, process
from turntrace_core.guard import guarded
from turntrace_core.records import Event, Json, McpTrace
from turntrace_core.turns import Turn
from turntrace_instrumentors.mcp import rpc

if TYPE_CHECKING:
    from turntrace_instrumentors.mcp.requests import Request

MAX_HELD = 1000
"""Messages in a record that holds only a connection's own traffic."""

KEY = "_turntrace_connection"
"""The attribute under which an SDK object keeps its connection."""

current: ContextVar["Request | None"] = ContextVar("turntrace_mcp_request", default=None)
"""The request that this task is sending or handling."""


def nobodys_turn() -> Turn:
    """A receiving task has the context of whoever opened the connection, whose conversation this is no part of."""
    return Context().run(Turn)


class Transport:
    """What is known of the way to the peer. `name` stands in for a server that has not given its own."""

    session_id: Callable[[], str | None] = staticmethod(lambda: None)

    def __init__(self, name: str = "mcp", attributes: Json | None = None) -> None:
        self.name, self.attributes = name, attributes or {}


class Held:
    """Traffic that waits in a turn of its own, so that it is journaled, capped and written at exit like any."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._turn: Turn | None = None

    @property
    def waiting(self) -> Turn | None:
        return None if self._turn is None or self._turn.closed else self._turn

    def turn(self) -> Turn:
        if (turn := self.waiting) is None:
            turn = self._turn = nobodys_turn()
            turn.metadata.name = self._name
        return turn

    def add(self, events: Sequence[Event], traces: Sequence[McpTrace]) -> None:
        turn = self.turn()
        turn.add(events, traces)
        if len(turn.mcp_traces) >= MAX_HELD:
            turn.close()


class Connection:
    """`is_client` is None until the first request shows which end this is."""

    is_mirror = False
    """It is the server's end, and the client in this process records the messages."""
    last_turn: Turn | None = None
    """The latest turn to make a request on it, other than for set-up."""
    name: str | None = None

    def __init__(self, transport: Callable[[], Transport] = Transport, is_client: bool | None = None) -> None:
        self.transport, self.is_client = transport, is_client
        self.version: str | None = None
        self.outgoing: dict[str, Request] = {}
        self.incoming: dict[str, Request] = {}
        self.given_up: dict[str, Request] = {}
        """The latest requests that ended with no reply. It may still come."""
        self.set_up = Held(names.MCP_SET_UP)
        self.strays = Held("MCP messages outside a request")
        """These may be any user's, so no turn gets them."""

    @property
    def server(self) -> str:
        return self.name or self.transport().name

    def attributes(self) -> Json:
        transport = self.transport()
        known = {"mcp.protocol.version": self.version, "mcp.session.id": transport.session_id()}
        return transport.attributes | {name: value for name, value in known.items() if value}

    def learn(self, body: Mapping[str, Any], method: str) -> None:
        """Note the server's name and the protocol's version, from a request's params or its result."""
        meta = rpc.part(body, "_meta")
        info, version = (
            meta.get(f"{rpc.META_PREFIX}serverInfo"),
            meta.get(f"{rpc.META_PREFIX}protocolVersion"),
        )
        if method == "initialize":
            info, version = body.get("serverInfo"), body.get("protocolVersion")
        if isinstance(info, Mapping):
            self.name = rpc.word(info.get("name")) or self.name
        self.version = rpc.word(version) or self.version

    def serve(self, turn: Turn) -> None:
        """`turn` uses this connection, and so takes over its set-up traffic. Call it under `process.lock`."""
        if (held := self.set_up.waiting) is not None and not turn.closed:
            turn.absorb(held, skip=len(held.events))

    @guarded
    def close(self) -> None:
        for request in list(self.incoming.values()):
            request.finish()
        self.given_up.clear()
        with process.lock:
            for held in (self.set_up, self.strays):
                if held.waiting is not None:
                    held.waiting.close()
