"""Follows a stream that the app reads, and ends its call once: at its end, on an error, or when it is left.

The async wrapper is a class: one more async generator would be finalised by the event loop, in another
task and in no set order.
"""

import asyncio
import sys
from collections.abc import Callable, Generator, Iterator
from time import time_ns
from typing import Any

from turntrace_core import janitor
from turntrace_core.calls import Call


def _nothing(event: Any, last: Any) -> None:
    """Until a stream's first output, each event is looked at."""


class Follower:
    """A call whose stream is open. It must not refer to the stream, so that a dropped one is finalised."""

    reading = False
    """The app is waiting for an item. A close during that is the SDK's own, and the outcome follows."""
    over = False
    """The last event has been seen."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._more: Callable[[Any, Any], Any] = _nothing
        self._last: Any = None

    def see(self, event: Any) -> None:
        """It runs for each chunk, and most hold nothing but more text. Only that is kept."""
        call = self.call
        call.seen_ns = time_ns()
        try:
            text = self._more(event, self._last)
        except (AttributeError, LookupError, TypeError, ValueError):
            text = None
        if type(text) is str:
            call.chunks.append(text)
        else:
            self.see_whole(event)

    def see_whole(self, event: Any) -> None:
        call, api = self.call, self.call.api
        call.see(event)
        self._last = event
        if call.first_chunk_ns:
            self._more = api.more
        if type(event) is dict and (event.get("type") in api.last_events or api.is_whole(call.chunks)):
            self.over = True

    def end(self, error: BaseException | None = None) -> None:
        self.call.finish(
            None if isinstance(error, StopIteration | StopAsyncIteration | GeneratorExit) else error
        )

    def left(self) -> None:
        """The stream was closed or dropped. This may be running inside a finaliser."""
        if not self.reading and not self.call.finished:
            raised, self.call.end_ns = sys.exception(), self.call.seen_ns
            janitor.run_safely(
                lambda: self.end(raised if isinstance(raised, asyncio.CancelledError) else None)
            )


def items(source: Any, follower: Follower) -> Iterator[Any]:
    try:
        follower.reading = True
        for item in source:
            follower.reading = False
            if follower.over:
                follower.end()
            yield item
            follower.reading = True
    except GeneratorExit:
        follower.left()
        if isinstance(source, Generator):
            source.close()
        raise
    except BaseException as error:
        follower.end(error)
        raise
    follower.end()


class AsyncItems:
    """Passes for the iterator that it wraps: SDKs ask whether theirs is a generator before they close it."""

    def __init__(self, source: Any, follower: Any) -> None:
        self._items, self._follower = source, follower

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._items)

    @property
    def ag_running(self) -> Any:
        return self._items.ag_running

    def aclose(self) -> Any:
        return self._items.aclose()

    def __aiter__(self) -> "AsyncItems":
        return self

    async def __anext__(self) -> Any:
        follower = self._follower
        follower.reading = True
        try:
            item = await self._items.__anext__()
        except BaseException as error:
            follower.end(error)
            raise
        follower.reading = False
        if follower.over:
            follower.end()
        return item
