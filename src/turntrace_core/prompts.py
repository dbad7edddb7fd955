"""A request's content, encoded when the call starts: the app may change its lists afterwards."""

from array import array
from operator import eq

from msgspec import Struct

from turntrace_core import codec, content, messages, names, settings, sinks, span_content
from turntrace_core.records import Json, LlmPrompt, Original
from turntrace_core.wire import Request

_WORTH_ANOTHER_BASE = 32
_WORTH_REPLACING = 8
"""How many messages each of these must save, since they make a record harder to read."""


class Digest(Struct, gc=False):
    """Enough of a recorded prompt to tell what a later one shares with it."""

    span_id: str
    messages: "array[int]"
    unedited: "array[int]"
    tools: int


_NO_PROMPT = Digest("", array("q"), array("q"), 0)


class _Overlap(Struct, gc=False):
    """The first `length` messages of two prompts are the same, except for those at the `replaced` positions."""

    length: int
    replaced: list[int] = []

    @property
    def saved(self) -> int:
        return self.length - len(self.replaced)

    def fill(self, event: LlmPrompt | Original, encoded: list[bytes]) -> None:
        event.messages_from, event.messages = self.length, sinks.array(encoded[self.length :])
        if self.replaced:
            event.messages_replaced = {
                str(at): codec.raw(sinks.without_blobs(encoded[at])) for at in self.replaced
            }


def _overlap(own: "array[int]", base: "array[int]") -> _Overlap:
    """Apps put the time in their system prompt, or blank old results, and send the rest again as it was."""
    if own[: len(base)] == base:
        return _Overlap(len(base))
    same = list(map(eq, own, base))
    start = [*same, False].index(False)
    if sum(same) - start < _WORTH_REPLACING:
        return _Overlap(start)
    length = len(same) - same[::-1].index(True)
    return _Overlap(length, [at for at in range(start, length) if not same[at]])


def _parameters(request: Request) -> Json | None:
    """Structured parameters, such as a response schema, are content."""
    return {
        key: content.data(value) if isinstance(value, dict | list) else codec.plain(value)
        for key, value in request.parameters.items()
    } or None


class Prompt:
    def __init__(self, request: Request, fresh: list[Json], unedited: Request | None) -> None:
        self._separate_system = request.separate_system
        self.messages = content.messages(request.messages)
        self.tools = content.tools(request.tools) if request.tools else []
        self.parameters = _parameters(request) if request.parameters else None
        self.text = content.text(messages.transcript(fresh))
        self._unedited: list[bytes] | None = None
        self.original = None if unedited is None else self._changes(request, unedited)

    def _changes(self, request: Request, unedited: Request) -> Original:
        original = Original(unedited.model if unedited.model != request.model else None)
        if unedited.messages != request.messages:
            self._unedited = content.messages(unedited.messages)
        if unedited.tools != request.tools:
            original.tools = codec.raw(codec.array(content.tools(unedited.tools)))
        if unedited.parameters != request.parameters:
            original.parameters = _parameters(unedited) or {}
        return original

    def digest(self, span_id: str) -> Digest:
        sent = array("q", map(hash, self.messages))
        unedited = sent if self._unedited is None else array("q", map(hash, self._unedited))
        return Digest(span_id, sent, unedited, hash(tuple(self.tools)))

    def fill(
        self, event: LlmPrompt, own: Digest | None, last: Digest | None, followed: Digest | None
    ) -> None:
        """Put in `event` what is new since the turn's `last` prompt.

        Where other calls came between, the prompt that this one `followed` is the base: else a turn whose
        tools call models would hold its whole history once per step.
        """
        own, base = own or _NO_PROMPT, last or _NO_PROMPT
        shared = _overlap(own.messages, base.messages)
        if followed is not None and followed is not last:
            more = _overlap(own.messages, followed.messages)
            if more.saved > shared.saved + _WORTH_ANOTHER_BASE:
                base, shared, event.messages_base = followed, more, followed.span_id
        shared.fill(event, self.messages)
        if self.original is not None and self._unedited is not None:
            _overlap(own.unedited, base.unedited).fill(self.original, self._unedited)
        if base is _NO_PROMPT or base.tools != own.tools:
            event.tools = codec.raw(codec.array(self.tools))

    def attributes(self, output: list[bytes], limit: int = 0) -> Json:
        """The conventions' content attributes, as JSON strings of at most `limit` bytes."""
        limit = limit or settings.current.span_content_bytes
        shown = {names.INPUT_MESSAGES: span_content.array(self.messages[self._separate_system :], limit)}
        if self._separate_system and self.messages:
            parts = codec.encode_each(codec.decode(self.messages[0])["parts"])
            shown[names.SYSTEM_INSTRUCTIONS] = span_content.array(parts, limit)
        if self.tools:
            shown[names.TOOL_DEFINITIONS] = span_content.array(self.tools, limit)
        if output:
            shown[names.OUTPUT_MESSAGES] = span_content.array(output, limit)
        return shown
