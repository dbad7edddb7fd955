"""One contender's long-lived process: `python -m harness.call_worker CONTENDER LIBRARY`."""

import logging
import sys
from contextlib import nullcontext
from functools import cache, partial

from harness import timing, workloads
from harness.apis import Caller
from harness.contenders import CONTENDERS


def _one_span():
    from opentelemetry import trace

    attributes = {f"gen_ai.attribute.{at}": at if at % 2 else f"value {at}" for at in range(14)}
    return partial(trace.get_tracer("floor").start_as_current_span, "chat", attributes=attributes)


def main(name: str, library: str) -> None:
    timing.stay_on_loopback()
    timing.stay_on_one_core()
    # OpenInference overflows the span's attributes on each agent call, and should not pay for the warnings.
    logging.getLogger("opentelemetry.attributes").setLevel(logging.ERROR)
    flush = CONTENDERS[name].switch_on(library)
    caller_for = cache(partial(Caller, around=_one_span() if name == "floor" else nullcontext))

    def prepare(api: str, workload: str, seed: int, size: int) -> timing.Work:
        caller = caller_for(api)
        return partial(caller.run, caller.prepare(workloads.batch(workload, seed, size)))

    timing.serve(prepare, flush)


if __name__ == "__main__":
    main(*sys.argv[1:])
