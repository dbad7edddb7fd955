import json
import os
import random
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import openai
import pytest

import turntrace
from tests.support import logs, recording
from tests.support.logs import NOON, call, tool, turn
from turntrace.viewer import answers
from turntrace_exporters import files
from turntrace_exporters.index import Filter, Index, Totals, store
from turntrace_exporters.reader import scan

LOG = Path("log")
FILE = LOG / "turns-20270101-000000-1-a.jsonl"
DATABASE = LOG / ".index.sqlite"
FAILED = {"error": {"type": "boom"}}


@pytest.fixture
def index():
    logs.write(
        FILE,
        turn(
            1,
            call(response_model="gpt-4o-2024-08-06"),
            *tool("search"),
            call(seconds=3),
            question="Große Straße",
        ),
        turn(2, call("o3", 0.5), *tool("add", **FAILED), conversation="conv_b", question='say "a/b"\nplease'),
        turn(3, call("local", None, unpriced=True), conversation="conv_c", time=NOON + 2 * 86400),
        turn(4, call(cost=None, usage=None, seconds=2, **FAILED), status="error"),
    )
    with Index(LOG) as opened:
        yield opened


def numbers(index, **only):
    return [int(run.record["turn_id"][5:]) for run in index.runs(Filter(**only))]


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        ({}, [1, 2, 4, 3]),
        ({"conversation": "conv_a"}, [1, 4]),
        ({"model": "GPT-4o"}, [1, 4]),
        ({"model": "openai/gpt-4o"}, [1, 4]),
        ({"model": "gpt-4o-2024-08-06"}, [1, 4]),
        ({"model": "gpt"}, []),
        ({"model": "*o*"}, [1, 2, 4, 3]),
        ({"model": "x') OR 1 --"}, []),
        ({"tool": "add"}, [2]),
        ({"status": "error"}, [4]),
        ({"since": NOON + 2, "until": NOON + 5}, [2, 4]),
        ({"text": "GROßE"}, [1]),
        ({"text": '"A/b"\nplease'}, [2]),
        ({"text": "boom"}, [2, 4]),
        ({"text": "tool_name"}, []),
        ({"text": "%"}, []),
        ({"text": "boom", "model": "o3"}, [2]),
    ],
)
def test_filters(index, only, expected):
    assert numbers(index, **only) == expected


def test_search_finds_text_that_another_writer_escaped():
    Path("log.jsonl").write_text(json.dumps(turn(1, question="東京 a/b")).replace("/", "\\/"))
    with Index(Path("log.jsonl")) as index:
        assert numbers(index, text="東京 A/B") == [1]


@pytest.mark.parametrize(
    ("recorded", "wanted"),
    [
        ("ΟΔΟΣΤΡΩΜΑ", "ΟΔΟΣ"),
        ("ΟΔΟΣ", "οδοσ"),
        ("5 \N{KELVIN SIGN}", "5 \N{KELVIN SIGN}"),
        ("ДЛЯ №5", "для №"),
    ],
)
def test_search_ignores_case_in_any_script(recorded, wanted):
    logs.write(FILE, turn(1, question=recorded), turn(2, question="ΑΛΛΟ"))
    assert numbers(Index(LOG), text=wanted) == [1]


def test_totals(index):
    assert index.table("model").rows == [
        Totals("o3", 1, 0, 0, 100, 10, 25, 0.5, 1, 1),
        Totals("gpt-4o", 3, 1, 0, 200, 20, 50, 0.02, 2, 3),
        Totals("local", 1, 0, 1, 100, 10, 25, None, 1, 1),
    ]
    assert index.table("model").total == Totals(None, 5, 1, 1, 400, 40, 100, 0.52, 1, 3)
    assert {(row.key, row.calls, row.errors) for row in index.table("tool").rows} == {
        ("search", 1, 0),
        ("add", 1, 1),
    }
    assert [row.calls for row in index.table("day").rows] == [4, 1]
    assert [row.key for row in index.table("model", Filter(text="straße")).rows] == ["gpt-4o"]
    top = index.table("conversation", limit=1)
    assert ([row.key for row in top.rows], top.left_out, top.total.calls) == (["conv_b"], 2, 5)
    days = [
        (bucket.start - NOON, bucket.calls) for bucket in index.series(86400, Filter(model="local"), 3600)
    ]
    assert days == [(2 * 86400 - 13 * 3600, 1)]


def test_numbers_that_another_tool_rewrote_still_count():
    logs.write(FILE, turn(1, call(cost="0.5", usage={"input_tokens": 80.0, "output_tokens": "20"})))
    [row] = Index(LOG).table("model").rows
    assert (row.input_tokens, row.output_tokens, row.cost_usd) == (80, 20, 0.5)


