import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turntrace
from tests.support import logs
from tests.support.logs import call, cli, cli_json, tool, turn
from tests.support.wire import Answer
from turntrace.cli import terminal
from turntrace_core import locking, names
from turntrace_core.records import Log
from turntrace_core.turns import Turn

LOG = "interaction_traces/log.jsonl"
TURNTRACE = [sys.executable, "-m", "turntrace"]


def on_a_terminal(*words, **variables):
    ours, theirs = pty.openpty()
    environment = {
        "PATH": os.environ["PATH"],
        "TERM": "xterm",
        "COLUMNS": "60",
        "PYTHONUTF8": "1",
    } | variables
    with subprocess.Popen([*TURNTRACE, *words], stdout=theirs, env=environment):
        os.close(theirs)
        output = b""
        with suppress(OSError):
            while data := os.read(ours, 65536):
                output += data
    os.close(ours)
    return output.decode().replace("\r\n", "\n")


def test_a_real_turn_is_a_tree(server):
    turntrace.instrument()
    client, history = openai.OpenAI(), [{"role": "user", "content": "Capital of France?"}]
    tools = [{"type": "function", "function": {"name": "search"}}]

    @turntrace.tool
    def search(query):
        client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": query}])
        turntrace.log(3, "hits")
        return "Paris"

    server.queue(Answer(calls=[("c1", "search", {"query": "France"})]), "france capital", "It is Paris.")
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=history, tools=tools)
    history += [reply.choices[0].message, {"role": "tool", "tool_call_id": "c1", "content": search("France")}]
    client.chat.completions.create(model="gpt-4o-mini", messages=history, tools=tools)
    heading, *lines = re.sub(r"<?[\d.]+ m?s\b", "T", cli("show").stdout).splitlines()
    assert re.fullmatch(r"turn_\w{16}  ok  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d  conv_\w{16}", heading)
    assert lines == [
        "├─ user  Capital of France?",
        "├─ model  gpt-4o-mini  80 in, 20 out · $0.000024 · T",
        '├─ tool  search(query="France")  T',
        "│  │ → Paris",
        "│  ├─ model  gpt-4o  80 in, 20 out · $0.0004 · T",
        "│  ├─ assistant  france capital",
        "│  └─ log hits  3",
        "├─ model  gpt-4o-mini  80 in, 20 out · $0.000024 · T",
        "├─ assistant  It is Paris.",
        "└─ 3 model calls, 1 tool call · 240 in, 60 out · $0.000448 · T",
    ]
    assert cli("show", "--prompts").stdout.count("user:  Capital of France?") == 2


def test_the_latest_come_newest_last_and_filters_choose_them():
    logs.write(
        LOG, *map(turn, range(5)), turn(5, call("o3"), *tool("add"), status="error", time=time.time() - 600)
    )

    def shown(*words):
        return sorted(int(record["turn_id"][5:]) for record in cli_json("show", *words))

    assert re.findall(r"question (\d)", cli("show", "--status", "OK").stdout) == ["2", "3", "4"]
    assert shown("-n", 0) == list(range(6))
    assert shown("-m", "o3") == shown("-t", "add") == shown("-q", "QUESTION 5") == [5]
    assert shown("--since", "11 minutes ago", "--until", "9m") == [5]
    assert shown("--since", "2027-01-02T12:00:03Z", "--until", "2027-01-02 12:00:04+00:00") == [3]
    assert len(cli("show", "-s").stdout.splitlines()) == 6
    assert "use 30m, 2h" in cli("show", "--since", "01/02/2027", code=2).stderr
    assert "Its models are gpt-4o, o3." in cli("show", "-m", "gpt").stderr


def test_one_turn_by_the_start_of_its_id_is_shown_whole():
    logs.write(LOG, turn(11, question="word " * 200 + "END"), turn(12), turn(200))
    assert "END" not in cli("show").stdout
    assert "END" in cli("show", "turn_0011").stdout
    assert cli_json("show", "02") == cli_json("show", LOG, "turn_02") == turn(200)
    assert "turn_0011, turn_0012" in cli("show", "001", code=1).stderr
    assert "no turn nope" in cli("show", "nope", code=1).stderr


