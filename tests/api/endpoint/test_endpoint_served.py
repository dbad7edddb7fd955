"""`@endpoint` under real FastAPI and Flask."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import flask
import httpx
import openai
import pytest
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.testclient import TestClient
from pydantic import BaseModel

import turntrace
from tests.api.endpoint.billed import COST, MODEL
from tests.support.recording import events
from tests.support.wire import Answer


class Public(BaseModel):
    name: str


class Private(Public):
    password: str


@pytest.fixture
def app(recording):
    return FastAPI()


def test_fastapi_documents_verbose_and_the_reply(app):
    @app.get("/user")
    @turntrace.endpoint(run_id=True)
    def get_user(name: str) -> Public:
        return Private(name=name, password="hunter2")

    client = TestClient(app)
    schema = client.get("/openapi.json").json()
    verbose = schema["paths"]["/user"]["get"]["parameters"][-1]
    assert (verbose["name"], verbose["in"], verbose["schema"]["type"]) == ("verbose", "query", "boolean")
    reply = schema["components"]["schemas"]["GetUserReply"]
    assert list(reply["properties"]) == ["message", "logs", "tokens", "costs", "run_id"]
    assert reply["properties"]["message"] == {"$ref": "#/components/schemas/Public"}
    # The return type still filters the output.
    plain = client.get("/user?name=a").json()
    assert (list(plain), plain["message"]) == (["message", "run_id"], {"name": "a"})
    assert client.get("/user?name=a&verbose=true").json().keys() == reply["properties"].keys()


def database():
    yield "secret-connection"


def test_fastapi_arguments_work_and_are_not_recorded(app, recording, ask):
    @app.post("/chat")
    @turntrace.endpoint(content=True)
    async def chat(
        body: Private, request: Request, key: Annotated[str, Header()], db: Annotated[str, Depends(database)]
    ) -> str:
        assert (key, db, request.method) == ("secret-key", "secret-connection", "POST")
        return await asyncio.to_thread(ask, body.name)

    body = {"name": "Hello", "password": "secret-password"}
    reply = TestClient(app).post("/chat?verbose=1", json=body, headers={"key": "secret-key"})
    assert reply.json()["costs"] == COST
    spans = [span.to_json() for span in recording.spans()]
    assert "secret-" not in f"{reply.text}{recording.records()}{spans}"


def test_fastapi_treats_kwargs_as_it_does_without_us(app):
    def handler(name: str, **options):
        return options

    app.get("/bare")(handler)
    app.get("/ours")(turntrace.endpoint(handler))
    client = TestClient(app)
    bare = client.get("/bare?name=a&options=b").json()
    assert client.get("/ours?name=a&options=b&verbose=true").json()["message"] == bare


def test_fastapi_errors_and_responses_pass_through(app, recording):
    @app.get("/missing")
    @turntrace.endpoint
    def missing():
        raise HTTPException(404, "gone")

    @app.get("/text")
    @turntrace.endpoint(run_id=True)
    def text() -> PlainTextResponse:
        return PlainTextResponse("as it is", 201)

    client = TestClient(app)
    assert client.get("/missing").json() == {"detail": "gone"}
    reply = client.get("/text?verbose=true")
    assert (reply.status_code, reply.text) == (201, "as it is")
    failed, passed = recording.records()
    assert (failed["metadata"]["status"], passed["turn_id"]) == ("error", reply.headers["x-run-id"])


@pytest.mark.parametrize("path", ["/response", "/generator", "/async-generator"])
def test_fastapi_streams_belong_to_their_turn(app, recording, ask, path):
    def pieces():
        yield ask("One")
        turntrace.log("between")
        yield ask("Two")

    async def async_pieces():
        for piece in pieces():
            yield piece

    app.get("/response")(turntrace.endpoint(lambda: StreamingResponse(pieces())))
    app.get("/generator")(turntrace.endpoint(pieces))
    app.get("/async-generator")(turntrace.endpoint(async_pieces))
    assert TestClient(app).get(path).text.count("Hello there") == 2
    (record,) = recording.records()
    assert (record["metadata"]["cost_usd"], len(events(record, "log"))) == (2 * COST, 1)


def bill_by_number(body):
    return Answer("Fine.", input_tokens=int(body["messages"][0]["content"]), output_tokens=1)


def assert_kept_apart(replies, recording):
    for number, reply in enumerate(replies, 1):
        assert [each["value"] for each in reply["logs"] if each["type"] == "log"] == [number, -number]
        assert reply["tokens"]["input_tokens"] == number
        assert reply["costs"] == pytest.approx(number * 0.15e-6 + 0.6e-6)
    assert len(recording.records()) == len(replies)


@pytest.mark.parametrize("path", ["/sync", "/async"])
def test_fastapi_requests_at_once_never_mix(app, server, recording, ask, path):
    server.policy, together, barrier = bill_by_number, asyncio.Barrier(20), threading.Barrier(20)
    model = openai.AsyncOpenAI()

    @app.get("/sync")
    @turntrace.endpoint
    def threaded(number: int):
        turntrace.log(number)
        barrier.wait(60)
        ask(str(number))
        turntrace.log(-number)

    @app.get("/async")
    @turntrace.endpoint
    async def awaited(number: int):
        turntrace.log(number)
        await together.wait()
        await model.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": str(number)}])
        turntrace.log(-number)

    async def main():
        async with (
            model,
            httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client,
        ):
            return await asyncio.gather(
                *(client.get(f"{path}?number={n}&verbose=true") for n in range(1, 21))
            )

    assert_kept_apart([reply.json() for reply in asyncio.run(main())], recording)


def test_flask_requests_at_once_never_mix(server, recording, ask):
    server.policy, barrier, site = bill_by_number, threading.Barrier(10), flask.Flask(__name__)

    @site.get("/<int:number>")
    @turntrace.endpoint
    def view(number):
        turntrace.log(number)
        barrier.wait(60)
        ask(str(number))
        turntrace.log(-number)

    with ThreadPoolExecutor(10) as pool:
        replies = pool.map(lambda n: site.test_client().get(f"/{n}?verbose=true").json, range(1, 11))
    assert_kept_apart(list(replies), recording)


def test_flask_replies(recording, ask):
    site = flask.Flask(__name__)

    def pieces():
        yield ask(flask.request.path)

    views = {
        "plain": lambda: "text",
        "status": lambda: ("made", 201, {"X-Own": "1"}),
        "redirect": lambda: flask.redirect("/plain"),
        "stream": lambda: flask.Response(flask.stream_with_context(pieces())),
        "abort": lambda: flask.abort(403),
    }
    for name, view in views.items():
        site.add_url_rule(f"/{name}", name, turntrace.endpoint(view))
    client = site.test_client()
    for query in ("", "?verbose=false", "?verbose=0", "?verbose="):
        assert client.get(f"/plain{query}").json == {"message": "text"}
    made = client.get("/status?verbose=True")
    assert (made.status_code, made.headers["X-Own"], made.json["message"], made.json["logs"]) == (
        201,
        "1",
        "made",
        [],
    )
    assert client.get("/redirect").status_code == 302
    assert client.get("/stream").text == "Hello there, friend."
    assert client.get("/abort").status_code == 403
    *_, streamed, refused = records = recording.records()
    assert (len(records), streamed["metadata"]["cost_usd"], refused["metadata"]["status"]) == (
        8,
        COST,
        "error",
    )
