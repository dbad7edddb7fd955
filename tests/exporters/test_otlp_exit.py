"""What reaches the collector when a process is killed, forks, or finds the collector gone."""

import signal
import sys

import pytest

from tests.support.collector import PROTOCOLS, Collector, closed_port
from tests.support.exporting import CONTENT, program, with_distro
from tests.support.recording import logged, run, start
from turntrace_exporters.reader import scan

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")

# The first flush loads the exporter, which on a busy machine could take all of SIGTERM's two seconds.
WARM = "many(1); turntrace.flush()\n"
NO_CLOCK = {"OTEL_BSP_SCHEDULE_DELAY": "600000"}


def until_it_ends(text, tmp_path, env):
    with start(text, tmp_path, env | NO_CLOCK) as process:
        try:
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    return process.returncode, stdout, stderr


def names(collector):
    return sorted(span.name for span in collector.spans if span.scope != "app")


@pytest.mark.parametrize(("protocol", "distro"), [("http/protobuf", False), ("grpc", False), ("grpc", True)])
def test_sigterm_sends_finished_and_open_spans_and_still_kills(protocol, distro, tmp_path):
    text = WARM + (
        "@turntrace.tool\n"
        "def slow():\n"
        "    ask('inside')\n"
        "    os.kill(os.getpid(), signal.SIGTERM)\n"
        "    time.sleep(100)\n"
        "ask('first')\n"
        "try:\n"
        "    with turntrace.turn('second'):\n"
        "        slow()\n"
        "finally:\n"
        "    print('this does not run without turntrace')\n"
    )
    with Collector(protocol) as collector:
        env = collector.env | (with_distro(tmp_path) if distro else {})
        assert until_it_ends(program(text), tmp_path, env) == (-signal.SIGTERM, "", "")
    _, _, inside, tool, root = collector.spans
    assert (inside.parent_id, tool.parent_id, root.parent_id) == (tool.span_id, root.span_id, None)
    assert [span.attributes.get("error.type") for span in (inside, tool, root)] == [
        None,
        *["interrupted"] * 2,
    ]
    assert root.failed and root.attributes["turntrace.turn.input_tokens"] == 80
    found = scan.records(tmp_path / "interaction_traces")
    assert sorted(record["metadata"]["status"] for record in found) == ["interrupted", "ok"]


def test_sigterm_that_interrupts_the_holder_of_our_locks(tmp_path):
    text = """
    from turntrace_core import process
    from turntrace_exporters.otlp.outbox import outboxes
    many(1); turntrace.flush()
    with turntrace.turn("hi"):
        ask("hi")
        with process.lock, outboxes[0]._adding, trace.get_current_span()._lock:
            signal.raise_signal(signal.SIGTERM)
    """
    with Collector() as collector:
        assert until_it_ends(program(text), tmp_path, collector.env)[0] == -signal.SIGTERM
    assert names(collector) == ["chat gpt-4o-mini", "invoke_agent"]


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_apps_own_handler_decides(when, tmp_path):
    own = """
def handle(number, frame):
    print("graceful")
    if callable(previous):
        previous(number, frame)
previous = signal.signal(signal.SIGTERM, handle)
"""
    parts = [own, "turntrace.instrument()\n"]
    text = "".join(parts if when == "before" else parts[::-1])
    text += "ask('a'); signal.raise_signal(signal.SIGTERM); ask('b')"
    with Collector() as collector:
        assert run(program(text), tmp_path, collector.env, launcher=False).stdout == "graceful\n"
    assert len(collector.spans) == 2


POOL = """
import multiprocessing

def work(number):
    if number < 0:
        return many(1), turntrace.flush(), barrier.wait()
    ask("in a worker")

def keep(given):
    global barrier
    barrier = given

if __name__ == "__main__":
    ask("sent"); turntrace.flush(); ask("still queued")
    context = multiprocessing.get_context(os.environ["METHOD"])
    with context.Pool(2, keep, [context.Barrier(2)]) as pool:
        pool.map(work, [-1, -1], 1)
        pool.map(work, range(10))
"""


