"""A model call that the app or its framework reports. It is recorded only if no SDK adapter saw it."""

from collections.abc import Callable
from contextlib import suppress
from time import time_ns
from typing import Any

from turntrace_core import calls, process, steps, wire
from turntrace_core.calls import Call
from turntrace_core.guard import attempt, guarded
from turntrace_core.records import Json
from turntrace_core.wire import Api, Origin, Reply, Request

_API = Api("reported", lambda body: Request("", []), lambda body: Reply())

_PROVIDERS = {
    **dict.fromkeys(("azure", "azure_openai"), ("azure.ai.openai", "azure")),
    **dict.fromkeys(("amazon_bedrock", "bedrock", "bedrock_converse"), ("aws.bedrock", "aws")),
    **dict.fromkeys(("google", "google_genai", "gemini"), ("gcp.gemini", "google")),
    **dict.fromkeys(("google_vertexai", "vertex"), ("gcp.vertex_ai", "google")),
    **dict.fromkeys(("mistral", "mistralai"), ("mistral_ai", "mistral")),
    "xai": ("x_ai", "x-ai"),
    **{
        name: (name, name)
        for name in (
            "cerebras",
            "cohere",
            "deepseek",
            "fireworks",
            "groq",
            "openrouter",
            "perplexity",
            "together",
        )
    },
}
"""From the frameworks' names to the conventions' and the price table's. Any other is priced by its model."""


def origin_named(provider: str) -> Origin:
    name, price_id = _PROVIDERS.get(provider.lower(), (provider, None))
    return wire.origin(name, None, price_id)


def ended(choice: Json, reason: str | None = None) -> Json:
    """Mark a reply as whole."""
    asks = any(part["type"] == "tool_call" for part in choice["parts"])
    is_cut = (reason or "").lower() in ("length", "max_tokens")
    return choice | {"finish_reason": "length" if is_cut else "tool_call" if asks else "stop"}


class _Witness(list[Call]):
    """Keeps no call, only whether each was for embeddings: a model's wrapper may look things up first."""

    def __init__(self) -> None:
        self.kinds: set[bool] = set()

    def append(self, call: Call) -> None:
        self.kinds.add(call.request.operation == "embeddings")


class ReportedCall:
    """Enter it around the code that makes the call. `describe` runs at the end, and only if we record it."""

    first_chunk_ns = 0
    _over = False

    def __init__(self, describe: Callable[[], tuple[Request, Origin]], embeds: bool = False) -> None:
        self._describe, self._embeds, self._start_ns = describe, embeds, time_ns()
        self._witness, self._scope = _Witness(), steps.scope.get()
        self._around = calls.witnesses.get()
        self._witnesses = (*self._around, self._witness)
        with process.lock:
            # A stream may be read after the run that asked for it has ended.
            self._place = steps.here()
            if self._place is not None:
                self._place.turn.running[self] = self.end

    def enter(self) -> Any:
        witnesses = self._witnesses
        if (around := calls.witnesses.get()) is not self._around:
            witnesses = tuple({id(each): each for each in around + witnesses}.values())
        scope = None if steps.scope.get() is self._scope else self._scope
        return calls.witnesses.set(witnesses), scope and scope.enter()

    def leave(self, entered: Any) -> None:
        with suppress(ValueError):  # A generator is being finalised in another context than it ran in.
            calls.witnesses.reset(entered[0])
            if entered[1] is not None:
                steps.Scope.leave(entered[1])

    def note_chunk(self) -> None:
        self.first_chunk_ns = self.first_chunk_ns or time_ns()

    def cancel(self) -> None:
        """It was never made."""
        self._witness.kinds.add(self._embeds)

    def end(self, read: Callable[[], Reply] = Reply, error: BaseException | None = None) -> None:
        with process.lock:
            over, self._over = self._over, True
        if over:
            return
        if self._embeds not in self._witness.kinds and calls.are_recorded():
            self._record(read, error)
        if self._place is not None:
            with process.lock:
                self._place.turn.running.pop(self, None)
                self._place.turn.add([])

    @guarded
    def _record(self, read: Callable[[], Reply], error: BaseException | None) -> None:
        request, origin = self._describe()
        request.stream = bool(self.first_chunk_ns)
        entered = self.enter()
        calls.witnesses.set(self._witnesses)  # It stands for the calls around it, not for those beside it.
        try:
            call = Call(_API, request, origin, start_ns=self._start_ns)
        finally:
            self.leave(entered)
        call.first_chunk_ns = self.first_chunk_ns
        call.finish(error, attempt(read) or Reply())
