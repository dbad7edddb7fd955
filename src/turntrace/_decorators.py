"""`@tool`, `@step` and `log()`."""

from collections.abc import Callable
from functools import partial
from typing import Any, overload

from turntrace_core import failures, runs
from turntrace_core.inference import plain_text
from turntrace_core.runs import FunctionRun, ToolRun
from turntrace_core.signatures import arguments_reader, name_of
from turntrace_core.wrapping import Activity, F, wrap


class _Running:
    def __init__(self, run: ToolRun | FunctionRun) -> None:
        self._run, scope = run, run.scope()
        self.enter, self.leave = scope.enter, scope.leave

    def finish(self, result: Any, error: BaseException | None) -> None:
        self._run.finish(result, failures.of_ending(error))


def _traced(function: F, name: str, start: Callable[[str, Any], ToolRun | FunctionRun]) -> F:
    read = arguments_reader(function)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Activity | None:
        if not runs.are_recorded() or (start is ToolRun and runs.is_covered(name)):
            return None
        return _Running(start(name, read(args, kwargs)))

    return wrap(function, begin)


@overload
def tool(function: F, /, *, name: str | None = None) -> F: ...
@overload
def tool(function: str | None = None, /, *, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None) -> Any:
    """Record each run of a tool, with its arguments and result. `name` is the one that the model knows it by."""
    if function is None or isinstance(function, str):
        return partial(tool, name=function or name)
    plain_text.register(name := name or name_of(function))
    return _traced(function, name, ToolRun)


@overload
def step(function: F, /, *, name: str | None = None) -> F: ...
@overload
def step(function: str | None = None, /, *, name: str | None = None) -> Callable[[F], F]: ...
def step(function: Any = None, /, *, name: str | None = None) -> Any:
    """Record each call of a function as a step of the current turn, or as a turn of its own."""
    if function is None or isinstance(function, str):
        return partial(step, name=function or name)
    return _traced(function, name or name_of(function), FunctionRun)


def log(value: Any, name: str | None = None) -> None:
    """Add `value` to the current turn, as a `log` event."""
    if runs.are_recorded():
        runs.log(value, name)