def test_percentiles_are_by_nearest_rank():
    logs.write(FILE, turn(1, *(call(seconds=number * 37 % 101) for number in range(1, 101))))
    [row] = Index(LOG).table("model").rows
    assert (row.p50_s, row.p95_s) == (50, 95)


def test_a_tool_call_counts_once_though_its_result_is_in_the_next_record():
    asked, result = tool("add")
    logs.write(FILE, turn(1, asked, status="unanswered"), turn(2, result))
    assert [(row.calls, row.p50_s) for row in Index(LOG).table("tool").rows] == [(1, 0.5)]


def test_pages_cover_turns_of_one_time_exactly_once():
    logs.write(FILE, *(turn(number, time=NOON) for number in range(150)))
    index, found, before = Index(LOG), [], None
    while before or not found:
        page = answers.turns(index, Filter(), 70, before)
        found, before = found + [summary.run_id for summary in page["items"]], page["next"]
    assert found == [f"turn_{number:04}" for number in reversed(range(150))]


def test_conversations(index):
    found = index.conversations(Filter(text="boom"))
    assert [(each.title, each.turns, each.failed_turns, each.totals.calls) for each in found] == [
        ("Große Straße", 2, 1, 3),
        ('say "a/b" please', 1, 0, 1),
    ]
    assert [each.conversation_id for each in index.conversations(limit=1, offset=1)] == ["conv_a"]


def test_a_conversation_is_named_after_its_first_turn():
    times = [NOON + 9, NOON, NOON, NOON + 5]
    logs.write(FILE, *(turn(number, time=time) for number, time in enumerate(times)))
    [found] = Index(LOG).conversations()
    assert (found.title, found.start_time, found.last_time) == ("question 1", NOON, NOON + 9)


@pytest.mark.parametrize("only", [Filter(), Filter(model="o3"), Filter(text="question 1")])
def test_the_dearest_conversations_are_the_start_of_them_all(only):
    chance = random.Random(1)
    for number in range(200):
        calls = [
            call(chance.choice(["o3", "gpt-4o"]), chance.choice([None, 0, 0.1, 0.2]), number)
            for _ in range(2)
        ]
        logs.write(FILE, turn(number, *calls, conversation=f"conv_{chance.randrange(90)}"))
    everything = Index(LOG).table("conversation", only)
    for limit in (1, 30, 10**30):
        top = Index(LOG).table("conversation", only, limit)
        assert (top.rows, top.left_out) == (everything.rows[:limit], len(everything.rows[limit:]))


def test_an_index_that_does_not_follow_catches_up_once_or_when_its_file_is_gone(index):
    once = Index(LOG, follows=False)
    once.mark()
    logs.write(FILE, turn(5))
    assert len(numbers(once)) == 4
    DATABASE.unlink()
    assert len(numbers(once)) == 5


def test_the_index_is_private_and_holds_no_content(index):
    index.mark()
    assert stat.S_IMODE(DATABASE.stat().st_mode) == 0o600
    assert b"please" not in DATABASE.read_bytes()


def test_only_what_was_appended_is_read(index, monkeypatch):
    version, mark, size, starts = index.version(), index.mark(), FILE.stat().st_size, []
    assert index.version() == version
    real = scan.values
    monkeypatch.setattr(scan, "values", lambda path, at: (starts.append(at.offset), real(path, at))[1])
    logs.write(FILE, turn(5))
    assert index.version() != version
    runs, mark = Index(LOG).runs_since(mark)
    assert [run.run_id for run in runs] == ["turn_0005"]
    assert list(index.runs_since(mark)[0]) == []
    assert starts == [size]


def test_a_half_written_line_is_read_once_it_is_whole(index):
    line = logs.lines(turn(5))
    for part, expected, problems in [(line[:50], 4, [5]), (line[50:-1], 5, []), (b"\noops\n", 5, [6])]:
        with FILE.open("ab") as file:
            file.write(part)
        assert (len(numbers(index)), [problem.line for problem in index.problems()[0]]) == (
            expected,
            problems,
        )
    assert index.table("model").total.calls == 6


def zero_the_middle():
    with DATABASE.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(DATABASE.stat().st_size - 4096))


