"""Runs the cases of `features.py`: `python -m harness.feature_worker bare|turntrace SCALE`."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from harness import timing
from harness.feature_batch import Batch
from harness.feature_cases import CASES


def _unchanged(function: Any = None, **options: Any) -> Any:
    return function or _unchanged


_BARE = SimpleNamespace(
    __name__="bare",
    **dict.fromkeys(("tool", "step", "llm", "endpoint"), _unchanged),
    **dict.fromkeys(("turn", "conversation", "log", "instrument"), lambda *args, **options: nullcontext()),
)


def scaled(scale: float, size: int) -> int:
    return max(round(size * scale), 1)


def main(name: str, scale: str) -> None:
    timing.stay_on_loopback()
    timing.stay_on_one_core()
    if name == "bare":
        kit = _BARE
    else:
        import turntrace as kit

    def prepare(case: str, seed: int) -> timing.Work:
        if name != "bare" and seed == 0:
            kit.uninstrument()
            kit.instrument(trace_dir=case, **CASES[case].settings)
        size = scaled(float(scale), CASES[case].size)
        # The first batch only warms up.
        batch = Batch(kit, seed, size if seed else min(size, 8), lambda large: scaled(float(scale), large))
        return CASES[case].prepare(batch)

    timing.serve(prepare, lambda: None)


if __name__ == "__main__":
    main(*sys.argv[1:])
