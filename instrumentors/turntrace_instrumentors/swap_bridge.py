"""Answers an openai client's request through litellm.

The real SDK runs over a transport of ours that opens no connection, so the app gets the SDK's own objects,
streams, raw responses, retries and exceptions. Only the request's body is passed on, never its headers.
"""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from functools import cache
from types import MethodType
from typing import Any

from turntrace_core import codec
from turntrace_core.records import Json
from turntrace_instrumentors.clients import Sending
from turntrace_instrumentors.litellm import LiteLLMInstrumentor, ledger, models, objects, watching
from turntrace_instrumentors.litellm.ledger import Attempt, Ledger
from turntrace_instrumentors.translators import chat

_NOWHERE = "http://model-swap.invalid/v1"
_RETRY_HEADERS = ("retry-after", "retry-after-ms")
_LITELLM_FIELDS = ("provider_specific_fields",)


def _openai_form(value: Any, part: str) -> Json:
    """A reply or a chunk. OpenAI sends `content` and `finish_reason` even when they are null."""
    fields = _without_extras(objects.body(value))
    fields["choices"] = [
        {"finish_reason": None, "logprobs": None}
        | _without_extras(choice)
        | {part: ({"content": None} if part == "message" else {}) | _without_extras(choice.get(part, {}))}
        for choice in fields.get("choices", ())
    ]
    return fields


def _without_extras(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if key not in _LITELLM_FIELDS}


def _event(fields: Json) -> bytes:
    return b"data: %b\n\n" % codec.encode(fields)


def _error_body(error: Exception) -> Json:
    details = {key: getattr(error, key, None) for key in ("type", "param", "code")}
    return {"error": {"message": str(getattr(error, "message", error)), **details}}


class _Bridge:
    def __init__(self, sending: Sending, model: str, http: Any) -> None:
        self.sending, self.http, self.ledger = sending, http, Ledger()
        self.ledger.is_elsewhere = True
        # The app's SDK retries by its own rules.
        body = {key: value for key, value in sending.body.items() if not models.is_setting(key)}
        self.keywords = models.for_another_provider(body, model) | {"num_retries": 0, "max_retries": 0}
        if body.get("stream"):
            self.keywords["stream_options"] = {"include_usage": True}
        self.attempt = Attempt(self.ledger, chat.API, self.keywords)
        self.attempt.routes = True
        self.shows_usage = False

    def _keywords(self, request: Any) -> Json:
        """litellm changes the lists that it is given, so each try gets the messages anew, from the wire."""
        sent = codec.decode(request.content)
        self.shows_usage = bool((sent.get("stream_options") or {}).get("include_usage"))
        self.ledger.call = self.sending.call
        fresh = {key: sent[key] for key in ("messages", "tools") if key in sent}
        return self.keywords | fresh | {"timeout": request.extensions["timeout"]["read"]}

    def raise_if_unanswered(self, error: Exception) -> None:
        """What the SDK would meet on a connection of its own. litellm gives these a status."""
        self.ledger.hide_secrets()
        causes: list[BaseException] = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        kinds = {kind.__name__ for each in causes for kind in type(each).__mro__}
        if kinds & {"Timeout", "TimeoutException"}:
            raise self.http.ReadTimeout(str(error)) from error
        if "TransportError" in kinds:
            raise self.http.ReadError(str(error)) from error

    def _refusal(self, error: Exception) -> Any:
        self.raise_if_unanswered(error)
        status = getattr(error, "status_code", None)
        given = getattr(error, "litellm_response_headers", None) or {}
        headers = {name: given[name] for name in _RETRY_HEADERS if name in given}
        status = status if isinstance(status, int) and status >= 400 else 500
        return self._json(status, _error_body(error), headers)

    def _json(self, status: int, body: Json, headers: Json) -> Any:
        headers = headers | {"content-type": "application/json"}
        return self.http.Response(status, headers=headers, content=codec.encode(body))

    def _response(self, result: Any, events: Any, base: type) -> Any:
        if self.keywords.get("stream"):
            stream = _byte_stream(base)(events(result))
            return self.http.Response(200, headers={"content-type": "text/event-stream"}, stream=stream)
        self.attempt.gets(result)
        self.ledger.notes = objects.hidden(result)
        return self._json(200, _openai_form(result, "message"), {})

    def answer(self, request: Any) -> Any:
        try:
            with ledger.within(self.attempt):
                result = models.library().completion(**self._keywords(request))
        except Exception as error:
            return self._refusal(error)
        return self._response(result, self._events, self.http.SyncByteStream)

    async def answer_async(self, request: Any) -> Any:
        try:
            with ledger.within(self.attempt):
                result = await models.library().acompletion(**self._keywords(request))
        except Exception as error:
            return self._refusal(error)
        return self._response(result, self._events_async, self.http.AsyncByteStream)

    def _events(self, stream: Any) -> Iterator[bytes]:
        relay = _Relay(self, stream)
        with closing(stream):
            while not relay.is_over:
                with relay, ledger.within(self.attempt):
                    relay.take(next(stream, None))
                yield relay.due

    async def _events_async(self, stream: Any) -> AsyncIterator[bytes]:
        relay = _Relay(self, stream)
        async with aclosing(stream):
            while not relay.is_over:
                with relay, ledger.within(self.attempt):
                    relay.take(await anext(stream, None))
                yield relay.due


