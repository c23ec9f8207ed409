"""One selection drives the report, lives in its address, and gives the command line's figures."""

import pytest

from fixtures.traffic import Conversation
from prefix_audit.reports.documents.phrases import dollars, percent
from tests.html.browser import cells, drag, point_in, press, request_number, total, unfold, verdict
from tests.html.captures import BY_ROUTE_AND_TEAM, DEMO, TRANSCRIPTS, short_conversations, two_teams


def totals(page):
    return [total(page, name) for name in ("cost", "lost", "hits", "requests")]


def as_printed(figures, is_exact=True):
    money = [dollars(figures[name], is_exact=is_exact) for name in ("cost_usd", "lost_usd")]
    return [*money, percent(figures["hit_rate"]), f"{figures['requests']:,}"]


@pytest.mark.parametrize(
    ("address", "options"),
    [
        ("", []),
        ("#model=claude-sonnet-4-6", ["--model", "claude-sonnet-4-6"]),
        ("#since=2027-01-05", ["--since", "2027-01-05"]),
        ("#until=2027-01-04T09:00:16", ["--until", "2027-01-04T09:00:16"]),
        (
            "#since=2027-01-04T12:00Z&until=2027-01-05T12:00Z&model=claude-opus-5-5",
            ["--since", "2027-01-04T12:00Z", "--until", "2027-01-05T12:00Z", "--model", "opus"],
        ),
    ],
)
@pytest.mark.parametrize("usage", [[], ["--ignore-usage"]], ids=["recorded", "predicted"])
def test_filtered_figures_equal_the_command_lines(open_report, tool, address, options, usage):
    capture = tool.write(two_teams())
    page = open_report(capture, *BY_ROUTE_AND_TEAM, *usage, at=address)
    summary = tool.summary(capture, *BY_ROUTE_AND_TEAM, *usage, *options)
    assert totals(page) == as_printed(summary["totals"], not usage)
    assert f"{summary['totals']['input_tokens']:,} input tokens" in page.inner_text("#totals")
    bill = {name.partition("\n")[0]: cost for name, _, cost in cells(page, "The bill")}
    for part in ("new_context", "carried_context", "rebuilds"):
        assert bill[part.replace("_", " ").capitalize()] == dollars(summary["bill"][part], is_exact=not usage)
    assert sorted(row[1:] for row in cells(page, "Causes")) == sorted(
        [str(each["requests"]), dollars(each["lost_usd"], is_exact=not usage)] for each in summary["misses"]
    )
    buckets = [f"~{each['mean_tokens']:,}" for each in summary["buckets"] if each["max_tokens"]]
    assert [row[2] for row in cells(page, "Buckets")] == buckets
    assert f"{summary['totals']['stability_score']:.1f} of 100" in page.inner_text("#score")


@pytest.mark.parametrize(
    ("capture", "menu", "options"),
    [
        (two_teams(), "Route", ["--route", "x-deployment", "--by", "route"]),
        (two_teams(), "x-team", BY_ROUTE_AND_TEAM),
        (TRANSCRIPTS, "Project", ["--by", "project"]),
        (TRANSCRIPTS, "Agent", ["--by", "agent"]),
        (TRANSCRIPTS, "Cause", ["--by", "cause"]),
    ],
    ids=["route", "field", "project", "agent", "cause"],
)
def test_each_choice_in_a_menu_gives_that_groups_totals(open_report, tool, capture, menu, options):
    page, shown = open_report(capture, *options), []
    groups = tool.summary(capture, *options)["groups"]
    assert page.get_by_label(menu, exact=True).locator("option").count() == len(groups) + 1 > 2
    for index in range(len(groups)):
        page.get_by_label(menu, exact=True).select_option(index=index + 1)
        shown.append(totals(page))
    assert sorted(shown) == sorted(map(as_printed, groups))


def test_a_tie_rounds_as_on_the_command_line(open_report, tool):
    capture = tool.write([Conversation().request(usage=(0, 1875, 8125))])
    assert total(open_report(capture), "hits") == "81.2%"
    assert "81.2%" in tool.run("profile", capture).stdout


