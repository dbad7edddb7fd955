"""The viewer's pages in a real headless Chromium."""

import json
import re

import openai
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

import turntrace
from tests.support.recording import logged
from tests.support.wire import Answer
from tests.viewer.running import record_of, write_log
from tests.viewer.sample_agent import MARKUP
from turntrace.cli import main
from turntrace_exporters.reader.prompts import model_calls

LATE = "five days late"


@pytest.fixture(scope="module")
def exported(sample_log, tmp_path_factory):
    file = tmp_path_factory.mktemp("export") / "turns.html"
    result = CliRunner().invoke(main, ["export", str(sample_log), "--format", "html", "--output", str(file)])
    assert result.exit_code == 0, result.output
    return file.as_uri()


@pytest.fixture(params=["served", "exported"])
def either(request, page):
    """The sample log, from the server or from one file. Neither may ask for anything from elsewhere."""
    url = (
        request.getfixturevalue("sample").url
        if request.param == "served"
        else request.getfixturevalue("exported")
    )
    page.goto(url)
    yield page
    assert not [each for each in page.requested if not each.startswith((url.partition("?")[0], "data:"))]


def open_turn(page, words):
    page.locator(".item", has_text=words).click()
    expect(page.locator("h1")).to_contain_text(words)


def open_tab(page, name):
    page.locator(".inspector").get_by_role("tab", name=name, exact=True).click()
    return page.locator(".tab-body")


def test_a_turn_is_a_transcript_beside_a_waterfall(either):
    open_turn(page := either, LATE)
    transcript = page.locator(".transcript")
    expect(transcript.locator(".bubble")).to_contain_text(LATE)
    expect(transcript.locator(".reasoning")).to_contain_text("Both can run at once.")
    expect(transcript.locator(".entry", has_text="track_parcel")).to_contain_text("Held at the Leipzig depot")
    expect(transcript.locator(".text strong")).to_have_text(["Thursday", "$28.90"])
    rows = page.locator(".row:not([data-kind=mcp])").evaluate_all(
        "rows => rows.map(row => [row.querySelector('.name').textContent, +row.style.getPropertyValue('--depth')])"
    )
    nested = [["search_policy", 0], ["text-embedding-3-small", 1], ["claude-haiku-4-5", 1]]
    assert [row for row in rows if row[0] != "track_parcel"] == [
        ["gpt-5", 0],
        *nested,
        ["gpt-5", 0],
        ["refund", 0],
        ["gpt-5", 0],
    ]
    expect(page.locator(".row[data-kind=mcp]", has_text="tools/list")).to_contain_text("set-up")
    first, last = (page.locator(".bar").nth(at).bounding_box() for at in (0, -1))
    assert first["x"] + first["width"] < last["x"]


def test_a_prompt_is_whole_with_its_history_folded(either, sample_log):
    (record,) = [each for each in logged(sample_log) if LATE in each["events"][0]["content"]]
    *_, call = model_calls(record)
    open_turn(page := either, LATE)
    page.locator(".row").last.click()
    prompt = page.locator(".tab-body")
    expect(prompt.locator(".message")).to_contain_text(["Refund R-5521 issued."])
    prompt.get_by_text(f"{len(call.messages) - 1} messages of history").click()
    expect(prompt.locator(".role")).to_have_text([message["role"] for message in call.messages])
    expect(open_tab(page, "Tools").locator("summary code")).to_have_text(
        [tool["name"] for tool in call.tools]
    )
    expect(open_tab(page, "Details")).to_contain_text("Cache read tokens1,408")


def test_mcp_messages_are_paired_and_server_logs_shown(either):
    open_turn(page := either, LATE)
    expect(open_tab(page, "Server logs")).to_contain_text(re.compile("warning.*carrier.*the depot feed"))
    page.locator(".row", has_text="refund").click()
    expect(open_tab(page, "MCP").locator(".pair .part")).to_contain_text(['"amount_usd": 28.9', "R-5521"])


def test_an_edit_is_a_diff(either):
    open_turn(page := either, "delivery address")
    page.locator(".entry-head", has_text="edited").click()
    changes = open_tab(page, "Edit").locator(".message")
    expect(changes.locator("del")).to_contain_text(["gpt-4o-mini", "brief"])
    expect(changes.locator("ins")).to_contain_text(["gpt-4o", "formal", "temperature"])


