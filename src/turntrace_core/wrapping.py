"""Wraps a function, coroutine or generator so that each call of it runs as one activity."""

import inspect
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Protocol, TypeVar, cast

from opentelemetry import context

from turntrace_core import janitor, snapshots, steps, turns
from turntrace_core.guard import attempt

F = TypeVar("F", bound=Callable[..., Any])

MAX_YIELDS = 100_000
"""Items of one generator that are kept as its result."""

LEFT = object()


class Activity(Protocol):
    """If it has a method `see(item)`, that gets a generator's items, and they are not kept as the result.

    The result of a generator is then `LEFT` if it was not read to its end.
    """

    def enter(self) -> Any:
        """Make it the context of the code that runs next. A generator enters once per item."""

    def leave(self, entered: Any) -> None: ...

    def finish(self, result: Any, error: BaseException | None) -> None: ...


Begin = Callable[[tuple[Any, ...], dict[str, Any]], Activity | None]


class _Call:
    """One call of a wrapped function. As a context manager it surrounds each stretch of that function's code."""

    def __init__(self, begin: Begin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._activity = attempt(begin, args, kwargs)

    def __enter__(self) -> None:
        self._entered = self._activity and self._activity.enter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._activity is not None:
            self._activity.leave(self._entered)
        if error is not None:
            self.raised(error)

    def raised(self, error: BaseException) -> None:
        self.finish(None, None if isinstance(error, GeneratorExit) else error)

    def finish(self, result: Any, error: BaseException | None = None) -> Any:
        activity, self._activity = self._activity, None
        if activity is not None:
            # A generator that was dropped ends inside a finaliser.
            janitor.run_safely(partial(attempt, activity.finish, result, error))
        return result

    def returned(self, result: Any, follows: bool) -> Any:
        if follows and self._activity is not None and is_stream(result):
            return follow(result, self._activity)
        return self.finish(result)

    async def awaited(self, awaitable: Any, follows: bool) -> Any:
        with self:
            result = await awaitable
        return self.returned(result, follows)


def _ambient() -> tuple[Any, Any, Any]:
    return steps.scope.get(), turns.declared.get(), context.get_current()


class _GeneratorCall(_Call):
    """What the generator has entered itself, such as a turn or a span, holds again after each `yield`."""

    _own: tuple[Any, Any, Any] | None = None

    def __init__(self, begin: Begin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(begin, args, kwargs)
        self._yields: list[Any] = []
        self._see = getattr(self._activity, "see", None)

    def __enter__(self) -> None:
        if self._activity is not None:
            self._entered, self._given = self._activity.enter(), _ambient()
            if (own := self._own) is not None:
                self._tokens = steps.scope.set(own[0]), turns.declared.set(own[1]), context.attach(own[2])

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._activity is None:
            return
        now, given = _ambient(), self._given
        if self._own is not None:
            with suppress(ValueError):  # It is being finalised in another context than it ran in.
                steps.scope.reset(self._tokens[0])
                turns.declared.reset(self._tokens[1])
                context.detach(self._tokens[2])
        self._own = None if now[0] is given[0] and now[1] is given[1] and now[2] is given[2] else now
        self._activity.leave(self._entered)
        if error is not None:
            self.raised(error)

    def keep(self, item: Any) -> Any:
        if self._see is not None:
            self._see(item)
        elif self._activity is not None and len(self._yields) < MAX_YIELDS:
            self._yields.append(item if isinstance(item, str) else snapshots.copy(item))
        return item

    def raised(self, error: BaseException) -> None:
        # Pieces of text make one text.
        yielded = (
            "".join(self._yields) if all(isinstance(item, str) for item in self._yields) else self._yields
        )
        if isinstance(error, GeneratorExit) and self._see is not None:
            self.finish(LEFT)
        elif isinstance(error, StopIteration | StopAsyncIteration | GeneratorExit):
            self.finish(yielded)
        else:
            self.finish(yielded or None, error)


def _generator(function: Callable[..., Any], begin: Begin) -> Callable[..., Any]:
    def generator(*args: Any, **kwargs: Any) -> Any:
        items = function(*args, **kwargs)
        call, resume, given = _GeneratorCall(begin, args, kwargs), items.send, None
        while True:
            try:
                with call:
                    item = resume(given)
            except StopIteration as end:
                return end.value
            try:
                resume, given = items.send, (yield call.keep(item))
            except BaseException as thrown:
                resume, given = items.throw, thrown

    return generator


def _first_item(items: Any) -> Any:
    """Only its wrapper is to close `items`. An event loop that knew of both would close them at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda items: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _async_generator(function: Callable[..., Any], begin: Begin) -> Callable[..., Any]:
    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        items = function(*args, **kwargs)
        call, pending = _GeneratorCall(begin, args, kwargs), _first_item(items)
        while True:
            try:
                with call:
                    item = await pending
            except StopAsyncIteration:
                return
            try:
                pending = items.asend((yield call.keep(item)))
            except BaseException as thrown:
                pending = items.athrow(thrown)

    return async_generator


def is_stream(value: Any) -> bool:
    return inspect.isgenerator(value) or inspect.isasyncgen(value)


def follow(items: Any, activity: Activity) -> Any:
    """A generator like `items` that runs as the rest of `activity`, and ends it even if it is never read."""

    def begin(args: object, kwargs: object) -> Activity:
        unread.detach()
        return activity

    followed = (_generator if inspect.isgenerator(items) else _async_generator)(lambda: items, begin)()
    end = partial(attempt, activity.finish, LEFT if hasattr(activity, "see") else None, None)
    unread = weakref.finalize(followed, janitor.run_safely, end)
    return followed


def wrap(function: F, begin: Begin, follows: bool = False) -> F:
    """The wrapper is of the same kind as `function`, and has its signature.

    With `follows`, the activity lasts as long as a generator that `function` returns.
    """
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(wrap(function.__func__, begin, follows)))

    def plain(*args: Any, **kwargs: Any) -> Any:
        call = _Call(begin, args, kwargs)
        with call:
            result = function(*args, **kwargs)
        # Another decorator may hide that it is a coroutine function.
        return (
            call.awaited(result, follows) if inspect.iscoroutine(result) else call.returned(result, follows)
        )

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        pending = function(*args, **kwargs)
        return await _Call(begin, args, kwargs).awaited(pending, follows)

    kinds = (
        (inspect.isasyncgenfunction, _async_generator(function, begin)),
        (inspect.isgeneratorfunction, _generator(function, begin)),
        (inspect.iscoroutinefunction, coroutine),
    )
    return cast(F, wraps(function)(next((wrapper for is_kind, wrapper in kinds if is_kind(function)), plain)))