def test_a_cause_is_a_link_that_reload_and_back_respect(open_report, width):
    page = open_report(DEMO, width=width)
    page.click("#causes a:has-text('A time, id or path')")
    assert (total(page, "requests"), request_number(page)) == ("3", 16)
    press(page, "Previous miss")
    assert page.url.endswith("#cause=dynamic_system_value&request=15")
    page.reload()
    assert (total(page, "requests"), request_number(page)) == ("3", 15)
    assert page.get_by_label("Cause", exact=True).input_value().startswith("A time, id or path")
    page.go_back()
    page.go_back()
    page.wait_for_selector(".total-requests .figure:text-is('19')")
    assert "expired" in verdict(page)


def test_a_conversation_is_a_link_to_what_session_selects(open_report, tool, width):
    page = open_report(TRANSCRIPTS, width=width)
    ranked = cells(page, "Groups")
    assert [row[-1] for row in ranked] == sorted((row[-1] for row in ranked), reverse=True)
    assert all("Jan" in row[0] and "claude-" in row[0] and "hmac:" in row[0] for row in ranked)
    page.locator("#groups td a").first.click()
    thread = page.url.partition("conversation=")[2]
    assert totals(page) == as_printed(tool.summary(TRANSCRIPTS, "--session", thread)["totals"])
    page.click("#filters .chip")
    assert total(page, "requests") == "77"


def test_a_bar_and_a_drag_filter_by_time(open_report, width):
    page = open_report(DEMO, width=width)
    page.mouse.click(*point_in(page, "#spend .chart", 0.995))
    assert total(page, "requests") == "3"
    assert "since=2027-01-04T11:00Z" in page.url
    page.get_by_role("link", name="Clear").click()
    drag(page, "#spend .chart", 0.4, 0.995)
    assert total(page, "requests") == "7"


def test_a_typed_time_is_in_utc(open_report):
    page = open_report(DEMO)
    unfold(page)
    page.get_by_label("From").fill("2027-01-04T10:02")
    page.keyboard.press("Enter")
    assert total(page, "requests") == "6"


def test_next_miss_crosses_conversations_and_goes_round(open_report, width):
    page, seen = open_report(DEMO, at="#request=1", width=width), []
    for _ in range(8):
        press(page, "Next miss")
        seen.append(request_number(page))
    assert seen == [9, 11, 14, 15, 16, 18, 19, 9]


def test_every_conversation_is_reachable(open_report):
    page = open_report(short_conversations(601))
    page.locator("#groups").get_by_role("button", name="Last page").click()
    assert "601 to 601 of 601" in page.inner_text("#groups")
    name = page.inner_text("#groups td a")
    page.get_by_label("Find a group").fill(name)
    page.click("#groups td a")
    assert request_number(page) == 1


def test_figures_that_cannot_follow_the_filters_say_so(open_report):
    page = open_report(DEMO)
    assert page.locator("#fixes .note, #content .note").count() == 0
    page.click("#causes a:has-text('A tool was added')")
    for panel in ("#fixes", "#content"):
        assert "For all 19 requests" in page.inner_text(panel)


def test_savings_and_content_costs_are_the_command_lines(open_report, tool):
    page, summary = open_report(DEMO, "--reveal", "names"), tool.summary(DEMO, "--by", "content")
    advised = [line.split()[1] for line in tool.run("profile", DEMO).stdout.splitlines() if "Saves" in line]
    assert page.locator("#fixes .saving").all_inner_texts() == advised != []
    costs = [dollars(row["cost_usd"], is_exact=False) for row in summary["groups"]]
    assert [row[-1] for row in cells(page, "Content")] == costs[:8]
    page.get_by_label("Content to list").select_option("Never used")
    assert "MCP server forecast" in page.inner_text("#content")
    assert "stockroom" not in page.inner_text("#content")


@pytest.mark.parametrize("address", ["#model=none", "#since=soon", "#cause=%3Cb%3E&conversation=__proto__"])
def test_an_address_that_selects_nothing_says_so(open_report, address):
    page = open_report(DEMO, at=address)
    assert page.is_hidden("#totals")
    page.get_by_role("link", name="Show every request").click()
    assert total(page, "requests") == "19"


@pytest.mark.parametrize("address", ["#request=99&zoom=9-2", "#request=x&zoom=0-900&by=x&timeline=x"])
def test_other_faults_in_an_address_are_ignored(open_report, address):
    assert request_number(open_report(DEMO, at=address)) == 11
