"""What a translator gives the lifecycle: a request and a reply, free of any one API's shape."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from turntrace_core import names
from turntrace_core.records import Json, Usage


class Request(Struct, gc=False):
    """`messages` and `tools` have the conventions' shapes; `parameters` holds only allow-listed keys."""

    model: str
    messages: list[Json]
    tools: list[Json] = []
    parameters: Json = {}
    operation: str = "chat"
    stream: bool = False
    separate_system: bool = False
    """The first message is the API's own system parameter."""
    forces_tool: bool = False
    user: str | None = None
    stateful: bool = False
    """The provider keeps the reply, and a later request can go on from its id."""
    previous_response_id: str | None = None
    conversation: str | None = None
    chat_messages: list[Any] | None = None
    """The messages as they were sent, where the API is Chat Completions."""


class Reply(Struct, gc=False):
    """`choices` are output messages. One that is complete has a `finish_reason`."""

    choices: list[Json] = []
    id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    usage_estimated: bool = False
    other_usage: list[tuple[str | None, Usage]] = []
    """Billed besides `usage`, each with its model if that is another: compaction, an advisor, a fallback."""
    price_context: tuple[tuple[str, str], ...] = ()
    price_factor: float = 1.0
    reported_cost: float | None = None
    fallback_cost: float | None = None
    """A library's own figure, for a model that we have no price for."""
    billed: bool = True
    """False for a reply that no provider gave, such as a cache hit."""
    error: tuple[str, str] | None = None
    """The type and text of a failure that came inside a successful HTTP reply."""
    dimensions: int | None = None
    attributes: Json = {}


class Api(Struct, frozen=True):
    """A translator: all that is particular to one wire API. Its functions take any JSON, however odd."""

    name: str
    read_request: Callable[[Json], Request]
    read_reply: Callable[[Json], Reply]
    fold: Callable[[list[Any]], Json] = lambda events: {}
    """The body that a stream's events add up to."""
    has_output: Callable[[Json], bool] = lambda event: True
    last_events: tuple[str, ...] = ()
    """The event types that end a stream."""
    messages_key: str | None = None
    """Where a body holds its messages. None: calls are not edited."""
    system_key: str | None = None
    is_whole: Callable[[list[Any]], bool] = lambda events: False
    """Whether these events are all of a stream, where no event type says so."""
    more: Callable[[Any, Any], Any] = lambda event, last: None
    """The text of an event that only goes on from `last`, the latest one that was kept whole. `fold` takes that
    text in the event's place. For any other event it may give anything but a string, or raise.
    """

    def read_unedited(self, given: Json, sent: Json, request: Request) -> Request:
        """The request that the app gave, where `request` was sent. Messages that were left alone are read once."""
        key, system_key = self.messages_key or "", self.system_key or ""
        if (
            not key
            or given.get(key) is not sent.get(key)
            or given.get(system_key) is not sent.get(system_key)
        ):
            return self.read_request(given)
        unedited = self.read_request({**given, key: []})
        unedited.messages = request.messages
        return unedited


class Origin(Struct, frozen=True):
    """Who answers a call. `price_id` names a genai-prices provider, where the URL would not."""

    provider: str
    url: str | None
    price_id: str | None
    attributes: Json


@lru_cache(maxsize=256)
def origin(provider: str, url: str | None = None, price_id: str | None = None) -> Origin:
    attributes: Json = {names.PROVIDER: provider}
    parts = urlsplit(url or "")
    if not parts.hostname:
        return Origin(provider, None, price_id, attributes)
    attributes[names.SERVER_ADDRESS] = parts.hostname
    attributes[names.SERVER_PORT] = parts.port or (80 if parts.scheme == "http" else 443)
    return Origin(
        provider, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}", price_id, attributes
    )


def tier_context(tier: str | None) -> tuple[tuple[str, str], ...]:
    """The service tier that was served, as genai-prices takes it."""
    if tier in (None, "default", "auto", "standard"):
        return ()
    return (("processing" if tier == "batch" else "service_tier", str(tier)),)
