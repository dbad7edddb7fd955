"""Times each command, each viewer request and each reading function on logs of several shapes, beside jq.

    python benchmarks/reading.py [--megabytes 200] [--shapes small agent] [--only stats] [--keep FOLDER]

A command's time is the wall time of its whole process, start-up included; a request's is that of its whole reply.
Each is the best of a few runs. `harness/sample_logs.py` makes the logs.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from harness.sample_logs import SHAPES

TURNTRACE = [sys.executable, "-m", "turntrace"]
JQ = "jq, cost by model"
JQ_SUM = """reduce (inputs.events[] | select(.type == "llm_prompt")) as $call ({};
    .[$call.model] += ($call.cost_usd // 0))"""
FIRST_PAGE = ["", "api/state", "api/overview", "api/turns"]
NOWHERE = {"in Latin letters": "nosuchtext", "in Cyrillic": "нетакого"}
PATIENCE_S = 3
"""A case is not run again once it has taken this long in all."""

# The turns in the log that argv[1] names become those of this process, as if it had written them.
AS_OWN = """import sys, turntrace, pathlib, turntrace_exporters.writer as writer
writer.written += sorted(pathlib.Path(sys.argv[1]).glob("*.jsonl"))
"""


class _Discard(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


def peak_megabytes(process):
    """Waits for it."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, process.args
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def run(*command, **variables):
    nowhere = subprocess.DEVNULL
    return peak_megabytes(
        subprocess.Popen(command, stdout=nowhere, stderr=nowhere, env=os.environ | variables)
    )


def python(code, *arguments):
    return partial(run, sys.executable, "-c", code, *arguments)


def turntrace(*words, **variables):
    return partial(run, *TURNTRACE, *words, **variables)


@contextmanager
def viewer(log):
    """Gives a function that fetches a path, and gives the start of the reply."""
    command = [*TURNTRACE, "view", log, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        base, _, token = process.stdout.readline().strip().partition("/?")
        opener = build_opener(ProxyHandler({}))

        def fetch(path, body=None):
            with opener.open(f"{base}/{path}{'&' if '?' in path else '?'}{token}", body) as reply:
                start = reply.read(2**20)
                while reply.read(2**20):
                    pass
                return start

        try:
            yield fetch
        finally:
            process.kill()


def first_page(log):
    with viewer(log) as fetch:
        for path in FIRST_PAGE:
            fetch(path)


def sums(log):
    return json.loads(subprocess.check_output([*TURNTRACE, "stats", log, "--json"]))


def paused_call(fetch, offer):
    """A program offers a call, and the page finds it, shows it and sends it."""
    program = threading.Thread(target=fetch, args=("api/paused", offer))
    program.start()
    while not (calls := (json.loads(fetch("api/state"))["paused"] or {}).get("calls")):
        pass
    fetch(f"api/paused/{calls[0]['id']}")
    fetch(f"api/paused/{calls[0]['id']}", b"{}")
    program.join()


def cases_without_a_log(scratch):
    yield "Python, doing nothing", python("")
    yield "`turntrace`", partial(subprocess.run, TURNTRACE, capture_output=True)
    yield "`turntrace --help`", turntrace("--help")
    yield "`show --help`", turntrace("show", "--help")
    yield (
        "`run`, of a Python that does nothing",
        turntrace("run", "-d", scratch, "--", sys.executable, "-c", ""),
    )
    yield "`demo`", turntrace("demo", "-d", scratch)
    yield "`doctor`", partial(subprocess.run, [*TURNTRACE, "doctor"], capture_output=True, cwd=scratch)
    Path(scratch, "blobs").mkdir()
    Path(scratch, "blobs", "0" * 64).write_bytes(bytes(10**6))
    messages = [{"role": "user", "content": "x" * 10**6}]
    offer = {"api": "chat", "model": "o3", "messages": messages, "tools": [], "params": {}, "pid": 1}
    with viewer(scratch) as fetch:
        yield "Request a file of the page", partial(fetch, "static/app.js")
        yield "Request a blob of 1 MB", partial(fetch, f"api/blobs/{'0' * 64}")
        yield "Requests for a paused call of 1 MB", partial(paused_call, fetch, json.dumps(offer).encode())
        yield "Request to go on pausing", partial(fetch, "api/pausing", b'{"pausing": true}')


def cases(log, scratch, collector):
    files = sorted(log.glob("*.jsonl"))
    with files[len(files) // 2].open("rb") as file:
        conversation, run_id = re.findall(r'_id":"(\w+)', file.read(100).decode())
    model = sums(log)[0]["model"]

    def first_stats():
        (log / ".index.sqlite").unlink(missing_ok=True)
        return run(*TURNTRACE, "stats", log)

    yield JQ, partial(run, "jq", "-n", JQ_SUM, *files)
    yield "First `stats`, which builds the index", first_stats
    yield "Later `stats`", turntrace("stats", log)
    for by in ("tool", "day", "conversation"):
        yield f"`stats --by {by}`", turntrace("stats", log, "--by", by)
    yield "`stats --by conversation --json`", turntrace("stats", log, "--by", "conversation", "--json")
    yield "`show`", turntrace("show", log)
    yield "`show --short`", turntrace("show", log, "--short")
    yield "`show --conversation`", turntrace("show", log, "--conversation", conversation)
    yield "`show RUN_ID`", turntrace("show", run_id, log)
    yield "`show RUN_ID`, as for a terminal", turntrace("show", run_id, log, FORCE_COLOR="1", COLUMNS="120")
    yield "`show RUN_ID --prompts`", turntrace("show", run_id, log, "--prompts")
    yield "`show -n 0`, of all turns", turntrace("show", log, "-n", "0")
    for script, text in NOWHERE.items():
        yield f"`show --search`, {script}", turntrace("show", log, "--search", text)
    yield "`stats --search`, for a common word", turntrace("stats", log, "--search", "e")
    for form in ("turns", "csv", "finetune"):
        yield f"`export --format {form}`", turntrace("export", log, "--format", form)
    # These write far more than they read, or are used on a part of a log.
    since = ["--since", "3d"] if len(files) > 1 or files[0].stat().st_size > 10**6 else []
    yield "`export --format calls`, of one turn", turntrace("export", run_id, log, "--format", "calls")
    yield "`export --format html`, of a tenth", turntrace("export", log, "--format", "html", *since)
    yield "`send`, of a tenth", turntrace("send", log, "--otlp", collector, *since)
    yield (
        "`send --content`, of one turn",
        turntrace("send", log, "--otlp", collector, "--content", "-r", run_id),
    )
    yield "`read`", python("import sys, turntrace\nfor _ in turntrace.read(sys.argv[1]): pass", log)
    yield "`get_run`", python("import sys, turntrace; assert turntrace.get_run(*sys.argv[1:])", run_id, log)
    yield "`get_traces`", python(f"{AS_OWN}assert turntrace.get_traces()", log)
    exporting = "turntrace.export_traces(sys.argv[2]); pathlib.Path(sys.argv[2]).unlink()"
    yield "`export_traces`", python(AS_OWN + exporting, log, scratch / "exported.jsonl")
    yield "`view`, from its start to its first page", partial(first_page, log)
    requests = {
        "state": "state",
        "overview": "overview",
        "turns": "turns",
        "turns?model": f"turns?model={model}",
        "turns?status, with no match": "turns?status=error",
        "turns?text, with no match": "turns?text=nosuchtext",
        "conversations": "conversations",
        "thread": f"thread?conversation={conversation}&limit=20",
        "runs/RUN_ID": f"runs/{run_id}",
        "usage": "usage",
    }
    with viewer(log) as fetch:
        fetch("api/overview")
        for name, path in requests.items():
            yield f"Request {name}", partial(fetch, f"api/{path}")


def best(work, rounds):
    """Seconds, and the peak megabytes if `work` gives them."""
    times = []
    while len(times) < rounds and sum(times) < PATIENCE_S:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result if isinstance(result, float) else 0


def check_sums(log):
    """Gives what the log holds."""
    files = sorted(log.glob("*.jsonl"))
    rows = sums(log)
    for model, cost in json.loads(subprocess.check_output(["jq", "-n", JQ_SUM, *files])).items():
        assert any(row["model"] == model and abs(row["cost_usd"] / cost - 1) < 1e-6 for row in rows), model
    size, index = sum(file.stat().st_size for file in files), (log / ".index.sqlite").stat().st_size
    calls = sum(row["calls"] for row in rows)
    return f"{size / 1e6:,.0f} MB, {len(files):,} files, {calls:,} calls, index {index / 1e6:.1f} MB"


def print_table(columns, rows):
    print(f"\n| Seconds | {' | '.join(columns)} | Most MB |\n{'|---' * (len(columns) + 2)}|")
    for name, figures in rows.items():
        times = " | ".join(f"{seconds:.{3 if seconds < 0.1 else 2}f}" for seconds, _ in figures)
        print(f"| {name} | {times} | {round(max(megabytes for _, megabytes in figures)) or ''} |")


def measure(found, given, rows):
    for name, work in found:
        if not given.only or any(word in name for word in given.only):
            rows[name].append(best(work, given.rounds))
    return rows


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--megabytes", default="200", help="the size of each log")
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--only", nargs="+", metavar="WORD", help="the rows whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="make the logs here, or use those here")
    given = parser.parse_args()
    if not shutil.which("jq"):
        sys.exit("This benchmark needs jq.")
    for name in list(os.environ):  # Users' runs have their bytecode, and these send spans nowhere else.
        if name.startswith(("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "OTEL_", "TURNTRACE_")):
            del os.environ[name]
    collector, rows = ThreadingHTTPServer(("127.0.0.1", 0), _Discard), defaultdict(list)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    for shape in given.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(given.keep or scratch, shape).absolute()
            if not log.exists():  # In another process, since a child's peak memory starts at its parent's.
                maker = [sys.executable, "-m", "harness.sample_logs", shape, log, given.megabytes]
                subprocess.run(maker, cwd=Path(__file__).parent, check=True)
            print(f"{shape}: {SHAPES[shape].about}; {check_sums(log)}", flush=True)
            measure(cases(log, Path(scratch), f"http://127.0.0.1:{collector.server_port}"), given, rows)
    if rows:
        print_table(given.shapes, rows)
    with tempfile.TemporaryDirectory() as scratch:
        if rows := measure(cases_without_a_log(scratch), given, defaultdict(list)):
            print_table(["With no log"], rows)


if __name__ == "__main__":
    main()