@pytest.mark.parametrize(("protocol", "method"), [*((each, "fork") for each in PROTOCOLS), ("grpc", "spawn")])
def test_pool_workers_send_and_count_each_call_once(protocol, method, tmp_path):
    with Collector(protocol) as collector:
        env = collector.env | NO_CLOCK | {"METHOD": method, "OTEL_METRICS_EXPORTER": "otlp"}
        assert "turntrace" not in run(program(POOL), tmp_path, env).stderr
    calls = [span.span_id for span in collector.spans if span.scope == "turntrace"]
    assert len(calls) == len(set(calls)) == len(logged(tmp_path / "interaction_traces")) == 12
    assert sum(point.count for point in collector.points("gen_ai.client.operation.duration")) == 12


def test_a_forked_process_sends_when_it_returns_and_dies_when_terminated_at_once(tmp_path):
    text = """
    import multiprocessing
    context = multiprocessing.get_context("fork")
    (worker := context.Process(target=ask, args=["hi"])).start()
    worker.join()
    for _ in range(20):
        (worker := context.Process(target=time.sleep, args=[1000])).start()
        worker.terminate()
        worker.join(60)
        assert worker.exitcode == -signal.SIGTERM, worker.kill()
    """
    with Collector() as collector:
        run(program(text), tmp_path, collector.env | NO_CLOCK)
    assert names(collector) == ["chat gpt-4o-mini"]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_dies_though_sigterm_does_not_interrupt_its_wait(method, tmp_path):
    """A signal that another thread takes is as unnoticed as one that comes an instant before the wait."""
    text = f"""
    import multiprocessing, threading

    def work():
        many(1); turntrace.flush(); ask("hi")
        threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
        threading.Event().wait()

    if __name__ == "__main__":
        (worker := multiprocessing.get_context("{method}").Process(target=work)).start()
        worker.join(90)
        assert worker.exitcode == -signal.SIGTERM, worker.kill()
    """
    with Collector() as collector:
        assert run(program(text), tmp_path, collector.env | NO_CLOCK).stderr == ""
    assert names(collector) == ["chat gpt-4o-mini"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_collector_that_is_down_costs_one_line(protocol, tmp_path):
    with closed_port() as port:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://me:MARKER@127.0.0.1:{port}"} | NO_CLOCK
        result = run(program("ask('a'); ask('b')"), tmp_path, env | {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol})
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"turntrace: dropped 2 spans for http://127.0.0.1:{port}")
    assert line.endswith("nothing listens there") and "MARKER" not in line
    assert len(logged(tmp_path / "interaction_traces")) == 2


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("ending", "code"), [("", 0), ("signal.raise_signal(signal.SIGTERM)", -15)])
def test_a_collector_that_hangs_holds_up_neither_calls_nor_the_exit(protocol, ending, code, tmp_path):
    """The stock exporters would wait for an hour here."""
    with Collector(protocol, hang=True) as collector:
        env = collector.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2"}
        env |= {"OTEL_METRICS_EXPORTER": "otlp", CONTENT: "EVENT_ONLY"}
        ended, _, stderr = until_it_ends(program(f"[ask('a') for _ in range(5)]\n{ending}"), tmp_path, env)
    assert ended == code
    assert "dropped 5 spans" in stderr and "dropped 5 log records" in stderr and "did not answer" in stderr
    assert len(logged(tmp_path / "interaction_traces")) == 5


def test_spans_of_the_apps_exit_handlers_and_of_waiting_turns_are_sent(tmp_path):
    text = """
    import atexit
    atexit.register(many, 1)
    waiting = turntrace.turn("never left")
    waiting.__enter__()
    """
    with Collector("grpc") as collector:
        assert run(program(text), tmp_path, collector.env | NO_CLOCK).stderr == ""
    assert [span.name for span in collector.spans] == ["invoke_agent", "span 0"]