@pytest.mark.parametrize(
    "damage",
    [
        DATABASE.unlink,
        zero_the_middle,
        lambda: DATABASE.write_bytes(b"garbage" * 999),
        lambda: os.truncate(DATABASE, 5000),
        lambda: os.truncate(DATABASE, 0),
        lambda: (DATABASE.unlink(), DATABASE.mkdir()),
    ],
)
def test_a_damaged_index_is_rebuilt(index, damage):
    before = index.table("model").rows
    damage()
    assert index.table("model").rows == Index(LOG).table("model").rows == before


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (FILE.unlink, []),
        (lambda: FILE.rename(LOG / "moved.jsonl"), [1, 2, 4, 3]),
        (lambda: FILE.write_bytes(logs.lines(turn(7))), [7]),
        (lambda: FILE.write_bytes(logs.lines(*map(turn, range(10, 30)))), list(range(10, 30))),
        (lambda: FILE.write_bytes(FILE.read_bytes().replace(b"turn_0002", b"turn_0009")), [1, 9, 4, 3]),
    ],
)
def test_a_log_that_was_rewritten_is_indexed_anew(index, change, expected):
    os.utime(FILE, (NOON, NOON))
    index.mark()
    change()
    assert numbers(index) == expected


@pytest.mark.parametrize("indexed_between", [False, True])
def test_copies_count_once_and_the_finished_turn_wins(indexed_between):
    logs.write(LOG / "export.jsonl", turn(1), turn(2, status="open"))
    index = Index(LOG)
    if indexed_between:
        index.mark()
    logs.write(FILE, turn(1), turn(2, call(), call()))
    assert [run.outline.status for run in index.runs()] == ["ok", "ok"]
    assert index.table("model").total.calls == 3


def test_bare_records_get_distinct_and_lasting_run_ids():
    logs.write(FILE, logs.bare("conv_1"), logs.bare("conv_2"), logs.bare("conv_2"))
    ids = [run.run_id for run in Index(LOG).runs()]
    DATABASE.unlink()
    assert len(set(ids)) == 3
    assert [Index(LOG).run(run_id).record["conversation_id"] for run_id in ids] == [
        "conv_1",
        "conv_2",
        "conv_2",
    ]


def test_a_read_only_folder_and_a_single_file_get_a_temporary_index(index, monkeypatch):
    real = files.open_private

    def refuse(path, mode):  # Permissions would not stop root.
        if path.parent == LOG:
            raise PermissionError(13, "Permission denied")
        return real(path, mode)

    with Index(FILE) as single:
        assert numbers(single) == [1, 2, 4, 3]
    monkeypatch.setattr(store.files, "open_private", refuse)
    assert numbers(index) == [1, 2, 4, 3]
    assert list(LOG.iterdir()) == [FILE]


def test_a_reader_that_is_stuck_does_not_hold_up_the_others(index, monkeypatch):
    monkeypatch.setattr(store, "MAX_WAIT_S", 0)
    index.mark()
    with closing(sqlite3.connect(DATABASE)) as stuck:
        stuck.execute("BEGIN EXCLUSIVE")
        assert numbers(index) == [1, 2, 4, 3]


def test_a_log_that_does_not_exist_yet_is_empty_and_is_not_made():
    with Index(LOG) as index:
        assert (numbers(index), LOG.exists()) == ([], False)
        logs.write(FILE, turn(1))
        assert numbers(index) == [1]


def test_an_open_turn_grows_and_then_counts_once(server):
    turntrace.instrument(trace_dir=LOG)
    index, client = Index(LOG), openai.OpenAI()
    with turntrace.turn("hi") as running:
        for calls in (1, 2):
            client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "hi"}])
            assert (index.run(running.id).outline.status, index.table("model").total.calls) == ("open", calls)
    assert (index.run(running.id).outline.status, index.table("model").total.calls) == ("ok", 2)


def test_a_killed_process_turns_from_open_to_interrupted(tmp_path):
    program = """
        import turntrace
        turntrace.instrument(trace_dir="log")
        with turntrace.turn("hi"):
            turntrace.log("step")
            print(flush=True)
            input()
    """
    index = Index(LOG)
    with recording.start(program, tmp_path, launcher=False, stdin=subprocess.PIPE) as process:
        process.stdout.readline()
        statuses, version = [run.outline.status for run in index.runs()], index.version()
        process.kill()
    assert index.version() != version
    assert statuses + [run.outline.status for run in index.runs()] == ["open", "interrupted"]


def test_many_readers_build_one_index_while_the_log_grows():
    logs.write(FILE, *map(turn, range(3000)))
    command = [sys.executable, "-m", "turntrace", "stats", LOG, "--json", "--until", "2027-01-05"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    shared = Index(LOG)

    def add_and_find(number):
        logs.write(LOG / f"more-{number}.jsonl", turn(number, time=NOON + 9 * 86400))
        return (shared if number % 2 else Index(LOG)).run(f"turn_{number}") is not None

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(add_and_find, range(5000, 5024)))
    assert [json.loads(process.communicate()[0])[0]["calls"] for process in processes] == [3000] * 3
    assert shared.table("model").total.calls == 3024