def test_a_changing_system_prompt_and_its_edit_are_rebuilt(server, page, tmp_path):
    def edit(messages):
        if "step 4" not in messages[0]["content"]:
            messages[1]["content"] += " Be brief."

    turntrace.instrument(trace_dir=tmp_path / "log", edit=edit)
    history = [{"role": "user", "content": f"line {at}"} for at in range(12)]
    with turntrace.turn("Count"):
        for step in range(6):
            history.append({"role": "user", "content": f"more {step}"})
            system = {"role": "system", "content": f"It is step {step}."}
            openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[system, *history])
    turntrace.uninstrument()
    CliRunner().invoke(main, ["export", "log", "--format", "html", "--output", "turns.html"])
    page.goto((tmp_path / "turns.html").as_uri())
    open_turn(page, "Count")
    page.locator(".row").last.click()
    prompt = page.locator(".tab-body")
    prompt.get_by_text("messages of history, 2 changed").click()
    said = ["It is step 5.", "line 0 Be brief.", *(each["content"] for each in history[1:])]
    expect(prompt.locator(".message")).to_contain_text(said)
    changes = open_tab(page, "Edit").locator(".message")
    expect(changes.locator("ins")).to_have_text(["0 Be brief."])
    expect(changes.locator("del")).to_have_text(["0"])


def test_recorded_images_show_and_remote_ones_are_not_fetched(either):
    open_turn(page := either, "The zip broke")
    images = page.locator(".bubble img")
    for at, width in enumerate([8, 120]):
        expect(images.nth(at)).to_have_js_property("naturalWidth", width)
    expect(images).to_have_count(2)
    expect(page.locator(".bubble .elsewhere")).to_contain_text(re.compile("not fetched.*remote.png"))


