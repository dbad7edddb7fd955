"""`@llm`: a call to a model that we do not instrument."""

import inspect
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any, overload

from turntrace_core import calls, content
from turntrace_core.records import Json
from turntrace_core.signatures import arguments_reader, name_of
from turntrace_core.wire import Origin, Reply, Request
from turntrace_core.wrapping import LEFT, F, wrap
from turntrace_instrumentors.reported_call import ReportedCall, ended, origin_named
from turntrace_instrumentors.translators import chat, openai_usage, reading

_SYSTEM = ("system", "system_prompt", "instructions")
_PROMPT = ("messages", "prompt", "user_prompt", "message", "question", "query", "input", "text")
_NO_PROMPT = ("model", "key", "token", "secret", "password", "auth", "credential", "url", "host", "endpoint")


def _prompt_name(arguments: Json) -> str:
    """Other arguments are not recorded, since any of them might hold a credential."""
    first = next((name for name in arguments if name not in _SYSTEM and name != "model"), "")
    is_text = isinstance(arguments.get(first), str) and not any(word in first.lower() for word in _NO_PROMPT)
    return next((name for name in _PROMPT if arguments.get(name) is not None), first if is_text else "")


def _message(given: Any) -> Json:
    fields = reading.obj(given)
    return fields if "role" in fields else {"role": "user", "content": content.as_text(given)}


def _request(arguments: Json, model: str) -> Request:
    prompt = arguments.get(_prompt_name(arguments), ())
    sent = [{"role": "system", "content": arguments[name]} for name in _SYSTEM if arguments.get(name)]
    sent += map(_message, prompt if isinstance(prompt, list | tuple) else [prompt])
    # Parameters are recorded with content off too, so only numbers are taken.
    numbers = {name: value for name, value in arguments.items() if isinstance(value, int | float)}
    return chat.read_request({**numbers, "model": model, "messages": sent, "tools": arguments.get("tools")})


def _report(value: Any) -> Json | None:
    fields = reading.obj(value)
    return fields if "usage" in fields or "cost" in fields or "message" in fields else None


def _with_texts_joined(pieces: list[Any]) -> list[Any]:
    groups = groupby(pieces, type)
    return [piece for kind, group in groups for piece in (["".join(group)] if kind is str else group)]


def _reply(pieces: list[Any], is_whole: bool) -> Reply:
    """Texts add up. A report's `usage`, `cost` and `model` replace those before it."""
    if len(pieces) == 1 and reading.objects((body := reading.obj(pieces[0])).get("choices")):
        return chat.read_reply(body)
    said, reported = [], {}
    for piece in _with_texts_joined(pieces):
        if (report := _report(piece)) is not None:
            reported.update({key: value for key, value in report.items() if value is not None})
            piece = report.get("message")
        if piece is not None:
            fields = reading.obj(piece)
            said.append(fields if "role" in fields else {"content": content.as_text(piece)})
    if len(said) != 1:
        said = [{"content": "".join(reading.text(each.get("content")) for each in said)}]
    choice = chat.message(said[0], "assistant")
    choices = [ended(choice)] if is_whole else [choice] if choice["parts"] else []
    reply = openai_usage.reply({key: reported.get(key) for key in ("model", "usage")}, choices)
    if (cost := reading.dollars(reported.get("cost"))) is not None:
        reply.reported_cost = cost
    return reply


class _Calling(ReportedCall):
    def __init__(self, request: Request, origin: Origin) -> None:
        super().__init__(lambda: (request, origin))
        self._pieces: list[Any] = []

    def see(self, item: Any) -> None:
        self.note_chunk()
        self._pieces.append(item)

    def finish(self, result: Any, error: BaseException | None) -> None:
        pieces = self._pieces or ([] if result is LEFT else [result])
        self.end(partial(_reply, pieces, error is None and result is not LEFT), error)


@overload
def llm(function: F, /, *, model: str | None = None, provider: str = "custom") -> F: ...
@overload
def llm(
    function: str | None = None, /, *, model: str | None = None, provider: str = "custom"
) -> Callable[[F], F]: ...
def llm(function: Any = None, /, *, model: str | None = None, provider: str = "custom") -> Any:
    """Record each call of a function as a model call, unless it calls an SDK that we instrument.

    To report what the call used, return or yield `{"message": text, "usage": {...}, "cost": dollars}`.
    """
    if function is None or isinstance(function, str):
        return partial(llm, model=function or model, provider=provider)
    read, origin = arguments_reader(function), origin_named(provider)
    parameters = inspect.signature(getattr(function, "__func__", function)).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Calling | None:
        if not calls.are_recorded():
            return None
        arguments = read(args, kwargs)
        arguments |= {name: value for name, value in defaults.items() if name not in arguments}
        name = model or reading.word(arguments.get("model")) or name_of(function)
        return _Calling(_request(arguments, name), origin)

    return wrap(function, begin, follows=True)
