"""A request beside the one that it was compared with, and the timeline that leads to it."""

import shlex

import pytest

from fixtures.traffic import Conversation, claude_md, text
from fixtures.traffic import tool as make_tool
from tests.html.browser import drag, point_in, press, request_number, unfold, verdict
from tests.html.captures import BY_ROUTE_AND_TEAM, DEMO, two_teams
from tests.measure.generate import write_transcripts
from tests.support import run_process, staged


def test_a_miss_shows_where_it_broke_and_a_command_that_runs(open_report, tool, width):
    (tool.folder / "my logs.jsonl").write_bytes(DEMO.read_bytes())
    page = open_report(tool.folder / "my logs.jsonl", "--reveal", "names", at="#request=9", width=width)
    assert verdict(page) == "A tool was added avoidable"
    shown = page.inner_text("#request")
    for fact in (
        "Compared with request 8",
        "mcp__forecast__list_items at tools[8]",
        "from absent to",
        "Fix: ",
    ):
        assert fact in shown
    assert "another conversation" not in shown
    diff = tool.json(*shlex.split(page.inner_text(".command code"))[1:])
    assert (diff["miss_reason"], diff["before"]["line"], diff["after"]["line"]) == ("tool_added", 8, 9)
    assert f"{diff['lost_tokens']:,} tokens" in shown
    # The line stands where the new server's block starts.
    line, block = (page.locator(each).first.bounding_box() for each in (".overlay > div", ".track .blamed"))
    assert line["x"] == pytest.approx(block["x"], abs=width / 50)
    page.get_by_role("link", name="request 8", exact=True).click()
    assert verdict(page).strip() == "Cache hit"


def change_field(conversation):
    conversation.tools[1]["input_schema"]["properties"]["depth"] = {"type": "integer"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda conversation: setattr(conversation, "model", "claude-sonnet-4-6"),
            "from claude-opus-5-5 to claude-sonnet-4-6",
        ),
        (
            lambda conversation: conversation.settings.update(
                thinking={"type": "enabled", "budget_tokens": 4000}
            ),
            "from not set to enabled, 4,000 tokens",
        ),
        (
            lambda conversation: conversation.tools.insert(0, conversation.tools.pop(1)),
            "from tools[1] to tools[0]",
        ),
        (lambda conversation: conversation.tools.pop(2), "Tool Edit at tools[2]"),
        (change_field, "added: input_schema.properties.depth"),
    ],
    ids=["model", "parameter", "order", "removed", "field"],
)
def test_a_change_is_shown_from_and_to(open_report, change, words):
    page = open_report(staged(Conversation(), change), "--reveal", "names")
    assert request_number(page) == 3
    assert words in page.inner_text(".differences")


def test_a_move_names_both_routes(open_report):
    page = open_report(two_teams(), *BY_ROUTE_AND_TEAM, "--reveal", "names", at="#request=3")
    assert "from a to b" in page.inner_text(".differences")


def test_a_comparison_with_another_conversation_says_so(open_report):
    first, second = Conversation(), Conversation("Count the pots.", name="b")
    second.time += 30
    second.tools.append(make_tool("Glob"))
    page = open_report([first.request(), second.request()], at="#request=2")
    assert "Compared with another conversation: request 1" in page.inner_text("#request")


def test_a_request_without_markers_is_not_blamed_on_another_conversation(open_report):
    first, second = Conversation(), Conversation("Count the pots.", name="b")
    first.system[2]["text"] += "\n\ngitStatus: clean"
    second.time, second.marker = second.time + 30, None
    second.system = [text(each["text"]) for each in first.system]
    second.system[2]["text"] += "\nM trays.py"
    page = open_report([first.request(), second.request(), second.call().request()], at="#request=2")
    assert verdict(page) == "A new conversation started expected"
    press(page, "Next miss")
    assert verdict(page) == "No cache marker covers the conversation avoidable"


