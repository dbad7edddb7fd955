"""Keeps our faults away from the app, and says each thing once."""

import logging
import traceback
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from turntrace_core import locking

P = ParamSpec("P")
T = TypeVar("T")

MAX_NOTICES = 1000

logger = logging.getLogger("turntrace")

fault_listeners: list[Callable[[Exception], None]] = []
"""Told of every caught fault. The test suite listens, so that a swallowed fault fails its test."""

_said: set[Hashable] = set()


def warn_once(cause: Hashable, message: str) -> None:
    if cause not in _said and len(_said) < MAX_NOTICES:
        _said.add(cause)
        locking.outside_lock(partial(_warn, message))


def _warn(message: str) -> None:
    with suppress(Exception):  # The app's own handlers and mocks run here.
        logger.warning("turntrace: %s", message)


def report(fault: Exception) -> None:
    """Log a fault of ours by type and place. Its text is left out: it could quote content or a key."""
    for listener in fault_listeners:
        listener(fault)
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    cause = f"{type(fault).__name__} at {frame.filename}:{frame.lineno}"
    warn_once(cause, f"internal error, so a step may be missing from the trace ({cause})")


def guarded(function: Callable[P, T]) -> Callable[P, T | None]:
    """Return None in place of raising. For our own code only, never around the app's call."""

    @wraps(function)
    def guard(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception as fault:
            report(fault)
            return None

    return guard


def attempt(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T | None:
    """`guarded`, for one call. Making a wrapper would take longer than most such calls do."""
    try:
        return function(*args, **kwargs)
    except Exception as fault:
        report(fault)
        return None