def test_the_log_is_named_by_argument_option_variable_or_stdin():
    path = logs.write("other/log.jsonl", turn(1))
    expected = cli("show", path).stdout
    assert "question 1" in expected
    assert cli("show", "other").stdout == cli("show", "--dir", "other").stdout == expected
    assert cli("show", env={"TURNTRACE_DIR": "other"}).stdout == expected
    assert cli("show", "-", input=path.read_bytes()).stdout == expected
    assert cli("show", "-", input=path.read_bytes() + b"{\n").stderr.startswith("Skipped stdin:2:")
    assert "turntrace demo" in cli("show", code=1).stderr
    assert "no log at missing.jsonl" in cli("show", "missing.jsonl", code=1).stderr


@pytest.mark.parametrize("command", ["show", "stats", "export"])
def test_a_broken_line_is_a_warning_and_a_refused_one_a_failure(command):
    Path("a.jsonl").write_bytes(b"oops\n" * 12 + logs.lines(turn(1)))
    result = cli(command, "a.jsonl")
    assert "gpt-4o" in result.stdout
    assert "Skipped a.jsonl:1: not valid JSON" in result.stderr
    assert "and 2 more lines" in result.stderr
    logs.write("a.jsonl", turn(2) | {"metadata": {"format": 2}})
    assert "Refused a.jsonl:14: it has format 2" in cli(command, "a.jsonl", code=1).stderr
    Path("b.jsonl").write_bytes(b"oops\n")
    cli(command, "b.jsonl", code=1)


@pytest.mark.parametrize("words", [["show"], ["stats"], ["view"], ["export", LOG, "-o"]])
def test_a_path_that_the_system_refuses_gets_a_message(words):
    logs.write(LOG, turn(1))
    assert "File name too long" in cli(*words, "x" * 5000, code=1).stderr


def test_a_long_turn_loses_its_middle_unless_it_is_asked_for():
    logs.write(LOG, turn(1, *[call()] * 1000))
    assert "962 more steps: turntrace show turn_0001" in cli("show").stdout
    assert len(cli("show", "turn_0001").stdout.splitlines()) == 1003


@pytest.mark.parametrize("words", [["show", "-p"], ["show", "-s"], ["show", "--json"], ["stats"], ["export"]])
def test_recorded_text_stays_text_on_a_terminal(words):
    text = "\x1b]0;title\x07\x9b2J\r\u202e[red]x[/red]"
    logs.write(LOG, turn(1, call(text), *tool(text, error={"type": text}), question=text, conversation=text))
    output = re.sub(r"\x1b\[[\d;]*m", "", on_a_terminal(*words, COLUMNS="300"))
    assert "[red]x[/red]" in output
    assert not re.search("[\x1b\x07\x9b\r\u202e]", output)


def test_a_terminal_gets_colour_and_wrapping_and_no_color_is_obeyed():
    logs.write(LOG, turn(1, question="word " * 30))
    assert "\x1b[32mok" in on_a_terminal("show")
    plain = on_a_terminal("show", NO_COLOR="1")
    assert not re.search(r"\x1b\[(\d;)?3\dm", plain)
    assert max(map(len, re.sub(r"\x1b\[[\d;]*m", "", plain).splitlines())) <= 60
    assert "|- user" in on_a_terminal("show", PYTHONIOENCODING="ascii", TERM="dumb")


