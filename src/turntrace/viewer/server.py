"""The viewer's web server: the front end's files, and the log as JSON."""

import re
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from turntrace.viewer import answers, front_end
from turntrace.viewer.listener import Listener
from turntrace.viewer.waiting import WaitingRoom
from turntrace.viewer.web import json_response, protected
from turntrace_core.records import Json, Status
from turntrace_core.sinks import BLOB_FOLDER
from turntrace_exporters.index import Filter, Index
from turntrace_exporters.reader.blobs import blob_path

_INERT_TYPE = re.compile(r"image/(png|jpeg|gif|webp|avif|bmp)|audio/[a-z0-9-]+")


class _Query(msgspec.Struct):
    conversation: str | None = None
    model: str | None = None
    tool: str | None = None
    status: Status | None = None
    since: Annotated[float, msgspec.Meta(ge=0, le=2**35)] | None = None
    text: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=500)] = 50
    cursor: str | None = None
    utc_offset_s: Annotated[int, msgspec.Meta(ge=-86400, le=86400)] | None = None

    @property
    def only(self) -> Filter:
        return msgspec.convert(self, Filter, from_attributes=True)


def _query(request: Request) -> _Query:
    try:
        return msgspec.convert(dict(request.query_params), _Query, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"The query is not valid: {error}") from None


def _static(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if name not in (files := front_end.files()):
        raise HTTPException(404)
    return Response(files[name], media_type=front_end.TYPES[Path(name).suffix])


def _unreadable(request: Request, error: Exception) -> Response:
    return PlainTextResponse(f"The log cannot be read: {error}", 500)


class _Viewer:
    """Its plain methods run in threads, since the index blocks."""

    def __init__(self, log: Path, expects_calls: bool = False) -> None:
        self.index = Index(log, self._note_progress)
        self.room = WaitingRoom(expects_calls)
        self._indexing: float | None = None
        lists = (answers.turns, answers.conversations, answers.thread)
        routes = [
            Route("/", _static),
            Route("/static/{name}", _static),
            Route("/api/state", self._state),
            Route("/api/overview", self._overview),
            Route("/api/usage", self._usage),
            Route("/api/runs/{id:path}", self._run),
            Route("/api/blobs/{name}", self._blob),
            *(Route(f"/api/{answer.__name__}", self._paged(answer)) for answer in lists),
            *self.room.routes,
        ]
        self.app = Starlette(routes=routes, exception_handlers={OSError: _unreadable})

    def _note_progress(self, done: int, total: int) -> None:
        self._indexing = done / total if done < total else None

    async def _state(self, request: Request) -> Response:
        """Polled twice a second. It never waits for the index, so paused calls show while a large log loads."""
        try:
            version = await run_in_threadpool(self.index.version)
        except OSError as error:  # Calls must still be steered. The other requests report it.
            version = str(error)
        paused, log = self.room.state(), self.index.log.absolute().name
        return json_response({"version": version, "log": log, "indexing": self._indexing, "paused": paused})

    def _overview(self, request: Request) -> Response:
        found, self._indexing = answers.overview(self.index), None
        return json_response(found)

    def _usage(self, request: Request) -> Response:
        query = _query(request)
        return json_response(answers.usage(self.index, query.only, query.utc_offset_s))

    def _paged(
        self, answer: Callable[[Index, Filter, int, str | None], Json]
    ) -> Callable[[Request], Response]:
        def respond(request: Request) -> Response:
            query = _query(request)
            try:
                return json_response(answer(self.index, query.only, query.limit, query.cursor))
            except ValueError:
                if query.cursor is None:
                    raise
                raise HTTPException(400, "`cursor` must be the `next` of an earlier answer.") from None

        return respond

    def _run(self, request: Request) -> Response:
        if (run := self.index.run(run_id := request.path_params["id"])) is None:
            raise HTTPException(404, f"The log holds no run with the id {run_id}.")
        return json_response(run.record)

    def _blob(self, request: Request) -> Response:
        if (path := blob_path(self.index.folder, f"{BLOB_FOLDER}/{request.path_params['name']}")) is None:
            raise HTTPException(404, "The log holds no such blob.")
        if _INERT_TYPE.fullmatch(kind := request.query_params.get("type", "")):
            return FileResponse(path, media_type=kind)
        return FileResponse(path, media_type="application/octet-stream", filename=path.name)


class _Server(uvicorn.Server):
    def __init__(self, viewer: _Viewer, token: str) -> None:
        app = protected(viewer.app, token)
        # No access log: it would print the token.
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,
                lifespan="off",
                ws="none",
                proxy_headers=False,
                timeout_graceful_shutdown=2,
            )
        )
        self._viewer = viewer

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._viewer.room.close()
        await super().shutdown(sockets)
        self._viewer.index.close()  # Not later, since uvicorn goes on to die by the signal that it caught.


def serve(
    log: Path, listener: Listener, until: Callable[[], object] | None = None, expects_calls: bool = False
) -> None:
    """Serve until a signal comes, or `until` returns."""
    server = _Server(_Viewer(log, expects_calls), listener.token)

    def stop_after(wait: Callable[[], object]) -> None:
        wait()
        server.should_exit = True

    if until is not None:
        threading.Thread(target=stop_after, args=(until,), daemon=True).start()
    server.run([listener.socket])
