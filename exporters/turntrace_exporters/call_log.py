"""The call log: one line per answered model call, with what was sent and then the answer."""

import os
from io import FileIO
from pathlib import Path
from time import time

from turntrace_core import calls, chat_shape, codec, content, process, spans
from turntrace_core.calls import Call
from turntrace_core.guard import warn_once
from turntrace_core.records import Json
from turntrace_core.wire import Reply
from turntrace_exporters import files, local

_paths: dict[object, Path] = {}


def attach(user: object, path: Path | None) -> None:
    """Log calls to `path` for `user`; None stops that. A path that is named twice gets each call once."""
    with process.lock:
        _paths.pop(user, None)
        if path is not None:
            _paths[user] = path
            if path.parent in local.folders() and ".json" in path.suffix:
                advice = "where readers would count its calls again; name a file elsewhere"
                warn_once(("inside", path), f"the call log {path} is in the log folder, {advice}")
        calls.call_logs[:] = _paths
        others = [each for each in spans.observers if each is not _observe]
        spans.observers[:] = [*others, _observe] if _paths else others


def in_chat_shape(recorded: list[bytes]) -> list[Json]:
    return chat_shape.to_chat(codec.decode(codec.array(recorded)))


def _opened(path: Path) -> FileIO:
    """For each line anew, so that the app may move or delete the file."""
    try:
        return files.open_private(path, "a+")
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return files.open_private(path, "a+")


def _ends_a_line(file: FileIO) -> bool:
    """Another program, or a crash, may have left the last line without its end."""
    if not file.seek(0, os.SEEK_END):
        return True
    file.seek(-1, os.SEEK_END)
    return file.read(1) == b"\n"


def write(sent: list[Json], reply: Reply) -> None:
    """`sent` is in the chat shape, and fit to record."""
    answered = in_chat_shape(content.messages(reply.choices[:1])) or [{"role": "assistant", "content": ""}]
    line = codec.line({"timestamp": time(), "messages": [*sent, answered[-1]]})
    for path in set(_paths.values()):
        try:
            with process.lock, _opened(path) as file:
                files.append(file, line if _ends_a_line(file) else b"\n" + line)
        except OSError as error:
            warn_once(("call log", path), f"cannot write the call log {path} ({error.strerror or error})")


def _observe(call: spans.Traced) -> None:
    if isinstance(call, Call) and call.reply and call.reply.choices and call.failure is None:
        write(call.sent or in_chat_shape(call.prompt.messages), call.reply)
