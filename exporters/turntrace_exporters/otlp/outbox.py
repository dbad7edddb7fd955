"""A queue that is bounded by bytes, with a thread that sends it in batches that a receiver will take."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from turntrace_core import process
from turntrace_core.guard import attempt, logger, warn_once
from turntrace_exporters.otlp.link import BATCH_LENGTH, DOWN, MAX_BATCH_BYTES, Link, batches
from turntrace_exporters.otlp.targets import Target, variable

MAX_QUEUE_BYTES = 64 * 2**20
PATIENCE_S = 1.9
"""How long an exiting process waits for one answer."""
MAX_EXIT_S = 30.0
"""How long it goes on while batches are being accepted."""
REPORT_EVERY_S = 60.0

_ITEMS = {"traces": "span", "metrics": "metric report", "logs": "log record"}

outboxes: list["Outbox"] = []
_inherited: list[Link] = []
"""A forked child must neither use its parent's connections nor close them."""


def _number(name: str, default: int, least: int) -> int:
    text = variable(name)
    if text.isdecimal() and int(text) >= least:
        return int(text)
    if text:
        warn_once((name, text), f"{name}={text!r} is ignored: it must be a whole number, at least {least}")
    return default


class Outbox:
    """Adding and flushing are safe in a signal handler or a finaliser: the thread shares no lock with them.

    `optional`: a default chose the target, not the user. Until it has accepted something, failures are silent.
    """

    def __init__(self, target: Target, optional: bool = False) -> None:
        self.target, self._optional = target, optional
        prefix = "OTEL_BLRP" if target.signal == "logs" else "OTEL_BSP"
        self._delay_s = _number(f"{prefix}_SCHEDULE_DELAY", 5000, 0) / 1000
        # The metrics' reader has a clock of its own, and its reports are batches.
        self._is_metrics = target.signal == "metrics"
        self._batch_length = (
            1 if self._is_metrics else _number(f"{prefix}_MAX_EXPORT_BATCH_SIZE", BATCH_LENGTH, 1)
        )
        self._ring_at = self._batch_length if self._delay_s else 1
        self._closed = False
        self._reset()
        outboxes.append(self)

    def _reset(self) -> None:
        self._link = Link(self.target)
        self._queue: deque[tuple[Any, int]] = deque()
        self._bell: SimpleQueue[threading.Lock | None] = SimpleQueue()
        self._adding = threading.RLock()
        # Each count has one writer: the first two are the adders', the next two the thread's.
        self._added_bytes = self._turned_away = self._done_bytes = self._failed = 0
        self._reported, self._reported_at = 0, -math.inf
        self._problem: str | None = None
        self._refusal: str | None = None
        """The problem of the latest batch that was lost, until it is reported."""
        self._accepted_at = -math.inf
        self._loading = (-math.inf, -math.inf)
        """When the exporter began to load, and when it was done."""
        self._rung = self._given_up = self.started = False

    def start(self) -> None:
        """Call it early: the exporter loads while the app waits for its model, and exit can start no thread."""
        with self._adding:
            if not self.started:
                self.started = True
                process.arm_exit()
                try:
                    threading.Thread(target=self._work, name="turntrace-otlp", daemon=True).start()
                except RuntimeError:
                    self._given_up, self._problem = True, "the interpreter was exiting"

    def add(self, item: Any, size: int) -> None:
        if self._closed:
            return
        with self._adding:
            queued = self._added_bytes - self._done_bytes + size
            if queued > MAX_QUEUE_BYTES:
                self._turned_away += 1
                return
            self._added_bytes += size
            self._queue.append((item, size))
        if not self.started:
            self.start()
        if not self._rung and self._has_full_batch():
            self._rung = True
            self._bell.put(None)

    def _has_full_batch(self) -> bool:
        return self._added_bytes - self._done_bytes >= MAX_BATCH_BYTES or len(self._queue) >= self._ring_at

    def _work(self) -> None:
        if not self._link.is_down():
            self._load()
        while not self._closed:
            waiter, only_full = None, False
            with suppress(Empty):
                waiter = self._bell.get(
                    timeout=max(self._delay_s, 1) if self._ring_at == 1 else self._delay_s
                )
                only_full = waiter is None
            attempt(self._drain, only_full)
            if waiter is not None:
                waiter.release()
            else:
                self._report_now_and_then()
        attempt(self._link.close)

    def _load(self) -> None:
        if self._loading[0] == -math.inf:
            self._loading = (began := monotonic(), math.inf)
            with suppress(Exception):  # The first batch meets the same fault, and reports it.
                self._link.open()
            self._loading = (began, monotonic())

    def _unanswered_s(self, since: float) -> float:
        """How long the collector has accepted nothing. The time that the exporter took to load is not its fault."""
        now, since, (began, ended) = monotonic(), max(since, self._accepted_at), self._loading
        return now - since - max(min(ended, now) - max(began, since), 0)

    def _drain(self, only_full: bool) -> None:
        """Send what is queued now. A batch leaves the queue only when its fate is known.

        `only_full`: the rest waits for the clock, since a request costs as much as dozens of spans.
        """
        self._rung = False
        left = len(self._queue)
        while left > 0 and not self._given_up and (not only_full or self._has_full_batch()):
            batch, size = next(batches((self._queue[at] for at in range(left)), self._batch_length))
            if self._link.is_down():
                self._problem = DOWN
            else:
                self._load()
                self._problem = self._link.send(batch[0] if self._is_metrics else batch)
            if self._problem is DOWN and not self._optional:
                self._rung = True  # It is kept, and tried again by the clock alone.
                return
            for _ in batch:
                self._queue.popleft()
            self._done_bytes += size
            left -= len(batch)
            if self._problem is None:
                self._optional, self._accepted_at = False, monotonic()
            elif not self._optional:
                self._failed, self._refusal = self._failed + len(batch), self._problem

    def _report_now_and_then(self) -> None:
        if self._problem is DOWN and self._queue and not self._optional:
            kept = f"{_ITEMS[self.target.signal]}s are kept for it, up to {MAX_QUEUE_BYTES // 2**20} MiB"
            warn_once((DOWN, self.target), f"nothing listens at {self.target}; {kept}")
        if monotonic() - self._reported_at > REPORT_EVERY_S:
            self.report()

    def report(self, leaving: bool = False) -> None:
        """Say how many were dropped since the last report. `leaving`: those still queued are lost too."""
        lost = self._turned_away + self._failed + (len(self._queue) if leaving else 0)
        if (count := lost - self._reported) <= 0 or self._optional:
            return
        self._reported, self._reported_at = lost, monotonic()
        cause = self._problem or self._link.complaint
        if cause is None and leaving and self._queue:
            cause = "it did not answer in time"
        cause = cause or self._refusal or "its queue was full"
        self._refusal = None
        items = _ITEMS[self.target.signal] + "s" * (count != 1)
        logger.warning("turntrace: dropped %d %s for %s: %s", count, items, self.target, cause)

    def _ask_to_drain(self) -> "threading.Lock | None":
        if not self._queue or self._given_up:
            return None
        waiter = threading.Lock()
        waiter.acquire()
        self._bell.put(waiter)
        return waiter

    def flush(self, timeout_s: float) -> bool:
        """True if all that was queued has been accepted."""
        failed, wanted = self._failed, self._added_bytes
        if waiter := self._ask_to_drain():
            waiter.acquire(timeout=min(max(timeout_s, 0), threading.TIMEOUT_MAX))
        return self._done_bytes >= wanted and self._failed == failed

    def close(self) -> None:
        if not self._closed:
            send_before_leaving([self])
            self._closed = self._given_up = True
            self._bell.put(None)
            outboxes.remove(self)


def send_before_leaving(boxes: Sequence[Outbox], limit_s: float = MAX_EXIT_S) -> None:
    """Drain them side by side. One whose collector does not answer is never waited for again."""
    began = monotonic()
    for box, waiter in [(box, box._ask_to_drain()) for box in boxes]:
        while waiter and not waiter.acquire(timeout=0.02):
            if box._unanswered_s(began) > PATIENCE_S or monotonic() - began > limit_s:
                box._given_up = True
                break
        box.report(leaving=True)


def _start_afresh() -> None:
    for box in outboxes:
        _inherited.append(box._link)
        box._reset()


process.in_forked_child(_start_afresh)
