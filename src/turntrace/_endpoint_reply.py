"""What an endpoint's reply holds besides the output, and the type that web frameworks document it by."""

import inspect
from collections.abc import Callable
from heapq import merge
from types import SimpleNamespace
from typing import Any, NotRequired, get_type_hints

import msgspec
from typing_extensions import TypedDict  # Before Python 3.12, pydantic takes no other.

from turntrace_core import codec, process
from turntrace_core.inference import exchanges
from turntrace_core.records import Json, Metadata, Usage
from turntrace_core.signatures import name_of
from turntrace_core.turns import Turn


class Tokens(TypedDict):
    input_tokens: int
    output_tokens: int
    total_tokens: int


class _Cause(msgspec.Struct):
    type: str


class _Outline(msgspec.Struct, omit_defaults=True):
    """All that any caller may see of an event. Decoding skips the rest."""

    type: str
    timestamp: float = 0.0
    name: str | None = None
    kind: str | None = None
    tool_name: str | None = None
    model: str | None = None
    value: Any = msgspec.UNSET
    duration_s: float | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    unpriced: bool = False
    incomplete: bool = False
    error: _Cause | None = None

    @property
    def lacks_price(self) -> bool:
        """A stream that is still open will be billed too."""
        return self.unpriced or (self.incomplete and self.cost_usd is None and self.error is None)


_outline = msgspec.json.Decoder(_Outline).decode


class Watch(list[tuple[Metadata, list[Any]]]):
    """A request's turn, and those that open inside it."""

    def __init__(self, turn: Turn) -> None:
        super().__init__([(turn.metadata, turn.events)])

    def append(self, turn: tuple[Metadata, list[Any]]) -> None:
        if self:
            super().append(turn)

    def stop(self) -> None:
        """A task that the handler started may go on opening turns for ever."""
        self.clear()

    def details(self, content: bool) -> Json:
        exchanges.of_this_task()  # A stream that was left open is recorded as far as it got.
        with process.lock:
            # A turn that proved to be part of another has its events in both.
            encoded = {id(event): event for _, events in self for event in events}
            of_turns = [
                [encoded.pop(id(each)) for each in events if id(each) in encoded] for _, events in self
            ]
        read = [[(_outline(event), event) for event in events] for events in of_turns]
        pairs = list(merge(*read, key=lambda pair: pair[0].timestamp))
        outlines = [outline for outline, _ in pairs]
        sent, made = (
            sum(each.usage.get(key, 0) for each in outlines if each.usage)
            for key in ("input_tokens", "output_tokens")
        )
        is_known = not any(each.lacks_price for each in outlines)
        return {
            "logs": [codec.decode(event) for _, event in pairs] if content else msgspec.to_builtins(outlines),
            "tokens": Tokens(input_tokens=sent, output_tokens=made, total_tokens=sent + made),
            "costs": round(sum((each.cost_usd or 0.0 for each in outlines), 0.0), 12) if is_known else None,
        }


def resolved(handler: Callable[..., Any], annotation: Any) -> Any:
    """An annotation that is text is evaluated here: FastAPI may look its names up in our module."""
    names = getattr(inspect.unwrap(handler), "__globals__", {})
    try:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, names, include_extras=True)["it"]
    except NameError:  # It is imported for type checkers alone, or defined further down.
        return annotation
    except Exception:  # It is no type.
        return Any


def reply_type(handler: Callable[..., Any], output: Any, run_id: bool, responses: tuple[type, ...]) -> Any:
    """FastAPI filters a reply by its handler's return type, so the output's own type must stay in ours."""
    if output is inspect.Signature.empty:
        return output
    output = resolved(handler, output)
    if inspect.isclass(output) and issubclass(output, responses):
        return output
    fields = {
        "message": output,
        "logs": NotRequired[list[Json]],
        "tokens": NotRequired[Tokens],
        "costs": NotRequired[float | None],
        **({"run_id": str} if run_id else {}),
    }
    make: Any = TypedDict
    made = make(f"{name_of(handler).title().replace('_', '')}Reply", fields)
    made.__module__ = getattr(handler, "__module__", __name__)
    return made
