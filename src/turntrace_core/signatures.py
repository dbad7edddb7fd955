"""What is recorded of a function itself: its name, and the arguments of a call."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def arguments_reader(
    function: Callable[..., Any],
) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Names a call's arguments. `self` and a framework's context object are left out: they hold clients and keys."""
    parameters: Iterable[inspect.Parameter] = ()
    with suppress(ValueError):  # Some built-in functions have no signature.
        parameters = inspect.signature(getattr(function, "__func__", function)).parameters.values()
    positional = [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    if inspect.ismethod(function):
        positional = positional[1:]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")

    def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(positional, args, strict=False), **kwargs)
        if len(args) > len(positional):
            named[rest] = args[len(positional) :]
        return {
            name: value
            for name, value in named.items()
            if name not in ("self", "cls")
            and not type(value).__name__.endswith(("Context", "ContextWrapper", "Runtime"))
        }

    return read
