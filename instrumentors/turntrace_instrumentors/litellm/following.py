"""Follows litellm's streams. The app keeps the object that litellm made: its class is hooked when first seen."""

import weakref
from collections.abc import Callable, Iterator
from functools import partial, wraps
from itertools import groupby
from operator import countOf
from typing import Any

from msgspec.structs import replace

from turntrace_core import streams
from turntrace_core.calls import Call
from turntrace_core.guard import guarded
from turntrace_core.records import Json
from turntrace_core.wire import Api
from turntrace_instrumentors import http_replies
from turntrace_instrumentors.litellm import ledger, objects
from turntrace_instrumentors.litellm.ledger import Attempt

Function = Callable[..., Any]

_KEY = "_turntrace_follower"
_LAST_BYTES = b"event: message_stop\n"


def translator(api: Api) -> Api:
    """`api`, for what litellm's streams give: its own objects, dicts, or SSE bytes."""

    def fold(kept: list[Any]) -> Json:
        events: list[Any] = []
        for kind, run in groupby(kept, type):
            if kind is bytes:
                events += http_replies.sse_events(b"".join(run))
            else:
                events += run
        return api.fold(events) if events else {}

    def more(item: Any, last: Any) -> Any:
        return api.more(item if type(item) is dict else vars(item), last)

    return replace(api, fold=fold, more=_more_chat if api.name == "chat" else more)


def _more_chat(chunk: Any, last: Any) -> Any:
    """The text of a chunk that holds only more text of the first choice."""
    (choice,) = chunk.__dict__["choices"]
    fields = choice.__pydantic_extra__
    delta = fields["delta"]
    common, rare = delta.__pydantic_extra__, delta.__dict__
    if fields["finish_reason"] or fields["index"] or any(rare.values()):
        return None
    return common["content"] if countOf(common.values(), None) == len(common) - 1 else None


class Follower(streams.Follower):
    def __init__(self, call: Call, attempt: Attempt, stream: Any) -> None:
        super().__init__(call)
        self.attempt = attempt
        self._stream = weakref.ref(stream)
        self._finaliser = weakref.finalize(stream, self.left)
        self._finaliser.atexit = False

    def took(self, item: Any) -> None:
        self.see(item)
        self.reading = False
        if self.over:
            self.end()

    @guarded
    def see_whole(self, event: Any) -> None:
        call = self.call
        if isinstance(event, bytes | str):
            call.chunks.append(data := event.encode() if isinstance(event, str) else event)
            self.over = _LAST_BYTES in data
            if not call.first_chunk_ns:
                call.note_output(http_replies.sse_events(b"".join(call.chunks[-2:])))
            return
        super().see_whole(objects.body(event))
        if self.over:
            self.attempt.ledger.notes = objects.hidden(getattr(event, "response", None))
        if "usage" in (notes := objects.hidden(event)):  # It is filled in when the stream ends.
            self.attempt.ledger.ending = notes

    def end(self, error: BaseException | None = None) -> None:
        self._detach()
        super().end(error)
        self.attempt.ledger.close()

    @guarded
    def _detach(self) -> None:
        if self._finaliser.detach() and (stream := self._stream()) is not None:
            self.attempt.ledger.notes = objects.hidden(stream) | (self.attempt.ledger.notes or {})
            getattr(stream, "__dict__", {}).pop(_KEY, None)

    def read(self, step: Function, stream: Any) -> Any:
        """Within the attempt, since a router falls back, and some providers connect, only as the app reads."""
        self.reading = True
        try:
            with ledger.within(self.attempt):
                item = step(stream)
        except BaseException as error:
            self.end(error)
            raise
        self.took(item)
        return item

    async def read_async(self, step: Function, stream: Any) -> Any:
        self.reading = True
        try:
            with ledger.within(self.attempt):
                item = await step(stream)
        except BaseException as error:
            self.end(error)
            raise
        self.took(item)
        return item


def _reading(step: Function, read: Function) -> Function:
    def hooked(stream: Any) -> Any:
        follower = stream.__dict__.get(_KEY)
        # While it is reading, this is a subclass's call to its parent.
        return step(stream) if follower is None or follower.reading else read(follower, step, stream)

    return hooked


def _left(stream: Any) -> None:
    if (follower := stream.__dict__.get(_KEY)) is not None:
        follower.left()


def _closing(close: Function) -> Function:
    def hooked(stream: Any, *args: Any, **kwargs: Any) -> Any:
        _left(stream)
        return close(stream, *args, **kwargs)

    return hooked


def _closing_async(close: Function) -> Function:
    async def hooked(stream: Any, *args: Any, **kwargs: Any) -> Any:
        _left(stream)
        return await close(stream, *args, **kwargs)

    return hooked


_HOOKS: dict[str, Callable[[Function], Function]] = {
    "__next__": lambda step: _reading(step, Follower.read),
    "__anext__": lambda step: _reading(step, Follower.read_async),
    "close": _closing,
    "aclose": _closing_async,
}


def _hook(kind: type) -> None:
    for name, hook in _HOOKS.items():
        method = getattr(kind, name, None)
        if method is not None and not hasattr(method, _KEY):
            hooked = wraps(method)(hook(method))
            setattr(hooked, _KEY, True)
            setattr(kind, name, hooked)


def _generator(source: Any, follower: Follower) -> Iterator[Any]:
    """Stands for a generator, whose class cannot be hooked."""
    try:
        yield from iter(partial(follower.read, next, source), object())
    finally:
        follower.left()
        source.close()


class _AsyncGenerator(streams.AsyncItems):
    async def __anext__(self) -> Any:
        return await self._follower.read_async(anext, self._items)

    async def aclose(self) -> None:
        self._follower.left()
        await self._items.aclose()


def is_stream(result: Any) -> bool:
    return hasattr(type(result), "__next__") or hasattr(type(result), "__anext__")


def follow(call: Call, attempt: Attempt, stream: Any) -> Any:
    """What to give the app: `stream` itself, unless that is a generator."""
    follower = Follower(call, attempt, stream)
    if not hasattr(stream, "__dict__"):
        return (_generator if hasattr(stream, "__next__") else _AsyncGenerator)(stream, follower)
    _hook(type(stream))
    vars(stream)[_KEY] = follower
    return stream
