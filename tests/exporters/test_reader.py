import base64
import codecs
import hashlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turntrace
from tests.support import logs
from turntrace_exporters.index import Index
from turntrace_exporters.reader import scan, sources
from turntrace_exporters.reader.blobs import blob_path, with_blobs
from turntrace_exporters.reader.prompts import model_calls

RECORDS = [logs.turn(1, question='Zürich "東京" \\ }]\n\u2028'), logs.turn(2), logs.turn(3)]
LINES = logs.lines(*RECORDS)
PRETTY = json.dumps(RECORDS, indent=2, ensure_ascii=False).encode()

FORMS = {
    "lines": LINES,
    "crlf": LINES.replace(b"\n", b"\r\n"),
    "bom": codecs.BOM_UTF8 + LINES,
    "files with a bom, joined": b"".join(codecs.BOM_UTF8 + logs.lines(record) for record in RECORDS),
    "blank lines": b"\n \n" + LINES.replace(b"\n", b"\n\t\r\n\n"),
    "no last newline": LINES.rstrip(),
    "escaped": "".join(json.dumps(record) + "\n" for record in RECORDS).encode(),
    "array": json.dumps(RECORDS).encode(),
    "pretty array": PRETTY,
    "pretty array from windows": codecs.BOM_UTF8 + PRETTY.replace(b"\n", b"\r\n"),
    "from jq": "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
}


def read(data, name="log.jsonl"):
    """The stream and the index must agree on the records, and on what they leave out."""
    path, problems = Path(name), []
    path.write_bytes(data)
    records = list(scan.records(path, problems.append))
    with Index(path) as index:
        assert sorted(map(str, records)) == sorted(str(run.record) for run in index.runs())
        assert sorted(map(str, index.problems()[0])) == sorted(map(str, problems))
    return records, problems


@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_reads_the_same(form, name):
    assert read(FORMS[form], name) == (RECORDS, [])


@pytest.mark.parametrize("data", [b"", b"\n\n", b"[]", b"[\n]\n", codecs.BOM_UTF8])
def test_an_empty_log_has_no_turns(data):
    assert read(data) == ([], [])


@given(st.lists(st.text(max_size=3000), max_size=6), st.sampled_from([None, 0, 2]), st.integers(1, 9000))
def test_an_array_reads_the_same_wherever_its_blocks_end(tmp_path_factory, texts, indent, block):
    records = [logs.turn(number, question=text * 40) for number, text in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / "blocks.json"
    path.write_bytes(json.dumps(records, indent=indent, ensure_ascii=False).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "_BLOCK", block + 1)
        assert list(scan.records(path, pytest.fail)) == records


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"conversation_id": "c", "turn_id": "t", "eve', "not valid JSON"),
        (b"[INFO] starting", "not valid JSON"),
        (b"42", "neither a turn record nor"),
        (b'{"name": "package"}', "neither a turn record nor"),
        (b'{"conversation_id": "c", "turn_id": "t", "events": 3}', "$.events"),
        (b'{"conversation_id": "c", "events": []}', "turn_id"),
        (b'{"timestamp": 1, "messages": []}', "call log"),
        (logs.lines(logs.turn(9, question="é")).decode().encode("latin-1").strip(), "not UTF-8"),
        (logs.lines(logs.turn(9, logs.call(usage={"input_tokens": 2**70}))).strip(), "input_tokens"),
    ],
)
@pytest.mark.parametrize("name", ["log.jsonl", "turns-20270101-000000-1-a.jsonl"])
def test_a_broken_line_is_named_and_the_rest_is_read(line, cause, name):
    records, [problem] = read(logs.lines(RECORDS[0]) + b"\n" + line + b"\n" + logs.lines(*RECORDS[1:]), name)
    assert records == RECORDS
    assert str(problem).startswith(f"{name}:3: ")
    assert cause in problem.message
    assert not problem.refused


def test_a_broken_item_of_an_array_is_named_and_the_rest_is_read():
    records, [problem] = read(PRETTY.replace(b'"question 2"', b"oops"), "log.json")
    assert records == [RECORDS[0], RECORDS[2]]
    assert problem.line == PRETTY[: PRETTY.index(b"question 2")].count(b"\n") + 1


@pytest.mark.parametrize("form", ["lines", "array", "pretty array"])
def test_a_file_that_was_cut_off_keeps_its_whole_records(form):
    records, [problem] = read(FORMS[form][:-40])
    assert records == RECORDS[:2]
    assert "not valid JSON" in problem.message


def test_utf16_gets_one_message_that_says_what_to_do():
    assert [problem.message for problem in read(LINES.decode().encode("utf-16"))[1]] == [
        "it is UTF-16 text; save it as UTF-8"
    ]


def test_what_only_pythons_json_writes_is_read():
    record = logs.bare(question="half \ud83d") | {"metadata": {"score": float("nan")}}
    [found], problems = read(json.dumps(record).encode())
    assert (found["events"][0]["content"], found["metadata"], problems) == (
        "half \ufffd",
        {"score": None},
        [],
    )


