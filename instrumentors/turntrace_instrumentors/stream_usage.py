"""Asks OpenAI for a chat stream's usage, which it sends only on request, and hides that from the app."""

from collections.abc import Iterator
from typing import Any

from turntrace_core import settings
from turntrace_core.records import Json
from turntrace_core.streams import AsyncItems, Follower, items
from turntrace_core.wire import Origin
from turntrace_instrumentors.http_replies import HttpFollower
from turntrace_instrumentors.translators.reading import objects

OPTIONS = {"stream_options": {"include_usage": True}}


def is_wanted(body: Json, origin: Origin) -> bool:
    """Other servers may refuse the option, so by default only OpenAI's own is asked."""
    mode = settings.current.stream_usage
    if mode == "never" or "stream_options" in body:
        return False
    return mode == "always" or (origin.url or "").startswith("https://api.openai.com/")


class Hiding(Follower):
    hidden = False
    """The latest chunk is the extra one."""
    ending = False
    """The latest chunk has a finish reason."""

    def see(self, event: Any) -> None:
        """Take from the chunk, before the SDK builds its object, what it would not hold without us."""
        usage = event.pop("usage", None) if type(event) is dict else None
        super().see(event)
        self.hidden, self.ending = False, False
        if type(self.call.chunks[-1]) is dict:  # Not a mere piece of text.
            self.ending = any(choice.get("finish_reason") for choice in objects(event.get("choices")))
        if usage:
            self.call.see({"usage": usage})
            self.hidden = not event.get("choices")

    def shown(self, source: Any) -> Any:
        """The items of `source`, without the extra chunk."""
        return (_AsyncItems if hasattr(source, "__anext__") else _items)(source, self)


class HidingFollower(Hiding, HttpFollower):
    def follow(self, stream: Any) -> None:
        stream._iterator = self.shown(stream._iterator)


def _items(source: Any, follower: Hiding) -> Iterator[Any]:
    """Skips the usage chunk. Apps stop at the finish reason, so that chunk is held until the next has come."""
    held: list[Any] = []
    try:
        for item in items(source, follower):
            if not follower.hidden:
                if held:
                    yield held.pop()
                if follower.ending:
                    held.append(item)
                else:
                    yield item
    except Exception:
        yield from held
        raise
    yield from held


class _AsyncItems(AsyncItems):
    _ahead: tuple[Any, Exception | None] | None = None

    async def _shown(self) -> Any:
        item = await super().__anext__()
        while self._follower.hidden:
            item = await super().__anext__()
        return item

    async def __anext__(self) -> Any:
        ahead, self._ahead = self._ahead, None
        item = await self._shown() if ahead is None else _taken(*ahead)
        if self._follower.ending:
            self._follower.ending = False
            try:
                self._ahead = await self._shown(), None
            except Exception as error:
                self._ahead = None, error
        return item


def _taken(item: Any, error: Exception | None) -> Any:
    if error is not None:
        raise error
    return item
