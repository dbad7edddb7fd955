"""What concerns the whole process: forks, and the work to do at exit."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from enum import IntEnum

from turntrace_core import locking
from turntrace_core.guard import attempt
from turntrace_core.locking import lock as lock


class Stage(IntEnum):
    """The order of work at exit: each stage feeds the next."""

    STEPS = 1
    TURNS = 2
    EXPORT = 3


_at_exit: list[tuple[Stage, Callable[[], object]]] = []
_in_child: list[Callable[[], object]] = []


def runner() -> int:
    """Tells the running asyncio task, or else the thread, from others that are alive."""
    asyncio = sys.modules.get("asyncio")
    task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
    return id(task) if task else threading.get_ident()


def at_exit(stage: Stage, work: Callable[[], object]) -> None:
    """Run `work` when the interpreter exits, or a `multiprocessing` worker returns. It may run twice."""
    _at_exit.append((stage, work))


def in_forked_child(work: Callable[[], object]) -> None:
    _in_child.append(work)


def arm_exit() -> None:
    """Put our exit work ahead of all that is registered so far, such as a tracer provider's shutdown."""
    atexit.unregister(_exit)
    atexit.register(_exit)
    # Forked workers leave by os._exit, after running only these finalisers.
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        util.Finalize(None, _exit, exitpriority=0)


def _exit() -> None:
    for _, work in sorted(_at_exit, key=lambda entry: entry[0]):
        attempt(work)


def _after_fork() -> None:
    locking.mutex._at_fork_reinit()  # type: ignore[attr-defined]
    for work in _in_child:
        attempt(work)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=locking.mutex.acquire, after_in_parent=locking.mutex.release, after_in_child=_after_fork
    )