def test_recorded_markup_stays_text(either):
    open_turn(page := either, "Is this field escaped?")
    page.locator(".row", has_text="gpt-4o-mini").click()
    for place in (".bubble", ".entry[data-kind=model]", ".tab-body"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_search_and_filters_narrow_the_list(either):
    items = (page := either).locator(".item")
    expect(items).to_have_count(9)
    for text, found in (("LEIPZIG", LATE), ("größe", "寝袋")):
        page.get_by_label("Search").fill(text)
        expect(items).to_have_text([re.compile(found)])
    page.get_by_label("status").select_option("error")
    page.get_by_role("button", name="Clear the filters").click()
    expect(items).to_have_count(9)
    for label, value, found in (
        ("status", "error", "Iceland"),
        ("tool", "refund", LATE),
        ("model", "house-llm", "unpriced"),
    ):
        page.get_by_label(label, exact=True).select_option(value)
        expect(items).to_have_text([re.compile(found)])
        page.get_by_label(label, exact=True).select_option("")
        expect(items).to_have_count(9)


def test_a_conversation_is_one_thread_that_links_to_its_steps(either):
    open_turn(page := either, LATE)
    page.get_by_role("link", name="Whole conversation").click()
    expect(page.locator(".thread .bubble")).to_contain_text(["A-1042", LATE, "Thanks."])
    expect(page.locator(".item[aria-current]")).to_contain_text("3 turns")
    page.locator(".entry-head", has_text="refund").click()
    expect(page.locator(".inspector-head")).to_contain_text("refund")
    page.reload()
    expect(page.locator(".row[aria-current]")).to_contain_text("refund")


def test_charts_show_cost_and_tokens_by_time_and_model(either, sample_log):
    (page := either).get_by_role("link", name="Charts").click()
    cost = sum(record["metadata"]["cost_usd"] or 0 for record in logged(sample_log))
    expect(page.locator(".stat").first).to_have_text(f"Cost${cost:.3g}+")
    for title in ("Cost", "Tokens"):
        chart = page.locator(".panel", has=page.get_by_role("heading", name=f"{title} per"))
        chart.locator(".stack[tabindex]").last.hover()
        expect(chart.locator(".legend")).to_contain_text(re.compile(r"gpt-5 \$?\d"))
    expect(page.locator("tr", has_text="house-llm")).to_contain_text("unpriced")
    page.get_by_role("link", name="track_parcel").click()
    expect(page.locator(".item")).to_have_text([re.compile(LATE)])


def test_the_keyboard_reaches_turns_steps_and_the_theme(page, sample):
    page.goto(sample.url)
    expect(page.locator("h1")).to_contain_text("Thanks.")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    for key, place, text in [
        ("j", "h1", LATE),
        ("p", ".tab-body", "messages of history"),
        ("l", ".tab-body", "**Thursday**"),
        ("p", ".inspector-head", "refund"),
        ("Escape", ".inspector-head", "Choose a step"),
        ("k", "h1", "Thanks."),
        ("?", "dialog[open]", "Next and previous step"),
    ]:
        page.keyboard.press(key)
        expect(page.locator(place)).to_contain_text(text)
    for key in ("Escape", "t", "/", "j", "3"):
        page.keyboard.press(key)
    expect(page.get_by_label("Search")).to_have_value("j3")
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_a_phone_shows_one_thing_at_a_time_and_never_scrolls_sideways(page, sample):
    def fits():
        return page.evaluate(
            "[...document.querySelectorAll('body, main, .top, .transcript, .scroller, .tab-body')]"
            ".every(each => each.scrollWidth <= each.clientWidth)"
        )

    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(sample.url)
    open_turn(page, LATE)
    expect(page.locator("aside")).to_be_hidden()
    expect(page.locator(".steps")).to_be_hidden()
    assert fits()
    page.locator(".entry-head", has_text="track_parcel").click()
    expect(page.locator(".tab-body")).to_contain_text("Leipzig")
    assert fits()
    page.get_by_label("All turns").click()
    expect(page.locator("aside")).to_be_visible()
    page.get_by_role("link", name="Charts").click()
    expect(page.locator("table")).to_have_count(2)
    assert fits()


def test_an_open_turn_grows_and_keeps_what_the_user_opened(page, view, server, tmp_path):
    viewer = view(tmp_path / "log")
    page.goto(viewer.url)
    expect(page.locator("main")).to_contain_text("No turns yet")
    turntrace.instrument(trace_dir=tmp_path / "log")
    server.queue(
        Answer(calls=[("call_1", "lookup", {"id": 2**62 + 1})], reasoning="Let me look."), "It is sunny."
    )
    messages, tools = (
        [{"role": "user", "content": "Weather?"}],
        [{"type": "function", "function": {"name": "lookup"}}],
    )
    create = openai.OpenAI().chat.completions.create
    messages.append(create(model="gpt-4o-mini", messages=messages, tools=tools).choices[0].message)
    expect(page.locator(".title-row .badge")).to_have_text("open")
    expect(page.locator(".entry[data-kind=tool]")).to_contain_text(re.compile(f"running.*{2**62 + 1}"))
    page.locator(".reasoning summary").click()
    messages.append({"role": "tool", "tool_call_id": "call_1", "content": "sunny"})
    create(model="gpt-4o-mini", messages=messages, tools=tools)
    expect(page.locator(".title-row .badge")).to_have_text("ok")
    expect(page.locator(".row .name")).to_have_text(["gpt-4o-mini", "lookup", "gpt-4o-mini"])
    expect(page.locator(".reasoning .fold-body")).to_be_visible()
    viewer.stop()
    expect(page.get_by_role("alert")).to_contain_text("The viewer has stopped")
    expect(page.locator(".transcript")).to_contain_text("It is sunny.")


@pytest.mark.parametrize("content", [None, False])
def test_streams_steps_and_logs_show_with_content_on_or_off(page, view, server, tmp_path, content):
    @turntrace.step
    def draft():
        turntrace.log({"tries": 1}, "progress")
        messages = [{"role": "user", "content": "Hi"}]
        list(openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages, stream=True))

    turntrace.instrument(trace_dir=tmp_path / "log", capture_content=content)
    with turntrace.turn("Write to me"):
        draft()
    page.goto(view(tmp_path / "log").url)
    expect(page.locator(".row .name")).to_have_text([re.compile("draft"), "progress", "gpt-4o-mini"])
    expect(page.locator(".bubble")).to_have_text(
        "No text was recorded." if content is False else "Write to me"
    )
    expect(page.locator(".bar").last).to_have_attribute("title", re.compile("First chunk after"))
    page.locator(".row").last.click()
    expect(page.locator(".tab-body")).to_contain_text("not recorded" if content is False else "Hi")


