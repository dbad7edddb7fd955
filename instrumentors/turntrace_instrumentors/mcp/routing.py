"""Gives each JSON-RPC message to the request that it belongs to. In doubt, no turn gets it."""

from collections.abc import Awaitable, Callable
from time import time
from typing import Any

from opentelemetry import context, trace

from turntrace_core import process
from turntrace_core.guard import guarded
from turntrace_core.inference import plain_text
from turntrace_core.records import Json, McpTrace
from turntrace_instrumentors.mcp import rpc, transports
from turntrace_instrumentors.mcp.connection import Connection, current
from turntrace_instrumentors.mcp.requests import Direction, Request, sent_from_here


@guarded
def begin(connection: Connection, method: str, params: Any) -> Request:
    """Start a request that this end is about to send."""
    if connection.is_client is None:
        connection.is_client = True
    return Request(connection, method, params)


async def send(request: Request, call: Callable[[], Awaitable[Any]]) -> Any:
    """Await the SDK's sending of `request`. Its messages pass through `sent` and `received` meanwhile."""
    try:
        with request.entered():
            result = await call()
    except BaseException as error:
        request.finish(error)
        raise
    request.finish()
    return result


def _named_by(message: Json, same_way: dict[str, Request], other_way: dict[str, Request]) -> Request | None:
    """The request that a notification names. Only a request's sender cancels it; its receiver reports on it."""
    params = rpc.part(message, "params")
    if message["method"] == "notifications/cancelled":
        return same_way.get(str(params.get("requestId")))
    if (subscription := rpc.part(params, "_meta").get(f"{rpc.META_PREFIX}subscriptionId")) is not None:
        return other_way.get(str(subscription))
    if (token := params.get("progressToken")) is None:
        return None
    # The SDKs use a request's id as its token, unless the app gave its own.
    if (by_id := other_way.get(str(token))) is not None and _progress_token(by_id) in (None, token):
        return by_id
    return next((each for each in other_way.values() if _progress_token(each) == token), None)


def _progress_token(request: Request) -> Any:
    return rpc.part(request.params, "_meta").get("progressToken")


def _of_this_task(connection: Connection) -> Request | None:
    """HTTP and in-process transports deliver a request's notifications in the context that sent it."""
    request = current.get()
    while request is not None and request.connection is not connection:
        request = request.within
    return None if request is None or request.finished else request


def _span_of_sender(message: Json) -> trace.SpanContext:
    return trace.get_current_span(rpc.context_of(message.get("params"))).get_span_context()


def _prompted_by(connection: Connection, message: Json) -> Request | None:
    """Our request that the peer was handling when it sent a message, if only one turn's can be meant."""
    if (request := _of_this_task(connection)) is not None and request.is_outgoing:
        return request
    in_flight = [each for each in connection.outgoing.values() if not each.is_set_up]
    if len(in_flight) > 1 and (parent := _span_of_sender(message)).is_remote:
        span_id = f"{parent.span_id:016x}"
        in_flight = (
            [each for each in in_flight if each.traced.span_id == span_id]
            or [each for each in in_flight if each.traced.trace_id == parent.trace_id]
            or in_flight
        )
    return in_flight[-1] if in_flight and all(each.turn is in_flight[0].turn for each in in_flight) else None


def _hold(connection: Connection, direction: Direction, message: Json) -> None:
    """Keep a message that belongs to no request. After the first turn, it may be about anyone's work."""
    if not connection.is_mirror:
        kept = McpTrace(time(), direction, connection.server, rpc.recordable(message))
        with process.lock:
            (connection.strays if connection.last_turn else connection.set_up).add((), [kept])


def _notice(connection: Connection, direction: Direction, message: Json, about: Request | None) -> None:
    """Logs and progress may come by the thousand, so only other notifications get a span."""
    if connection.is_mirror:
        return
    method, params = message["method"], message.get("params")
    is_upkeep = about is None and method.endswith(("/initialized", "/list_changed"))
    if about is not None:
        about.keep(direction, message, now=True)
    elif not is_upkeep:
        _hold(connection, direction, message)
    if method not in (rpc.LOG, rpc.PROGRESS):
        remote = rpc.context_of(params) if direction == "received" else None
        notification = Request(connection, method, params, remote, about)
        if is_upkeep:
            notification.keep(direction, message)
        notification.finish()