@pytest.mark.parametrize("words", [["show", "-n", "0"], ["export"], ["export", "--format", "csv"]])
def test_a_closed_pipe_ends_the_command_quietly(words):
    logs.write(LOG, *(turn(number, question="x" * 200) for number in range(2000)))
    with subprocess.Popen([*TURNTRACE, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("as_json", [False, True])
def test_follow_prints_each_step_once_as_it_happens(as_json):
    command = [*TURNTRACE, "show", "--follow", *["--json"] * as_json]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    # Whoever runs the tests in the background has Ctrl-C ignored, and children would inherit that.
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    ) as process:
        try:
            assert "Following" in process.stderr.readline()
            turntrace.instrument()
            with turntrace.turn("hi"):
                turntrace.log("first")
                if not as_json:
                    assert [process.stdout.readline() for _ in range(3)][1:] == [
                        "├─ user  hi\n",
                        "├─ log  first\n",
                    ]
                turntrace.log("second")
            if as_json:
                assert json.loads(process.stdout.readline()) == turntrace.get_traces()[0]
            else:
                assert process.stdout.readline() == "├─ log  second\n"
                assert process.stdout.readline().startswith("└─ ok")
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("", 0)


def test_follow_takes_a_new_folder_and_leaves_out_set_up_that_a_turn_takes_over():
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*TURNTRACE, "show", "-f", "traces"], **options) as process:

        def read_until(words):
            line = process.stdout.readline()
            assert line
            return line if words in line else line + read_until(words)

        try:
            assert "Following" in process.stderr.readline()
            turntrace.instrument(trace_dir="traces")
            with turntrace.turn("hi"):
                with locking.lock:
                    set_up = Turn()
                    set_up.metadata.name = names.MCP_SET_UP
                    set_up.add([Log("handshake")])
                    guest = Turn()
                    guest.add([Log("in doubt")])
                seen = read_until("in doubt")
                with locking.lock:
                    guest.close(absorbed=True)
                seen += read_until(f"{guest.id} has become a part of another turn")
            assert set_up.id not in seen
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("words", "code", "hint"),
    [
        (["show", "conv_a"], 1, "use --conversation conv_a"),
        (["show", "interaction_trace"], 1, "Nor is there a log of that name"),
        (["export", "turns.csv"], 1, "use -o turns.csv"),
        (["stats", "."], 0, "Did you mean interaction_traces?"),
        (["send", "http://127.0.0.1:1"], 2, "--otlp URL"),
    ],
)
def test_a_word_in_the_wrong_place_gets_a_hint(words, code, hint):
    logs.write("interaction_traces/turns-1-1-a.jsonl", turn(1))
    assert hint in cli(*words, code=code).stderr


def test_one_line_names_the_model_of_a_turn_with_no_input():
    logs.write(LOG, turn(1) | {"events": [call("embedder") | {"type": "embedding"}]})
    assert cli("show", "--short").stdout.endswith(" embedder\n")


def test_a_mistyped_command_gets_a_hint():
    assert "Did you mean 'show'?" in cli("shw", code=2).stderr


def test_help_imports_no_sdk():
    output = subprocess.run(
        [sys.executable, "-X", "importtime", *TURNTRACE[1:], "--help"], capture_output=True, text=True
    )
    assert all(f"  {name} " in output.stdout for name in ("show", "stats", "export", "doctor", "run", "view"))
    assert not re.search(r"openai|anthropic|litellm|mcp|opentelemetry|rich|genai", output.stderr)


@pytest.mark.parametrize(
    ("amount", "shown"),
    [(0, "$0.00"), (0.5, "$0.50"), (0.0002832, "$0.000283"), (0.9999, "$1.00"), (1234.5, "$1,234.50")],
)
def test_dollars(amount, shown):
    assert terminal.dollars(amount) == shown


KEYS = """content arguments raw_arguments call_id span_id parent_span_id messages messages_from messages_base
messages_replaced
tools choices reasoning error name kind value input output timestamp parameters retries original
previous_response_id response_id time_to_first_chunk_s finish_reason role parts type id response uri
status start_time app""".split()  # noqa: SIM905
WORDS = st.sampled_from(
    ["a", "b", "", "user", "assistant", "text", "tool_call", "tool_call_response", "blob", "uri"]
)
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=4,
)
FIELDS = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=5)
KINDS = [
    "user_input",
    "llm_prompt",
    "llm_response",
    "tool_call",
    "tool_result",
    "step",
    "log",
    "embedding",
    "new",
]
EVENTS = st.builds(lambda fields, kind: fields | {"type": kind}, FIELDS, st.sampled_from(KINDS))
PARTS = st.lists(st.builds(lambda fields, kind: fields | {"type": kind}, FIELDS, WORDS), max_size=2)
CALLS = st.builds(
    lambda fields, parts: call(messages=[{"role": "user", "parts": parts}]) | fields | {"type": "llm_prompt"},
    FIELDS,
    PARTS,
)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.lists(EVENTS | CALLS, max_size=5), FIELDS, VALUES), min_size=1, max_size=4))
def test_other_tools_records_with_odd_values_are_all_shown(tmp_path_factory, odd):
    path = tmp_path_factory.mktemp("odd")
    logs.write(
        path / "log.jsonl", *(logs.bare() | {"events": e, "metadata": m, "mcp_traces": t} for e, m, t in odd)
    )
    assert cli("show", path, "-n", 0, "--full", "-p").stdout.count("turn_1-") == len(odd)
    assert len(cli("show", path, "-s", "-q", "conv_1").stdout.splitlines()) == len(odd)
    cli("stats", path, "--by", "day")
    for form in ("calls", "finetune", "csv"):
        cli("export", path, "--format", form)
