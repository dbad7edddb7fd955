"""`@endpoint`: runs a handler as one turn, and wraps its result in a reply that can tell what the turn did."""

import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, overload

from turntrace import _setup
from turntrace._endpoint_reply import Watch, reply_type, resolved
from turntrace_core import failures, spans, turns
from turntrace_core.declared import DeclaredTurn
from turntrace_core.guard import attempt, guarded
from turntrace_core.signatures import name_of
from turntrace_core.wrapping import follow, is_stream, wrap

RUN_ID_HEADER = "X-Run-Id"

_VERBOSE = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=bool)
_YES = ("true", "1", "yes", "on", "t", "y")
_RESPONSES = (("starlette.responses", "Response"), ("werkzeug.wrappers", "Response"))

_setting_up = threading.Lock()


@guarded
def _set_up() -> None:
    """With no hooks, every reply would say that it cost nothing. Requests that come together all wait for them."""
    if not spans.are_on() or _setting_up.locked():
        with _setting_up:
            if not spans.are_on() and not _setup.switched_off:
                _setup.instrument()


def _response_types() -> tuple[type, ...]:
    return tuple(getattr(sys.modules[module], name) for module, name in _RESPONSES if module in sys.modules)


def _flask_request() -> Any:
    flask = sys.modules.get("flask")
    return flask.request if flask is not None and flask.has_request_context() else None


def _is_verbose(given: Any) -> bool:
    """Flask passes no query parameters to its views."""
    if given is None and (request := _flask_request()) is not None:
        given = request.args.get("verbose")
    return given.lower() in _YES if isinstance(given, str) else given is True or given == 1


class _Run:
    """One request. As a context manager it surrounds the handler, and ends the turn if that raises."""

    def __init__(self, name: str, verbose: bool = False) -> None:
        _set_up()
        self._declared = DeclaredTurn(name=name)
        self._watch = Watch(self._declared.turn) if verbose else None

    def enter(self) -> Any:
        watching = self._watch is not None and turns.witnesses.set((*turns.witnesses.get(), self._watch))
        return watching, self._declared.scope.enter()

    def leave(self, entered: Any) -> None:
        self._declared.scope.leave(entered[1])
        if entered[0]:
            with suppress(ValueError):  # A generator is being finalised in another context than it ran in.
                turns.witnesses.reset(entered[0])

    def see(self, item: Any) -> None:
        """A stream's items are not kept."""

    def finish(self, result: Any = None, error: BaseException | None = None) -> None:
        self._declared.finish(failures.of(error) if error else None)
        if self._watch is not None:
            self._watch.stop()

    def __enter__(self) -> None:
        self._entered = self.enter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.leave(self._entered)
        if error is not None:
            self.finish(error=error)

    def reply(self, output: Any, content: bool, run_id: bool) -> Any:
        if type(output) is tuple and len(output) in (2, 3) and _flask_request() is not None:
            return self.reply(output[0], content, run_id), *output[1:]  # Flask's (body, status, headers).
        if is_stream(output):
            return follow(output, self)
        if isinstance(output, _response_types()):
            return self._passed_on(output, run_id)
        details = attempt(self._watch.details, content) if self._watch is not None else None
        self.finish()
        return {
            "message": output,
            **(details or {}),
            **({"run_id": self._declared.turn.id} if run_id else {}),
        }

    def _passed_on(self, response: Any, run_id: bool) -> Any:
        """The app has chosen the body itself. If it streams, the turn lasts until it has been sent."""
        if run_id:
            response.headers[RUN_ID_HEADER] = self._declared.turn.id
        for field in ("body_iterator", "response"):  # Starlette's, and Werkzeug's.
            if is_stream(body := getattr(response, field, None)):
                setattr(response, field, follow(body, self))
                return response
        self.finish()
        return response


def _signature(handler: Callable[..., Any], run_id: bool) -> inspect.Signature:
    signature = inspect.signature(handler)
    parameters = [
        each.replace(annotation=resolved(handler, each.annotation))
        if isinstance(each.annotation, str)
        else each
        for each in signature.parameters.values()
    ]
    if "verbose" not in signature.parameters:
        # The sort is stable, and puts it before `**kwargs`.
        parameters = sorted([*parameters, _VERBOSE], key=lambda parameter: parameter.kind)
    returns = reply_type(handler, signature.return_annotation, run_id, _response_types())
    return signature.replace(parameters=parameters, return_annotation=returns)


@overload
def endpoint(
    handler: Callable[..., Any], /, *, content: bool = False, run_id: bool = False
) -> Callable[..., Any]: ...
@overload
def endpoint(
    *, content: bool = False, run_id: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def endpoint(handler: Any = None, /, *, content: bool = False, run_id: bool = False) -> Any:
    """Run each call of a handler as one turn, and reply with `{"message": output}`.

    A caller who passes `verbose=True` also gets `logs`, `tokens` and `costs`. With `content`, those logs hold
    prompts and tool data. With `run_id`, each reply has the id that `get_run` takes.
    """
    if handler is None:
        return partial(endpoint, content=content, run_id=run_id)
    if isinstance(handler, staticmethod | classmethod):
        return type(handler)(endpoint(handler.__func__, content=content, run_id=run_id))
    if not callable(handler):
        raise TypeError(f"@endpoint takes a function, not {type(handler).__name__}; its options are keywords")
    name, own = name_of(handler), inspect.signature(handler)
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        return wrap(handler, lambda args, kwargs: _Run(name))

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Run:
        if "verbose" in own.parameters:
            return _Run(name, _is_verbose(own.bind_partial(*args, **kwargs).arguments.get("verbose")))
        return _Run(name, _is_verbose(kwargs.pop("verbose", None)))

    async def awaited(run: _Run, start: Callable[[], Any]) -> Any:
        with run:
            output = await start()
        return run.reply(output, content, run_id)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await awaited(begin(args, kwargs), lambda: handler(*args, **kwargs))

    def plain(*args: Any, **kwargs: Any) -> Any:
        run = begin(args, kwargs)
        with run:
            output = handler(*args, **kwargs)
        # Another decorator may hide that it is a coroutine function.
        return (
            awaited(run, lambda: output)
            if inspect.iscoroutine(output)
            else run.reply(output, content, run_id)
        )

    wrapper: Any = wraps(handler)(coroutine if inspect.iscoroutinefunction(handler) else plain)
    wrapper.__signature__ = signature = _signature(handler, run_id)
    annotations = {each.name: each.annotation for each in signature.parameters.values()}
    annotations["return"] = signature.return_annotation
    wrapper.__annotations__ = {
        key: value for key, value in annotations.items() if value is not signature.empty
    }
    return wrapper
