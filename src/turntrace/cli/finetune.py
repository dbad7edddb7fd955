"""Turns as examples for OpenAI's chat fine-tuning: whole prompts, tools, and the replies to learn."""

from collections.abc import Callable, Iterator

from turntrace_core import chat_shape, content, messages
from turntrace_core.records import Json
from turntrace_exporters.reader.blobs import is_reference
from turntrace_exporters.reader.prompts import ModelCall, chat_converter, model_calls

REMEMBERED_RESPONSES = 2000
NOT_IN_THE_LOG = "whose whole prompt is not in the log"

_CUT_SHORT = ("length", "content_filter", "error")

_Chain = tuple[list[Json], set[int], ModelCall]
"""A chat, the positions of the replies that this turn gave in it, and the call that gave the last."""


class _UnfitError(Exception):
    """Says why a call makes no example, as the end of "Skipped 3 calls ..."."""


def _told_by_events(record: Json) -> list[Json]:
    """A bare record has no prompts to rebuild, so its events are the chat."""
    chat: list[Json] = []
    asked: dict[str, list[str]] = {}
    for position, event in enumerate(record["events"]):
        said, name = content.as_text(event.get("content") or ""), event.get("tool_name") or ""
        if event["type"] == "user_input" or (event["type"] == "llm_prompt" and not chat):
            chat.append(messages.text_message("user", said))
        elif event["type"] == "llm_response":
            chat.append(messages.text_message("assistant", said))
        elif event["type"] == "tool_call":
            asked.setdefault(name, []).append(call_id := f"call_{position}")
            if not chat or chat[-1]["role"] != "assistant":
                chat.append({"role": "assistant", "parts": []})
            chat[-1]["parts"].append(messages.tool_call_part(call_id, name, event.get("arguments")))
        elif event["type"] == "tool_result" and asked.get(name):
            result = messages.tool_result_part(asked[name].pop(0), [messages.text_part(said)])
            chat.append({"role": "tool", "parts": [result]})
    while chat and chat[-1]["role"] != "assistant":
        chat.pop()
    return chat


def _check(chat: list[Json]) -> None:
    if not chat or chat[-1]["role"] != "assistant" or not (chat[-1]["content"] or chat[-1].get("tool_calls")):
        raise _UnfitError("with no recorded reply")
    asked = {call["id"] for message in chat for call in message.get("tool_calls", ())}
    if len(chat) < 2 or any(
        message["role"] == "tool" and message["tool_call_id"] not in asked for message in chat
    ):
        raise _UnfitError(NOT_IN_THE_LOG)
    for message in chat:
        for part in message["content"] if isinstance(message["content"], list) else ():
            if part["type"] != "text" and (part["type"] != "image_url" or message["role"] != "user"):
                raise _UnfitError("with audio, files, or images that are not the user's")
            if part["type"] == "image_url" and is_reference(part["image_url"]["url"]):
                raise _UnfitError("whose images are missing from blobs/")


class Examples:
    """Give it turns oldest first: a call may go on from a response that the provider kept."""

    def __init__(self, skip: Callable[[str, int], object]) -> None:
        self._skip = skip
        self._responses: dict[str, list[Json]] = {}

    def _history(self, call: ModelCall) -> list[Json]:
        """The prompt, with the part that the provider kept. Instructions are not carried over there."""
        link = call.event.get("previous_response_id")
        if (
            not call.whole
            or call.event.get("provider_conversation")
            or (link and link not in self._responses)
        ):
            raise _UnfitError(NOT_IN_THE_LOG)
        if not link:
            return call.messages
        system = [message for message in call.messages[:1] if message["role"] == "system"]
        kept = self._responses[link]
        return [*system, *kept[kept[0]["role"] == "system" :], *call.messages[len(system) :]]

    def _chat(self, call: ModelCall, to_chat: Callable[[list[Json]], list[Json]]) -> list[Json]:
        event = call.event
        if event.get("error") or event.get("incomplete") or event.get("finish_reason") in _CUT_SHORT:
            raise _UnfitError("that failed or were cut short")
        recorded = [*self._history(call), *call.output[:1]]
        # Only the Responses API refers back, and remembering every chat call would hold many long histories.
        if str(event.get("response_id")).startswith("resp"):
            self._responses[event["response_id"]] = recorded
            if len(self._responses) > REMEMBERED_RESPONSES:
                del self._responses[next(iter(self._responses))]
        if not call.output or not (chat := to_chat(recorded)):
            raise _UnfitError("with no recorded reply")
        return chat

    def _chains(self, calls: list[ModelCall]) -> list[_Chain]:
        """A call that a later one repeats, reply and all, needs no example of its own."""
        chains: list[_Chain] = []
        to_chat = chat_converter()
        for call in calls:
            try:
                chat = self._chat(call, to_chat)
            except _UnfitError as why:
                self._skip(str(why), 1)
                continue
            own: set[int] = set()
            for number in reversed(range(len(chains))):
                earlier, replies, last = chains[number]
                repeats_reply = len(chat) > len(earlier) and chat[len(earlier) - 1] == earlier[-1]
                if repeats_reply and last.tools == call.tools and chat[: len(earlier)] == earlier:
                    own = replies
                    del chains[number]
                    break
            own.add(len(chat) - 1)
            chains.append((chat, own, call))
        return chains

    def of(self, record: Json) -> Iterator[Json]:
        """Replies in the history that this turn did not give have the weight 0, so each is learnt once."""
        calls = model_calls(record)
        if calls and all("messages_from" not in call.event for call in calls):
            chat = chat_shape.to_chat(_told_by_events(record))
            yield from self._checked({"messages": chat}, len(calls))
            return
        for chat, own, call in self._chains(calls):
            weighted = [
                {**message, "weight": 0} if message["role"] == "assistant" and at not in own else message
                for at, message in enumerate(chat)
            ]
            example: Json = {"messages": weighted}
            if tools := chat_shape.to_chat_tools(call.tools):
                example["tools"] = tools
                if (parallel := (call.event.get("parameters") or {}).get("parallel_tool_calls")) is not None:
                    example["parallel_tool_calls"] = parallel
            yield from self._checked(example, len(own))

    def _checked(self, example: Json, calls: int) -> Iterator[Json]:
        try:
            _check(example["messages"])
        except _UnfitError as why:
            self._skip(str(why), calls)
        else:
            yield example