def test_long_lists_and_conversations_load_a_page_at_a_time(page, view, tmp_path):
    log = write_log(tmp_path / "log.jsonl", *(record_of(number, conversation="long") for number in range(70)))
    page.goto(view(log).url)
    expect(page.locator(".item")).to_have_count(50)
    page.get_by_role("button", name="Show older").click()
    expect(page.locator(".item")).to_have_count(70)
    write_log(log, record_of(70))
    expect(page.locator(".item .name")).to_have_text([f"Question {number}." for number in range(70, -1, -1)])
    page.get_by_role("link", name="Whole conversation").click()
    for count in (20, 40, 60):
        expect(page.locator(".thread .bubble")).to_have_count(count)
        page.get_by_role("button", name="Show later turns").click()
    expect(page.locator(".thread .bubble")).to_have_text([f"Question {number}." for number in range(70)])


def test_the_axis_of_a_long_turn_fits_the_rows_in_sight(page, view, tmp_path):
    start = record_of(0)["metadata"]["start_time"]
    steps = [
        {"type": "step", "name": f"step {at}", "start_time": start + at, "duration_s": 1}
        for at in range(1000)
    ]
    page.goto(view(write_log(tmp_path / "log.jsonl", record_of(0, *steps))).url)
    expect(page.locator(".axis")).to_contain_text("1,000 steps")
    page.keyboard.press("p")
    expect(page.locator(".ticks span").last).to_have_text("16 min 40 s")
    assert page.locator(".row[aria-current] .bar").bounding_box()["width"] > 10


def test_other_tools_logs_show_and_broken_lines_are_named(page, view, tmp_path):
    odd = {"title": "an attribute"}
    bare = {
        "conversation_id": "a/b c#",
        "turn_id": "turn/1?",
        "metadata": {"user": odd, "status": odd, "error": odd, "name": odd},
        "events": [
            {"type": "user_input", "content": "Bare", "timestamp": "2024-05-01T10:00:00Z"},
            {
                "type": "llm_prompt",
                "content": "user: Bare",
                "model": "m",
                "messages": [1, {"parts": [None, 2]}],
                "tools": 3,
            },
            {"type": "tool_call", "tool_name": "add", "arguments": None},
            {"type": "tool_result", "tool_name": "add", "content": {"sum": 3}, "error": "it broke"},
            {"type": "constructor", "name": odd, "span_id": "loop", "parent_span_id": "loop"},
            {"type": "llm_response", "content": None, "choices": "none"},
        ],
        "mcp_traces": [
            7,
            {"level": "info"},
            {"message": {"id": 1, "method": "ping", "params": None}, "server": odd},
        ],
    }
    call = {
        "timestamp": 1_800_000_000,
        "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Salut"}],
    }
    lines = [json.dumps(bare), "{broken", "", json.dumps(call), json.dumps(record_of(1, format=99))]
    (log := tmp_path / "mixed.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")
    page.goto((viewer := view(log)).url)
    expect(page.locator(".transcript")).to_contain_text("Salut")
    page.get_by_text("2 lines of the log could not be read").click()
    expect(page.locator(".banner code")).to_contain_text(
        ["mixed.jsonl:5: it has format 99", "mixed.jsonl:2: not valid JSON"]
    )
    open_turn(page, "Bare")
    expect(page.locator(".entry", has_text="add")).to_contain_text(re.compile('"sum": 3.*it broke', re.S))
    expect(page.locator(".row")).to_have_count(4)
    for row in [None, *page.locator(".row").all()]:
        if row:
            row.click()
            expect(row).to_have_attribute("aria-current", "true")
        for tab in page.locator(".inspector [role=tab]").all():
            tab.click()
    expect(page.locator("[title='an attribute']")).to_have_count(0)
    page.get_by_role("link", name="Whole conversation").click()
    expect(page.locator(".thread .bubble")).to_have_text("Bare")
    page.goto(f"{viewer.url}#/runs/turn_none")
    expect(page.locator("main")).to_contain_text("The log holds no run with the id turn_none.")


def test_a_diff_gives_back_both_texts(page, sample):
    page.goto(sample.url)
    wrong = page.evaluate("""async () => {
        const { compare } = await import("./static/diff.js");
        let seed = 1;
        const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
        const text = (length) => Array.from({ length }, () => "abc"[below(3)]);
        const pairs = Array.from({ length: 300 }, () => [text(below(12)), text(below(12))]);
        const side = (runs, name) => runs.flatMap((run) => run.same ?? run[name]).join();
        return [...pairs, [text(3000), text(3000)]].filter(([before, after]) => {
            const runs = compare(before, after);
            return side(runs, "removed") !== before.join() || side(runs, "added") !== after.join();
        });
    }""")
    assert wrong == []