class _Relay:
    """Turns litellm's chunks into OpenAI's events. It surrounds each read, and ends the stream if that fails."""

    is_over = False
    due = b""
    """What to pass on after the latest read."""

    def __init__(self, bridge: _Bridge, stream: Any) -> None:
        self._bridge, self._stream = bridge, stream
        self._held: list[Json] = []

    def __enter__(self) -> None:
        self.due = b""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self._end(_event(_error_body(error)))
            self._bridge.raise_if_unanswered(error)
        return isinstance(error, Exception)

    def take(self, chunk: Any) -> None:
        """Apps stop at the finish reason, so from there chunks wait until the usage has been read."""
        if chunk is None:
            self._end(b"data: [DONE]\n\n")
            return
        fields = _openai_form(chunk, "delta")
        if "usage" in fields:
            self._bridge.ledger.ending = fields
            fields["choices"] = []
            if not self._bridge.shows_usage:
                return
        if self._held or any(choice["finish_reason"] for choice in fields["choices"]):
            self._held.append(fields)
        else:
            self.due = _event(fields)

    def _end(self, last: bytes) -> None:
        self._bridge.ledger.notes = objects.hidden(self._stream)
        self.due, self.is_over = b"".join([*map(_event, self._held), last]), True


@cache
def _byte_stream(base: Any) -> Any:
    """httpx closes only a stream of its own classes, and the SDK may use either of two httpx packages."""

    class ByteStream(base):  # type: ignore[misc]
        def __init__(self, events: Any) -> None:
            self._events = events

        def __iter__(self) -> Any:
            return self._events

        __aiter__ = __iter__

        def close(self) -> None:
            self._events.close()

        async def aclose(self) -> None:
            await self._events.aclose()

    return ByteStream


def connect(sending: Sending, model: str, is_async: bool) -> None:
    """Have `sending` answered by litellm's `model`."""
    watching.start(LiteLLMInstrumentor())
    client, openai = sending.client, sys.modules["openai"]
    packages = {kind.__module__.partition(".")[0] for kind in type(client._client).__mro__}
    http = sys.modules["httpx2" if "httpx2" in packages else "httpx"]
    bridge = _Bridge(sending, model, http)
    transport = http.MockTransport(bridge.answer_async if is_async else bridge.answer)
    stand_in = (openai.AsyncOpenAI if is_async else openai.OpenAI)(
        api_key="none",
        base_url=_NOWHERE,
        timeout=client.timeout,
        max_retries=client.max_retries,
        http_client=(http.AsyncClient if is_async else http.Client)(transport=transport, trust_env=False),
    )
    sending.send = MethodType(sending.send.__func__, stand_in)
    sending.origin = models.origin(models.split(model)[0] or "litellm", None)
    sending.api = bridge.ledger.translator(sending.api)