def nested(depth):
    return logs.lines(logs.turn(9, {"type": "log", "value": "@"})).replace(
        b'"@"', b"[" * depth + b"]" * depth
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (logs.lines(logs.turn(9) | {"metadata": {"format": 2}}), "upgrade turntrace"),
        (logs.lines({"steps": {}, "metadata": {"format": 7}}), "format 7"),
        (nested(198), "limit of 200 levels"),
        (nested(100_000), "limit of 200 levels"),
        (logs.lines(logs.turn(9, question="x" * 3_000_000)), "MiB for one record"),
    ],
    ids=["newer", "newer and unlike ours", "deep", "very deep", "long"],
)
@pytest.mark.parametrize("as_array", [False, True])
def test_a_line_past_a_limit_is_refused(line, cause, as_array, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LINE_BYTES", 2_000_000)
    data = line + LINES
    records, [problem] = read(b"[" + data.replace(b"\n", b",\n")[:-2] + b"]" if as_array else data)
    assert (records, problem.line, problem.refused) == (RECORDS, 1, True)
    with pytest.raises(ValueError, match=rf"log.jsonl:1: .*{cause}"):
        list(turntrace.read("log.jsonl"))


def test_a_record_at_the_depth_limit_is_read():
    assert read(nested(197))[1] == []


def test_bare_records_keep_their_repeated_ids():
    given_records = [logs.bare("conv_1"), logs.bare("conv_2"), logs.bare("conv_2")]
    assert read(logs.lines(*given_records))[0] == [record | {"mcp_traces": []} for record in given_records]


def test_a_call_log_line_becomes_a_turn():
    asked = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Add"}]},
        {"role": "assistant", "content": None, "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "c1", "content": "1"},
        {"role": "assistant", "content": "One."},
    ]
    first, second = read(
        logs.lines(*({"timestamp": logs.NOON, "messages": history[:end]} for end in (3, 5)))
    )[0]
    assert [(event["type"], event.get("content", event.get("arguments"))) for event in first["events"]] == [
        ("user_input", "Add"),
        ("llm_prompt", "system: Be brief.\nuser: Add"),
        ("tool_call", {"a": 1}),
    ]
    assert [event["type"] for event in second["events"]] == ["tool_result", "llm_prompt", "llm_response"]
    assert second["events"][0]["tool_name"] == "add"
    assert first["turn_id"] != second["turn_id"]


def test_a_folder_gives_each_turn_once_and_skips_other_files():
    logs.write("log/turns-20270101-000000-1-a.jsonl", *RECORDS[:2])
    logs.write("log/copy.JSONL", *RECORDS)
    logs.write("log/.hidden.jsonl", logs.turn(7))
    logs.write("log/notes.txt", logs.turn(8))
    Path("log/folder.json").mkdir()
    assert list(turntrace.read("log")) == RECORDS


def test_read_warns_of_a_broken_line_and_raises_at_once_for_a_missing_log():
    Path("log.jsonl").write_bytes(b"oops\n" + LINES)
    with pytest.warns(UserWarning, match=r"log\.jsonl:1: not valid JSON"):
        assert list(turntrace.read("log.jsonl")) == RECORDS
    with pytest.raises(FileNotFoundError):
        turntrace.read("missing")


def test_prompts_are_rebuilt_from_the_previous_one_or_from_their_base():
    a, b, c, d = ({"role": "user", "parts": [{"type": "text", "content": text}]} for text in "abcd")
    record = logs.turn(
        1,
        logs.call(messages=[a, b], tools=[{"name": "t"}], span_id="1"),
        logs.call(messages=[c], messages_from=1, span_id="2"),
        logs.call(messages=[d], tools=[], span_id="3"),
        logs.call(messages=[d], messages_from=2, messages_base="1", span_id="4"),
        logs.call(messages=[d], messages_from=9, span_id="5"),
    )
    assert [(call.messages, bool(call.tools), call.whole) for call in model_calls(record)][:4] == [
        ([a, b], True, True),
        ([a, c], True, True),
        ([d], False, True),
        ([a, b, d], True, True),
    ]
    assert not list(model_calls(record))[-1].whole


def test_blobs_come_back_and_no_other_file_does(tmp_path):
    Path("blobs").mkdir()
    Path("other.txt").write_text("not a blob")
    stored, link, missing = (
        f"blobs/{hashlib.sha256(b'png').hexdigest()}",
        "blobs/" + "0" * 64,
        "blobs/" + "1" * 64,
    )
    Path(stored).write_bytes(b"png")
    Path(link).symlink_to(tmp_path / "other.txt")
    data = base64.b64encode(b"png").decode()
    assert with_blobs([{"type": "uri", "modality": "image", "uri": stored}, {"data": stored}], tmp_path) == [
        {"type": "blob", "modality": "image", "content": data},
        {"data": data},
    ]
    others = [link, missing, "blobs/../other.txt", str(tmp_path / "other.txt"), None]
    assert [blob_path(tmp_path, each) for each in others] == [None] * 5
    assert with_blobs(others, tmp_path) == others
