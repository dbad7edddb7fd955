"""The CPU that each feature adds, through the interface that users call, on small and large inputs.

    python benchmarks/features.py
    python benchmarks/features.py long-turn --profile

Settings are the defaults (a local log, no exporter) except for the one that a case is about. It runs in the
interpreter that it is started with, which needs the development dependencies.
"""

import argparse
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import environments, results, rounds
from harness.feature_cases import CASES
from harness.feature_worker import scaled

TENFOLD = {"history": "agent", "long-turn": "turn"}
"""Each case that sends ten times as much in a call as another."""


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("-r", "--rounds", type=int, default=3, help="slow cases take fewer")
    parser.add_argument("--scale", type=float, default=1.0, help="of batches and large inputs")
    parser.add_argument("--profile", action="store_true", help="also profile turntrace's worker")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"no case is named {unknown[0]}")
    if options.rounds < 1 or options.scale <= 0:
        parser.error("--rounds and --scale must be above 0")
    return options


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in [*folder.glob("*.jsonl"), *folder.glob("blobs/*")])


def _measure(
    name: str, workers: dict[str, rounds.Worker], options: argparse.Namespace, scratch: Path
) -> tuple[float, float, float]:
    """For one unit of the case's work: the bare seconds, the added seconds and the bytes that were logged."""
    size, logged = scaled(options.scale, CASES[name].size), []

    def measure(worker: str, number: int) -> float:
        before = _bytes_in(scratch / name)
        seconds = workers[worker].time(case=name, seed=number)
        if worker == "turntrace":
            logged.append(_bytes_in(scratch / name) - before)
        return seconds / size

    seconds = rounds.added(rounds.take_turns(workers, min(options.rounds, CASES[name].rounds), measure))
    if not all(logged):
        sys.exit(f"turntrace wrote no record in the case {name}.")
    if options.profile:
        workers["turntrace"].profile(scratch / "profile", case=name, seed=options.rounds + 1)
    shutil.rmtree(scratch / name)
    return seconds["bare"], seconds["turntrace"], logged[-1] / size


def _report(found: dict[str, tuple[float, float, float]]) -> None:
    lines = [["case", "per", "bare µs", "added µs", "added", "logged KB"]]
    for name, (bare, added, logged) in found.items():
        share = f"{added / bare:+.0%}" if bare > 50e-6 else "-"
        figures = [f"{bare * 1e6:,.0f}", f"{added * 1e6:+,.0f}", share, f"{logged / 1000:,.1f}"]
        lines.append([CASES[name].title, CASES[name].unit, *figures])
    print(results.markdown(lines, labels=2))
    for large, small in TENFOLD.items():
        if large in found and small in found:
            _, time, size = (big / little for big, little in zip(found[large], found[small], strict=True))
            print(
                f"\nFrom {small} to {large}, per call: {time:.1f} times the added CPU, {size:.1f} times the bytes."
            )


def main() -> None:
    options, found = _options(), {}
    with TemporaryDirectory() as folder, ExitStack() as running:
        scratch, env = Path(folder), environments.variables()
        workers = {
            name: running.enter_context(
                rounds.Worker(
                    sys.executable, "harness.feature_worker", name, str(options.scale), env=env, cwd=scratch
                )
            )
            for name in ("bare", "turntrace")
        }
        for name in options.cases or CASES:
            print(f"Timing {name} ...", file=sys.stderr)
            found[name] = _measure(name, workers, options, scratch)
    _report(found)


if __name__ == "__main__":
    main()