def _reply(connection: Connection, direction: Direction, message: Json, request: Request | None) -> None:
    if request is None:
        _hold(connection, direction, message)
        return
    result = rpc.part(message, "result")
    connection.learn(result, request.method)
    request.keep(direction, message)
    if not request.finished:
        request.reply = message
    if (
        request.method == "tools/list"
        and request.is_outgoing
        and isinstance(listed := result.get("tools"), list)
    ):
        for tool in listed:
            if isinstance(tool, dict) and (name := rpc.word(tool.get("name"))):
                plain_text.register(name)


@guarded
def sent(connection: Connection, message: Json) -> Json | None:
    """Record a message on its way out. A log may get other params, which are returned."""
    if "method" not in message:
        request = connection.incoming.get(str(message.get("id")))
        _reply(connection, "sent", message, request)
        if request is not None:
            request.finish()  # Now, since a client may end its server as soon as it has the reply.
        return None
    here = _of_this_task(connection)
    if "id" in message:
        if here is not None and here.is_outgoing and here.id is None:
            here.identify(message["id"])
            here.keep("sent", message)
        else:
            _hold(connection, "sent", message)
        return None
    about, params = _named_by(message, connection.outgoing, connection.incoming) or here, None
    if message["method"] == rpc.LOG and about is not None and (caller := _traceparent(about)):
        # Nothing else in a log says which request it is about.
        given = rpc.part(message, "params")
        params = {**given, "_meta": {"traceparent": caller, **rpc.part(given, "_meta")}}
        message = {**message, "params": params}
    _notice(connection, "sent", message, about)
    return params


def _traceparent(request: Request) -> Any:
    shares_a_stream = request.connection.transport().attributes.get("network.transport") != "tcp"
    return (
        shares_a_stream and not request.is_outgoing and rpc.part(request.params, "_meta").get("traceparent")
    )


def _client_side_of(message: Json, sender: context.Context) -> Request | None:
    """The same request, if a client in this process sent it."""
    request_id = str(message["id"])
    found = sent_from_here.get((trace.get_current_span(sender).get_span_context().span_id, request_id))
    request = found or current.get()  # With no propagator, only the task's context tells.
    is_same = (
        request and request.is_outgoing and (request.method, request.id) == (message["method"], request_id)
    )
    return request if is_same and request and not request.finished else None


@guarded
def received(connection: Connection, message: Json, http_request: Any = None) -> Request | None:
    """Record a message that came in. For a request, give what to enter while it is handled."""
    if "method" not in message:
        key = str(message.get("id"))
        _reply(
            connection,
            "received",
            message,
            connection.outgoing.get(key) or connection.given_up.pop(key, None),
        )
        return None
    if "id" not in message:
        about = _named_by(message, connection.incoming, connection.outgoing)
        if about is None and not message["method"].endswith(("/list_changed", "/updated")):
            about = _prompted_by(connection, message)
        _notice(connection, "received", message, about)
        return None
    params = message.get("params")
    sender = rpc.context_of(params)
    if connection.is_client:
        within = _prompted_by(connection, message)
    else:
        within = _client_side_of(message, sender)
        connection.is_client, connection.is_mirror = False, connection.is_mirror or within is not None
    if http_request is not None:
        transports.serve_http(connection, http_request)
    request = Request(connection, message["method"], params, sender, within)
    ambient = trace.get_current_span().get_span_context()
    if (
        http_request is not None
        and ambient.is_valid
        and f"{ambient.span_id:016x}" != request.traced.parent_span_id
    ):
        request.traced.span.add_link(ambient)
    request.identify(message["id"])
    request.keep("received", message)
    return request
