"""A worker's side of a measurement: it takes orders on stdin, and answers with CPU seconds."""

import cProfile
import gc
import json
import os
import socket
import sys
import time
from collections.abc import Callable

Work = Callable[[], object]

_QUIET_S = 0.0005


def stay_on_loopback() -> None:
    """Some libraries fetch prices or tokenizers unasked, which would also spoil the timing."""
    resolve = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        if host != "127.0.0.1":
            raise OSError(f"the benchmark does not reach {host}")
        return resolve(host, *args, **kwargs)

    socket.getaddrinfo = only_loopback


def stay_on_one_core() -> None:
    """Where the system runs each thread changes the cost of litellm's logging threads by more than a tracer adds."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def _settle() -> None:
    """Wait for background threads, such as litellm's loggers: their work belongs to this batch."""
    while True:
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < _QUIET_S:
            return


def cpu_seconds(work: Work, flush: Work) -> float:
    """Of all threads. What is alive beforehand is frozen, or a chance full collection would swamp a batch."""
    gc.collect()
    gc.freeze()
    start = time.process_time()
    work()
    _settle()
    flush()
    return time.process_time() - start


def serve(prepare: Callable[..., Work], flush: Work) -> None:
    """Each order holds the keywords of `prepare`, and perhaps a file for a profile."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # A library that prints must not garble the answers.
    for line in sys.stdin:
        order = json.loads(line)
        path = order.pop("profile", None)
        work = prepare(**order)
        if path:
            with cProfile.Profile(time.thread_time) as profile:
                seconds = cpu_seconds(work, flush)
            profile.dump_stats(path)
        else:
            seconds = cpu_seconds(work, flush)
        print(seconds, file=answers)
