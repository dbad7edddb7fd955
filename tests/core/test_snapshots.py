"""The quick way to record the app's values gives what the slow way does."""

import dataclasses
import json
from datetime import datetime, tzinfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turntrace
from tests.support.recording import events
from turntrace_core import codec, snapshots


@dataclasses.dataclass
class Account:
    name: str = "a"
    pin: str = dataclasses.field(default="1234", repr=False)


_KEYS = st.sampled_from(["id", "text", "名前", "api_key", "Password", "\ud800", "k" * 200, 1, None, (1, 2)])
_LEAVES = st.one_of(
    st.sampled_from([None, True, "", "café", "a\ud83d", 10**400, b"\x00", {1}, Account()]),
    *(st.integers(), st.floats(), st.dates(), st.datetimes(), st.decimals(), st.uuids()),
)
_VALUES = st.recursive(
    _LEAVES, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(_KEYS, inner), max_leaves=8
)


@given(_VALUES)
def test_each_form_is_that_of_a_snapshot(value):
    slow = codec.snapshot(value)
    expected = codec.encode(slow)
    assert tuple not in map(type, snapshots.copy([(value,)]))
    assert codec.encode(snapshots.field(value)) == codec.encode(snapshots.copy(value)) == expected
    assert codec.clean(snapshots.text(value)) == (slow if isinstance(slow, str) else expected.decode())


def nested(depth):
    return [nested(depth - 1)] if depth else "end"


def cyclic():
    value = {"rows": []}
    value["rows"] += [value, value]
    return value


@pytest.mark.parametrize(
    "value",
    [
        nested(codec.MAX_DEPTH - 1),
        nested(codec.MAX_DEPTH),
        nested(codec.MAX_DEPTH + 1),
        cyclic(),
        [[0] * 1000] * 1000,
        [{"id": 1}] * 500 + [{"id": 2, "token": {"access_token": "secret"}}],
        {f"key {number}": number for number in range(snapshots.MAX_KEYS)},
    ],
)
def test_limits_and_secrets_are_those_of_a_snapshot(value):
    assert snapshots.text(value) == codec.encode(codec.snapshot(value)).decode()


class Unhashable(type):
    __hash__ = None


@pytest.mark.parametrize("value", [Unhashable("Odd", (), {})(), datetime(2027, 1, 4, tzinfo=tzinfo())])
def test_a_value_that_resists_being_read_is_still_recorded(recording, value):
    @turntrace.step
    def rows():
        yield [value]

    assert list(rows()) == [[value]]
    turntrace.tool(lambda given: [given], name="keep")(value)
    assert [[event["type"] for event in record["events"]] for record in recording.exit()] == [
        ["step"],
        ["tool_call", "tool_result"],
    ]


def test_known_keys_are_bounded():
    for number in range(2 * snapshots.MAX_KEYS):
        snapshots.text({f"key {number}": 1})
    assert len(snapshots._usual_keys) <= snapshots.MAX_KEYS + 1


@pytest.mark.parametrize("redact", [None, str.lower])
def test_what_the_app_changes_later_is_not_recorded(recording, redact):
    turntrace.instrument(capture_content="SPAN_ONLY", redact=redact)

    def grow(rows):
        rows[0]["seen"] += 1
        return rows

    with turntrace.turn():
        rows = [{"seen": 0}]
        turntrace.log(rows)
        turntrace.step(grow)(rows)
        turntrace.tool(grow)(rows)
    [record] = recording.records()
    [step], [span] = events(record, "step"), recording.spans("execute_tool")
    assert events(record, "log")[0]["value"] == step["input"]["rows"] == [{"seen": 0}]
    assert step["output"] == events(record, "tool_call")[0]["arguments"]["rows"] == [{"seen": 1}]
    assert json.loads(span.attributes["gen_ai.tool.call.arguments"]) == {"rows": [{"seen": 1}]}
