"""The one adapter for openai and anthropic, whose clients have the same seam: `request` on the base client."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from types import ModuleType
from typing import Any, ClassVar

from opentelemetry import context, trace

from turntrace_core import calls, edits, failures
from turntrace_core.calls import Call
from turntrace_core.guard import guarded
from turntrace_core.records import Json
from turntrace_core.wire import Api, Origin
from turntrace_instrumentors import http_replies, stream_usage
from turntrace_instrumentors.base import Adapter
from turntrace_instrumentors.http_replies import HttpFollower

_RAW_HEADER = "X-Stainless-Raw-Response"
_RETRY_HEADER = b"x-stainless-retry-count"
_KEY_FIELDS = (
    *("api_key", "admin_api_key", "auth_token", "access_token", "_azure_ad_token"),
    *("aws_access_key", "aws_secret_key", "aws_session_token"),
)

_sending: ContextVar["Sending | None"] = ContextVar("turntrace_sending", default=None)


class Sending:
    """One pass through `request`. As a context manager it surrounds the real call."""

    call: Call | None = None
    response: Any = None
    origin: Origin | None = None

    def __init__(self, adapter: "ClientAdapter", send: Any, client: Any, options: Any, api: Api) -> None:
        self.adapter, self.client, self.options, self.api = adapter, client, options, api
        self.send = send
        """The real `request`. A model swap replaces it, and sets `origin`."""
        self.body = self.given = options.json_data
        if options.extra_json:
            merged = {**self.body, **options.extra_json}
            self.body = self.given = {
                key: value for key, value in merged.items() if type(value).__name__ != "Omit"
            }
        self._follower = HttpFollower
        self.prepared = options
        """Anthropic's `request` starts by preparing its options. These have been through that."""

    def use(self, body: Json) -> None:
        """Send `body` in place of the app's."""
        if body is not self.body:
            self.options = options = _copy(self.options)
            self.body = options.json_data = body
            options.extra_json = None

    def use_edited(self, body: Json, is_async: bool) -> None:
        self.use(body)
        if body.get("model") != self.given.get("model"):
            from turntrace_instrumentors import swap

            swap.route(self, is_async)

    @guarded
    def start(self) -> None:
        if not calls.are_recorded():
            return
        api, origin = self.api, self.origin or self.adapter.origin(self.client)
        request = api.read_request(self.body)
        unedited = None if self.body is self.given else api.read_unedited(self.given, self.body, request)
        self.call = Call(api, request, origin, unedited)
        self.call.hide_secrets = partial(_hide_secrets, self.client, self.options, self.body)
        if (
            request.stream
            and api.name in ("chat", "completions")
            and stream_usage.is_wanted(self.body, origin)
            and _RAW_HEADER not in (self.options.headers or ())
        ):
            self.use({**self.body, **stream_usage.OPTIONS})
            self._follower = stream_usage.HidingFollower
        self.adapter.started(self)

    def __enter__(self) -> None:
        self._token = _sending.set(self)
        # Spans of HTTP instrumentation go under the call's.
        span = self.call.span if self.call else trace.INVALID_SPAN
        self._attached = context.attach(trace.set_span_in_context(span)) if span.is_recording() else None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            _sending.reset(self._token)
        except ValueError:  # The collector is closing an abandoned coroutine, in another context.
            self._attached = None
        if self._attached is not None:
            context.detach(self._attached)
        if error is not None and self.call is not None:
            self.call.retries = _retries(getattr(error, "request", None)) or 0
            self.call.finish(None if isinstance(error, GeneratorExit) else error)

    @guarded
    def answered(self, result: Any) -> None:
        """End the call, or follow its reply if the app has yet to read that."""
        if (call := self.call) is None:
            return
        is_stream = self.response is None and hasattr(result, "_iterator")
        response = result.response if is_stream else self.response or getattr(result, "http_response", None)
        self.response = None
        if response is not None:
            call.retries = _retries(response.request) or 0
        if is_stream:
            self._follower(call, response, is_raw=False).follow(result)
        elif response is None or call.bodies:
            call.finish()
        elif not hasattr(response, "_content"):
            self._follower(call, response, is_raw=True)
        elif call.request.stream:  # A mock transport gives it already read.
            call.chunks = list(http_replies.sse_events(response.content))
            call.finish()
        else:
            call.bodies = http_replies.decoded(response.content)
            call.finish()


def _copy(options: Any) -> Any:
    return options.model_copy() if hasattr(options, "model_copy") else options.copy()


def _hide_secrets(client: Any, options: Any, body: Json) -> None:
    headers = {**getattr(client, "_custom_headers", {}), **(options.headers or {})}
    failures.hide(value for name, value in headers.items() if not name.lower().startswith("x-stainless"))
    failures.hide(getattr(client, field, None) for field in _KEY_FIELDS)
    failures.hide(options.params.values())
    failures.hide_hosted(body)


