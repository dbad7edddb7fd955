"""Runs the user's edit hooks on a request before it is sent. A hook that fails stops the call."""

import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from turntrace_core import settings
from turntrace_core.records import Json
from turntrace_core.wire import Api

Hook = Callable[["EditableRequest"], Any]

interceptors: dict[str, Hook] = {}
"""By owner. They run in the order of these names: the app's hook, then a pause in the viewer."""

_LISTS = (list, tuple)

_editing: ContextVar[bool] = ContextVar("turntrace_editing", default=False)


@dataclass
class EditableRequest:
    """A copy of a model call that is about to be sent, in its API's own shapes.

    Change `messages`, `model`, `tools` and `params`, in place or by assigning to them. A separate system
    prompt is the first of `messages`. `params` is the rest of the request's body.
    """

    messages: list[Any]
    model: str
    tools: list[Any] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    api: str = "chat"
    """`chat`, `responses`, `messages` (Anthropic) or `completions`."""
    is_async: bool = False
    """The app awaits this call, so the hook may return an awaitable."""


def are_due(api: Api) -> bool:
    """A model call that a hook makes itself is not edited: that would never end."""
    current = settings.current
    return (
        bool(interceptors or current.edit or current.model) and bool(api.messages_key) and not _editing.get()
    )


def _copy(value: Any) -> Any:
    """As dicts and lists. Most items are strings, which need no call."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else _copy(item) for key, item in value.items()}
    if isinstance(value, _LISTS):
        return [item if type(item) is str else _copy(item) for item in value]
    return _copy(value.model_dump(exclude_unset=True)) if hasattr(type(value), "model_dump") else value


def _opened(api: Api, body: Json) -> EditableRequest:
    """It shares its messages, tools and parameters with `body`."""
    params: dict[Any, Any] = dict(body)
    messages = params.pop(api.messages_key, None) or []
    if not isinstance(messages, list):
        messages = [messages]
    messages = [each if isinstance(each, dict) else {"role": "user", "content": each} for each in messages]
    if system := params.pop(api.system_key, None):
        messages.insert(0, {"role": "system", "content": system})
    return EditableRequest(
        messages, params.pop("model", ""), params.pop("tools", None) or [], params, api.name
    )


def _is_system(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") == "system"


def _system_prompt(contents: list[Any]) -> Any:
    if all(isinstance(each, str) for each in contents):
        return "\n\n".join(contents)
    return [
        block
        for each in contents
        for block in ([{"type": "text", "text": each}] if isinstance(each, str) else each)
    ]


def _message_fields(api: Api, body: Json, messages: list[Any]) -> Json:
    fields: Json = {}
    if api.name == "completions":
        prompts = [message["content"] for message in messages]
        many = isinstance(body.get("prompt"), list)
        return {"prompt": prompts if many else "\n\n".join(prompts)}
    # Anthropic takes a system prompt only as a parameter; Responses also takes it among the messages.
    if api.system_key and (api.name == "messages" or body.get(api.system_key)):
        count = next((at for at, message in enumerate(messages) if not _is_system(message)), len(messages))
        system = _system_prompt([message["content"] for message in messages[:count]])
        if api.name == "messages" or isinstance(system, str):
            fields[api.system_key], messages = system or None, messages[count:]
        else:
            fields[api.system_key] = None
    given = body.get(api.messages_key or "")
    unchanged = isinstance(given, str) and messages == [{"role": "user", "content": given}]
    return {**fields, api.messages_key or "": given if unchanged else messages}


def _closed(api: Api, body: Json, before: EditableRequest, edited: EditableRequest) -> Json:
    """The body to send. What the hooks left alone stays exactly as the app gave it, in its order."""
    if not isinstance(edited.messages, list):
        raise TypeError(f"an edit hook must leave a list of messages, not {type(edited.messages).__name__}")
    if bool(edited.params.get("stream")) != bool(before.params.get("stream")):
        raise ValueError("an edit hook cannot change `stream`: the app has chosen how it reads the reply")
    changes = {key: value for key, value in edited.params.items() if before.params.get(key, ...) != value}
    removed = before.params.keys() - edited.params.keys()
    own: Json = {}
    if edited.model != before.model:
        own["model"] = edited.model
    if edited.tools != before.tools:
        own["tools"] = edited.tools or None
    if edited.messages != before.messages:
        own |= _message_fields(api, body, _copy(edited.messages))
    if not (changes or removed or own):
        return body
    removed |= {key for key, value in own.items() if value is None}
    return {key: value for key, value in {**body, **changes, **own}.items() if key not in removed}


def _run(api: Api, body: Json, is_async: bool) -> Generator[Any, Any, Json]:
    """Yields what each hook returns, and is sent that once it has been awaited."""
    edit_call, hooks = settings.current.edit, sorted(interceptors.items())
    # A model swap alone changes nothing inside the body.
    copied = body if edit_call is None and not hooks else _copy(body)
    # A body that holds tuples or an SDK's objects differs from its copy, so the edits are told from a second one.
    request, before = _opened(api, copied), _opened(api, body if copied == body else _copy(body))
    request.is_async, request.model = is_async, settings.current.model or request.model
    token = _editing.set(True)
    try:
        if edit_call is not None:
            returned = yield edit_call(request.messages)
            request.messages = request.messages if returned is None else returned
        for _, hook in hooks:
            returned = yield hook(request)
            if returned is not None and not isinstance(returned, EditableRequest):
                raise TypeError(
                    f"an intercept hook must return None or the request, not {type(returned).__name__}"
                )
            request = returned or request
    finally:
        _editing.reset(token)
    return _closed(api, body, before, request)


def apply(api: Api, body: Json) -> Json:
    """The edited body, or `body` itself if nothing changed."""
    run, returned = _run(api, body, is_async=False), None
    try:
        while True:
            if inspect.isawaitable(returned := run.send(returned)):
                getattr(returned, "close", lambda: None)()
                raise TypeError(
                    "an async edit hook cannot run on a call that is not awaited; use a plain function"
                )
    except StopIteration as done:
        edited: Json = done.value
        return edited
    finally:
        run.close()


async def apply_async(api: Api, body: Json) -> Json:
    run, returned = _run(api, body, is_async=True), None
    try:
        while True:
            if inspect.isawaitable(returned := run.send(returned)):
                returned = await returned
    except StopIteration as done:
        edited: Json = done.value
        return edited
    finally:
        run.close()
