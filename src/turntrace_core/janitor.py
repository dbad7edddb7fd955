"""One background thread, started on demand, for what cannot be done in the app's own threads."""

import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from turntrace_core import locking, process
from turntrace_core.guard import attempt

ROUND_S = 15.0

chores: list[Callable[[], None]] = []
"""Run about every `ROUND_S` seconds."""

_put_off: list[Callable[[], object]] = []
_bell: SimpleQueue[None] = SimpleQueue()
_thread: threading.Thread | None = None
_collecting_in: int | None = None


def _note_collection(phase: str, _: object) -> None:
    global _collecting_in
    _collecting_in = threading.get_ident() if phase == "start" else None


def start() -> None:
    global _thread
    if _thread is None:
        _thread = threading.Thread(target=_work, name="turntrace", daemon=True)
        if _note_collection not in gc.callbacks:
            gc.callbacks.append(_note_collection)
        with suppress(RuntimeError):  # The interpreter is exiting, and the exit work does the same.
            _thread.start()


def run_safely(work: Callable[[], object]) -> None:
    """Run `work` now, unless this is a finaliser that may have interrupted the holder of a lock."""
    if _collecting_in == threading.get_ident() or locking.holds_lock():
        _put_off.append(work)
        _bell.put(None)
    else:
        work()


def catch_up() -> None:
    """Finish all work that was put off."""
    with process.lock:
        while _put_off:
            attempt(_put_off.pop(0))


def _work() -> None:
    while True:
        with suppress(Empty):
            _bell.get(timeout=ROUND_S)
        catch_up()
        for chore in chores:
            attempt(chore)


def _forget() -> None:
    global _thread, _bell
    _thread, _bell = None, SimpleQueue()
    _put_off.clear()


process.at_exit(process.Stage.STEPS, catch_up)
process.in_forked_child(_forget)