@guarded
def _retries(request: Any) -> int:
    """From the raw headers: looking one up by name takes several times as long."""
    raw = getattr(getattr(request, "headers", None), "raw", None)
    taken = dict(raw).get(_RETRY_HEADER, b"") if type(raw) is list else b""
    return int(taken) if taken.isdigit() else 0


def _tapped(process: Callable[..., Any]) -> Callable[..., Any]:
    """`_process_response_data` gets each body and stream event, decoded. A plain wrapper: it runs per chunk."""

    key = http_replies.KEY

    @wraps(process)
    def tap(self: Any, *, data: Any, cast_to: Any, response: Any, **rest: Any) -> Any:
        try:
            follower = response.extensions.get(key)
        except AttributeError:  # The app's tests may have put a mock here.
            follower = None
        if isinstance(follower, HttpFollower):
            follower.see(data)
        elif (
            (sending := _sending.get())
            and sending.call
            and not (sending.call.request.stream or calls.covered.get())
        ):
            sending.call.bodies.append(data)
            sending.response = response
        if rest:
            return process(self, data=data, cast_to=cast_to, response=response, **rest)
        return process(self, data=data, cast_to=cast_to, response=response)

    return tap


@guarded
def _follow(stream: Any) -> None:
    extensions = getattr(stream.response, "extensions", None)
    if type(extensions) is dict and (follower := extensions.get(http_replies.KEY)) is not None:
        follower.follow(stream)


def _new_stream(wrapped: Any, stream: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A raw response's `parse()` makes its stream after `request` has returned."""
    wrapped(*args, **kwargs)
    _follow(stream)


def _is_prepared(options: Any) -> bool:
    if (sending := _sending.get()) is None or options is not sending.prepared:
        return False
    sending.prepared = None
    return True


def _prepare_once(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args and _is_prepared(args[0]) else wrapped(*args, **kwargs)


async def _prepare_once_async(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args and _is_prepared(args[0]) else await wrapped(*args, **kwargs)


class ClientAdapter(Adapter):
    paths: ClassVar[dict[str, Api]]
    """The model calls, by their path before any cloud client rewrites it."""

    def origin(self, client: Any) -> Origin:
        raise NotImplementedError

    def started(self, sending: Sending) -> None:
        """A last word on a recorded call's options."""

    def hooks(self) -> dict[str, Callable[[ModuleType], None]]:
        return {f"{self.library}._base_client": self._hook_clients}

    def _hook_clients(self, module: ModuleType) -> None:
        if (process := self.find(module, "BaseClient._process_response_data")) is None:
            return
        module.BaseClient._process_response_data = _tapped(process)
        self.wrap(module, "SyncAPIClient.request", self._request)
        self.wrap(module, "AsyncAPIClient.request", self._request_async)
        if hasattr(getattr(module, "AsyncAPIClient", None), "_copy_and_prepare"):
            self.wrap(module, "SyncAPIClient._copy_and_prepare", _prepare_once)
            self.wrap(module, "AsyncAPIClient._copy_and_prepare", _prepare_once_async)
        for name in ("Stream", "AsyncStream"):
            self.wrap(sys.modules[f"{self.library}._streaming"], f"{name}.__init__", _new_stream)

    @guarded
    def _api(self, options: Any) -> Api | None:
        if calls.covered.get() or options.method.lower() != "post" or not isinstance(options.json_data, dict):
            return None
        return self.paths.get(options.url.partition("?")[0])

    def _request(self, wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) < 2 or (api := self._api(options := args[1])) is None:
            return wrapped(*args, **kwargs)
        if hasattr(client, "_copy_and_prepare"):  # Until then the body holds sentinels, and generators.
            options = client._copy_and_prepare(options)
        sending = Sending(self, wrapped, client, options, api)
        if edits.are_due(api):
            sending.use_edited(edits.apply(api, sending.body), is_async=False)
        sending.start()
        with sending:
            result = sending.send(args[0], sending.options, *args[2:], **kwargs)
        sending.answered(result)
        return result

    async def _request_async(
        self, wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if len(args) < 2 or (api := self._api(options := args[1])) is None:
            return await wrapped(*args, **kwargs)
        if hasattr(client, "_copy_and_prepare"):
            options = await client._copy_and_prepare(options)
        sending = Sending(self, wrapped, client, options, api)
        if edits.are_due(api):
            sending.use_edited(await edits.apply_async(api, sending.body), is_async=True)
        sending.start()
        with sending:
            result = await sending.send(args[0], sending.options, *args[2:], **kwargs)
        sending.answered(result)
        return result
