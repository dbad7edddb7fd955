"""The runs that a framework reports, by their ids. A top-level run is a turn, and the others are its steps."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

from opentelemetry import context
from opentelemetry.trace import TracerProvider

from turntrace_core import calls, codec, failures, janitor, process, runs, settings, spans, steps
from turntrace_core.declared import DeclaredTurn, name_conversation
from turntrace_core.guard import attempt, guarded
from turntrace_core.inference import placing
from turntrace_core.records import Failure
from turntrace_core.runs import FunctionRun, ToolRun
from turntrace_core.steps import Scope
from turntrace_core.turns import Conversation
from turntrace_core.wire import Reply
from turntrace_instrumentors.reported_call import ReportedCall

MAX_RUNS = 20_000

_NEVER_ENDED = Failure("unfinished", "the framework never reported its end")
_SIGNALS = frozenset(("GeneratorExit", "GraphBubbleUp", "WaitingForEvent"))
"""Exceptions that are no failures: a stream is left, or a run pauses or hands over."""


def failed(error: BaseException | None) -> BaseException | None:
    is_signal = error is not None and any(kind.__name__ in _SIGNALS for kind in type(error).__mro__)
    return None if is_signal else error


class Run:
    """This class itself records nothing: what happens inside goes where it would without it."""

    context: Scope | ReportedCall | None = None
    owner: object = None
    """The framework's object whose method this is a call of."""
    unwatch: Callable[[], object] | None = None
    entered: Any = None
    """For a handler that enters it at its start and leaves it at its end."""

    def enter(self) -> Any:
        """Make it the context of the code that runs next. In a context that is thrown away, it need not be left."""
        return current.set(self), self.context and self.context.enter()

    def leave(self, entered: Any) -> None:
        with suppress(ValueError):  # It ended in another context than it began in.
            current.reset(entered[0])
            if self.context is not None:
                self.context.leave(entered[1])

    def end(self, output: Any, error: BaseException | Failure | None) -> None:
        """`output` is fit to record. For a model call it is a function that reads the reply."""


def _failure(error: BaseException | Failure | None) -> Failure | None:
    return failures.of(error) if isinstance(error, BaseException) else error


class Step(Run):
    """A chain, a retriever or the like.

    Outside any turn it opens one. `said` is that turn's user input, and `thread` the id of its conversation.
    """

    def __init__(self, name: str, kind: str, given: Any, said: str | None, thread: object = None) -> None:
        with process.lock:
            place = placing.for_step()
        self._turn = DeclaredTurn(said, name=name) if place is None else None
        entered = self._turn and self._turn.scope.enter()
        try:
            if entered and thread is not None:
                name_conversation(Conversation(codec.clean(str(thread)), given=True))
            self.step = FunctionRun(name, given, step_kind=kind)
            self.context = self.step.scope()
        finally:
            if entered:
                Scope.leave(entered)

    def end(self, output: Any, error: BaseException | Failure | None) -> None:
        failure = _failure(error)
        attempt(self.step.finish, output, failure)
        if self._turn is not None:
            self._turn.finish(failure)


class Tool(Run):
    def __init__(self, name: str, arguments: Any, call_id: str | None = None) -> None:
        self._run = ToolRun(name, arguments, call_id=call_id)
        self._run.awaits_function = True
        self.context = self._run.scope()

    def end(self, output: Any, error: BaseException | Failure | None) -> None:
        self._run.finish("" if output is None else output, _failure(error))


class Model(Run):
    """Outside any turn it is placed as an SDK's call is, so a tool loop written by hand is still one turn."""

    def __init__(self, call: ReportedCall) -> None:
        self.context = self.call = call

    def end(self, output: Any, error: BaseException | Failure | None) -> None:
        self.call.end(output or Reply, error if isinstance(error, BaseException) else None)


current: ContextVar[Run | None] = ContextVar("turntrace_run", default=None)
running: dict[Hashable, Run] = {}


class Fence:
    """Surrounds a framework's method. On the way out it undoes all that the runs started in there have entered."""

    variables: tuple[ContextVar[Any], ...] = (current, steps.scope, calls.witnesses)

    def enter(self) -> Any:
        return [each.set(each.get()) for each in self.variables], context.attach(context.get_current())

    def leave(self, entered: Any) -> None:
        with suppress(ValueError):  # A generator is being finalised in another context than it ran in.
            for token in entered[0]:
                token.var.reset(token)
            context.detach(entered[1])

    def see(self, item: Any) -> None:
        """A stream's items are not kept."""

    def finish(self, result: Any, error: BaseException | None) -> None:
        """It records nothing itself."""


class Switch:
    """Tells a handler whether to record. One that is made by hand switches spans on, as an instrumentor would.

    It waits for the first run to do that: else a later `instrument()` would take the provider as chosen.
    """

    def __init__(self, tracer_provider: TracerProvider | None = None) -> None:
        self._provider, self._is_new = tracer_provider, True

    def __call__(self) -> bool:
        if self._is_new:
            if self._provider is not None or not spans.are_on():
                settings.configure()
                spans.switch_on(self._provider)
            self._provider, self._is_new = None, False
        return runs.are_recorded()


def start(id: Hashable, parent_id: Hashable, make: Callable[[], Run]) -> Run | None:
    """None if the run is known already: any number of our handlers may report it."""
    if id in running:
        return None
    parent = running.get(parent_id)
    # Within its parent's code, the app may have entered steps and spans of its own.
    entered = parent.enter() if parent is not None and current.get() is not parent else None
    try:
        run = make()
    finally:
        if parent is not None and entered:
            parent.leave(entered)
    running[id] = run
    if len(running) > MAX_RUNS:
        with suppress(RuntimeError):  # Another thread changed the map. The next run makes the room.
            while len(running) > MAX_RUNS:
                end(next(iter(running)), error=_NEVER_ENDED)
    if (loop := asyncio._get_running_loop()) is not None and (task := asyncio.current_task(loop)) is not None:
        # A run that is cancelled while other handlers are being told of its start never reports an end.
        task.add_done_callback(watch := partial(_end_if_cancelled, id), context=Context())
        run.unwatch = partial(task.remove_done_callback, watch)
    return run


@guarded
def _end_if_cancelled(id: Hashable, task: "asyncio.Task[Any]") -> None:
    if task.cancelled():
        end(id, error=asyncio.CancelledError())


def end(
    id: Hashable, output: Callable[[], Any] | None = None, error: BaseException | Failure | None = None
) -> None:
    """`output()` is called only by the first handler that reports the end."""
    if (run := running.pop(id, None)) is not None:
        if run.unwatch is not None:
            run.unwatch()
            run.unwatch = None
        given = output if output is None or isinstance(run, Model) else attempt(output)
        cause = failed(error) if isinstance(error, BaseException) else error
        janitor.run_safely(partial(attempt, run.end, given, cause))  # A dropped stream ends in a finaliser.


process.in_forked_child(running.clear)
