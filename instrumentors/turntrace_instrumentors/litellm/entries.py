"""One pass through an entry point of litellm: a call of the app's, or an attempt that litellm makes for one."""

from collections.abc import Callable, Mapping
from inspect import isawaitable
from typing import Any

from msgspec import Struct
from opentelemetry import context, trace

from turntrace_core import calls, edits
from turntrace_core.calls import Call
from turntrace_core.guard import guarded
from turntrace_core.records import Json
from turntrace_core.wire import Api, Request
from turntrace_instrumentors.litellm import following, ledger, models, objects
from turntrace_instrumentors.litellm.ledger import Attempt, Ledger

Send = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]

_PASSED_ON = frozenset(("litellm_logging_obj", "_agentic_loop_depth"))
"""litellm's calls to itself have one of these keywords."""


class Entry(Struct, frozen=True):
    api: Api
    names: tuple[str, ...]
    """Of its positional parameters."""
    router: Any = None


def _outer(entry: Entry, keywords: Mapping[str, Any]) -> Attempt | None:
    """The attempt that this one is made for. A guardrail's or a cache's own model call is a call by itself."""
    outer = ledger.current.get()
    if outer is None or entry.router is not None or outer.ledger.is_closed:
        return None
    if ledger.is_embedding(entry.api) != ledger.is_embedding(outer.api):
        return None
    is_bridge = outer.origin is None and outer.api is not entry.api
    return (
        outer if is_bridge or outer.routes or outer.is_custom or not _PASSED_ON.isdisjoint(keywords) else None
    )


def _read_out(keywords: Json, api: Api) -> Json:
    """Generators as lists, which both the record and litellm can read."""
    names = (api.messages_key or "input", "tools")
    return {name: list(keywords[name]) for name in names if hasattr(keywords.get(name), "__next__")}


def _without_provider(request: Request) -> Request:
    request.model = models.split(request.model)[1]
    return request


class Pass:
    """As a context manager it surrounds the real call."""

    call: Call | None = None
    _unedited: Json | None = None
    _attached: Any = None

    def __init__(self, entry: Entry, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.entry, self.args, self.kwargs = entry, args, kwargs
        self.keywords: Json = {**dict(zip(entry.names, args, strict=False)), **kwargs}
        self.outer = outer = _outer(entry, kwargs)
        self.attempt = Attempt(outer.ledger if outer else Ledger(), entry.api, self.keywords)
        self.attempt.routes = entry.router is not None
        if outer is None:
            if read := _read_out(self.keywords, entry.api):
                self._use(self.keywords | read)
        elif outer.routes:
            outer.ledger.is_retrying = bool(outer.ledger.sent)

    def _use(self, keywords: Json) -> None:
        self.args, self.kwargs, self.keywords = (), keywords, keywords

    def _rename(self, keywords: Json, model: str) -> Json:
        router = self.entry.router
        if router is None:
            keywords, self.attempt.ledger.is_elsewhere = models.renamed(keywords, model)
            return keywords
        if router.registry().deployments(model):
            return keywords | {"model": model}
        self.attempt.swap = model
        return keywords

    def editable(self) -> Json | None:
        """What the edit hooks are to get, if they are due. They never see litellm's settings and keys."""
        if self.outer is not None:
            if self.outer.swap:
                self._use(self._rename(self.keywords, self.outer.swap))
            return None
        if not edits.are_due(self.entry.api):
            return None
        return {
            key: value
            for key, value in self.keywords.items()
            if value is not None and not models.is_setting(key)
        }

    def use_edited(self, given: Json, edited: Json) -> None:
        if edited is given:
            return
        self._unedited = self.keywords
        keywords = {key: value for key, value in self.keywords.items() if key in edited or key not in given}
        # What a hook adds, such as a key for the new model, is laid over what the swap leaves.
        changes = {key: value for key, value in edited.items() if given.get(key, ...) is not value}
        model = changes.pop("model", None)
        keywords |= {key: value for key, value in changes.items() if not models.is_setting(key)}
        keywords = self._rename(keywords, model) if model else keywords
        self._use(keywords | {key: value for key, value in changes.items() if models.is_setting(key)})

    @guarded
    def _start(self) -> None:
        api, keywords, book = self.entry.api, self.keywords, self.attempt.ledger
        if self.attempt.swap:
            keywords = keywords | {"model": self.attempt.swap}
        url = keywords.get("api_base") or keywords.get("base_url")
        origin = models.origin(models.provider_of(keywords) or "litellm", str(url) if url else None)
        translator = book.translator(following.translator(api) if keywords.get("stream") else api)
        request, unedited = _without_provider(api.read_request(keywords)), None
        if self._unedited is not None:
            unedited = _without_provider(api.read_unedited(self._unedited, keywords, request))
        self.call = book.call = Call(translator, request, origin, unedited)
        self.call.hide_secrets = book.hide_secrets
        self.call.bodies = [{}]  # So that the ledger is asked even if the app gets no reply.

    def __enter__(self) -> None:
        if self.outer is None:
            with ledger.within(None):
                if calls.are_recorded():
                    self._start()
        self._within = ledger.within(self.attempt)
        self._within.__enter__()
        # Spans of HTTP instrumentation go under the call's.
        if self.call is not None and self.call.span.is_recording():
            self._attached = context.attach(trace.set_span_in_context(self.call.span))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._within.__exit__()
        if self._attached is not None and not self._within.is_collected:
            context.detach(self._attached)
        if error is not None:
            self.attempt.ledger.is_retrying = bool(self.attempt.ledger.sent)
            if self.call is not None:
                self.call.finish(None if isinstance(error, GeneratorExit) else error)
                self.attempt.ledger.close()

    @guarded
    def answered(self, result: Any) -> Any:
        """End the call, or follow its stream. What comes back, if anything, stands for `result`."""
        call, book = self.call, self.attempt.ledger
        if following.is_stream(result):
            return None if call is None else following.follow(call, self.attempt, result)
        self.attempt.gets(result)
        if call is not None:
            book.result, book.notes = result, objects.hidden(result)
            call.bodies = [objects.body(result)]
            call.finish()
            book.close()
        return None


_pass = guarded(Pass)


def run(entry: Entry, send: Send, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if (this := _pass(entry, args, kwargs)) is None:
        return send(args, kwargs)
    if (body := this.editable()) is not None:
        this.use_edited(body, edits.apply(entry.api, body))
    with this:
        result = send(this.args, this.kwargs)
    return result if (followed := this.answered(result)) is None else followed


async def run_async(entry: Entry, send: Send, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if (this := _pass(entry, args, kwargs)) is None:
        return await _awaited(send(args, kwargs))
    if (body := this.editable()) is not None:
        this.use_edited(body, await edits.apply_async(entry.api, body))
    with this:
        result = await _awaited(send(this.args, this.kwargs))
    return result if (followed := this.answered(result)) is None else followed


async def _awaited(result: Any) -> Any:
    return await result if isawaitable(result) else result