def test_a_compared_request_that_the_command_left_out_is_said_to_be(open_report):
    page = open_report(DEMO, "--since", "2027-01-04T09:10", at="#request=1")
    assert "outside the filters that made this report" in page.inner_text("#request")


def rewritten_rules(conversation):
    conversation.messages[0]["content"][0] = claude_md(
        "\n".join(f"Rule {at}: {'water ' * 60}" for at in range(30))
    )


def test_changed_lines_are_labelled_wrapped_and_all_there(open_report, width):
    page = open_report(staged(Conversation(), rewritten_rules), "--reveal", "text", width=width)
    old, new = page.locator(".lines .old"), page.locator(".lines .new")
    assert old.inner_text().split() == "old Pots are counted in whole trays.".split()  # noqa: SIM905
    assert new.first.inner_text().startswith("new\nRule 0: water")
    assert new.first.bounding_box()["width"] < width
    colours = [each.evaluate("line => getComputedStyle(line).backgroundColor") for each in (old, new.first)]
    assert len(set(colours)) == 2
    assert new.last.is_hidden()
    page.click(".lines summary")
    assert new.last.is_visible()
    assert new.last.inner_text().count("water") == 60
    assert new.count() == 30


def test_each_miss_has_its_own_lines(open_report):
    page = open_report(DEMO, "--reveal", "text", at="#request=13")
    for minute in range(3):
        press(page, "Next miss")
        assert page.locator(".lines mark").all_inner_texts() == [str(minute), str(minute + 1)]


def test_a_piped_capture_gives_a_report_without_a_second_reading(tool):
    capture = tool.write(staged(Conversation(), change_field)).read_bytes()
    result = run_process("profile", "-", "--format", "html", input=capture)
    assert (result.returncode, result.stderr) == (0, b"")
    assert b"tool Bash" in result.stdout


def test_the_timeline_shows_pauses_and_answers_the_pointer(open_report, width):
    page = open_report(DEMO, at="#request=1", width=width)
    assert page.locator("#timeline .pause").count() == 3
    assert "12 min" in page.text_content("#timeline svg")
    last = point_in(page, "#timeline [role=slider]", 0.99)
    page.mouse.move(*last)
    page.mouse.move(last[0] - 1, last[1])
    for fact in ("Request 19", "11:00:24", "cost $0.04", "The same tools came in another order"):
        assert fact in page.inner_text("#tip")
    page.mouse.click(*last)
    assert request_number(page) == 19


def test_a_long_timeline_has_an_overview_and_zooms(open_report, tool, width):
    write_transcripts(tool.folder / "projects", 2)
    page = open_report(tool.folder / "projects", at="#request=1", width=width)
    assert "of 300 requests" in page.inner_text("#timeline .caption")
    press(page, "All selected")
    drag(page, ".overview", 0.6, 0.995)
    first, last = map(int, page.url.partition("zoom=")[2].partition("&")[0].split("-"))
    assert 250 < first < 400
    assert first <= request_number(page) <= last
    assert last > 590
    press(page, "Zoom in")
    assert f"{(last - first + 2) // 2} of 600 requests" in page.inner_text("#timeline .caption")
    for _ in range(3):
        page.get_by_label("Zoom out").dispatch_event("click")
    assert "of 600 requests." in page.inner_text("#timeline .caption")
    assert page.locator(".overview").count() == 0


def test_the_treemap_keeps_its_colours_and_its_labels_readable(open_report, width):
    page, colours = open_report(DEMO, at="#request=1", width=width), set()
    for _ in range(5):
        bash = page.locator(".treemap > [title^=Bash]")
        colours.add(bash.evaluate("tile => getComputedStyle(tile).backgroundColor"))
        assert page.locator(".treemap > div").evaluate_all(
            "tiles => tiles.every(tile => tile.scrollHeight <= tile.clientHeight + 1)"
        )
        press(page, "Next request")
    assert len(colours) == 1
    unfold(page)
    assert "Bash" in page.get_by_role("table", name="Contents of the request").inner_text()
