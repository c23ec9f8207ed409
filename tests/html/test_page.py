"""The report is honest about what it does not know, usable by all, and safe to share."""

import re
from pathlib import Path

import pytest

from fixtures.traffic import Conversation
from tests.caching.test_learning import Backend
from tests.html.browser import AXE_CORE, DESKTOP, PHONE, cells, press, request_number, total, unfold, verdict
from tests.html.captures import DEMO, TRANSCRIPTS, without_cache_counts
from tests.privacy.test_privacy import CANARY, HOSTILE, SECRETS, planted
from tests.support import staged


def unpriced_and_untimed():
    conversation = Conversation(model="seedling-7b")
    conversation.url = "http://localhost:8000/v1/messages"
    return [
        record["request"]["body"]
        for record in staged(conversation, lambda conversation: conversation.tools.reverse())
    ]


KINDS_OF_CAPTURE = {
    "whole": (DEMO, "--reveal", "text"),
    "transcripts": (TRANSCRIPTS,),
    "no cache counts": (without_cache_counts(),),
    "no prices or times": (unpriced_and_untimed(),),
    "one failure": ([Conversation().request(status=529)],),
}
every_kind = pytest.mark.parametrize("arguments", KINDS_OF_CAPTURE.values(), ids=KINDS_OF_CAPTURE)


def test_unknown_cache_use_looks_unknown(open_report):
    page = open_report(without_cache_counts())
    assert (total(page, "hits"), total(page, "lost")) == ("unknown", "unknown")
    assert {row[-2] for table in ("Groups", "Requests") for row in cells(page, table)} == {"unknown"}
    assert [row[-1] for row in cells(page, "The bill")][1:3] == ["unknown", "unknown"]
    drawn = page.locator("#timeline .bars path:not([d=''])")
    assert drawn.get_attribute("class") == "unknown"
    assert "Cache use unknown" in page.inner_text("#timeline")
    assert "Too little is known to judge 3 requests" in page.inner_text("#causes")


def test_a_cost_that_lacks_some_output_says_so(open_report):
    conversation = Conversation()
    page = open_report([conversation.request(usage=(3, 6000, 0)), conversation.call().request()])
    assert "output unknown for 1 request" in page.inner_text(".total-cost")
    assert "partly predicted" in page.inner_text(".total-hits")


def test_a_learned_rule_is_shown_with_its_configuration(open_report):
    backend = Backend(block=64)
    for turns in range(1, 12):
        backend.ask(turns)
    shown = open_report(backend.capture).inner_text("footer")
    assert "reads come in blocks of 64 tokens" in shown
    assert "block_tokens = 64" in shown


def test_a_panel_with_nothing_to_show_says_why_or_is_left_out(open_report):
    page = open_report(TRANSCRIPTS)
    assert "does not hold these requests whole" in page.inner_text("#buckets")
    assert page.locator("#score:visible, #findings:visible, .treemap, .command").count() == 0
    page = open_report(unpriced_and_untimed())
    assert total(page, "cost") == "unknown"
    assert "has a price" in page.inner_text("#bill")
    assert "does not say when" in page.inner_text("#spend")
    assert "$" not in page.inner_text("main")


@every_kind
def test_no_raw_term_shows_and_a_phone_needs_no_sideways_scroll(open_report, arguments):
    page = open_report(*arguments, width=PHONE)
    for _ in range(min(19, int(total(page, "requests")))):
        unfold(page)
        raw = r"`|\b1 (?:requests|misses|conversations)|\(ctok\)|_ratio|_risk|NaN|undefined|null|\[object"
        assert re.findall(raw, page.inner_text("body")) == []
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE
        page.get_by_label("Next request").dispatch_event("click")


@pytest.mark.skipif(not AXE_CORE, reason="needs axe-core (`make lint-report`, then AXE_CORE=its axe.min.js)")
@pytest.mark.parametrize(("width", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")])
@pytest.mark.parametrize(
    ("kind", "address"),
    [
        ("whole", "#kind=avoidable&since=2027-01-04&request=15"),
        ("transcripts", "#zoom=1-9"),
        ("no cache counts", ""),
    ],
)
def test_axe_finds_no_fault(open_report, width, scheme, kind, address):
    page = open_report(*KINDS_OF_CAPTURE[kind], at=address, width=width, scheme=scheme)
    unfold(page)
    page.evaluate(Path(AXE_CORE).read_text(encoding="utf-8"))
    results = page.evaluate("axe.run()")
    assert [(each["id"], each["nodes"][0]["html"]) for each in results["violations"]] == []
    assert "color-contrast" in {each["id"] for each in results["passes"]}


def tab_to(page, selector):
    for _ in range(100):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab does not reach {selector}")


def test_the_keyboard_reaches_every_request(open_report, width):
    page = open_report(DEMO, width=width)
    tab_to(page, "#timeline [role=slider]")
    page.keyboard.press("Home")
    for number in range(1, 20):
        assert request_number(page) == number
        assert f"Request {number} " in page.evaluate("document.activeElement.ariaValueText")
        page.keyboard.press("ArrowRight")


def test_the_keyboard_leads_from_the_bill_to_a_change(open_report, width):
    page = open_report(DEMO, width=width)
    tab_to(page, "#spend [role=slider]")
    page.keyboard.press("End")
    assert "3 requests" in page.inner_text("#tip")
    page.keyboard.press("Enter")
    assert total(page, "requests") == "3"
    tab_to(page, "#causes a")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.ariaCurrent") == "true"
    tab_to(page, "[data-focus='Next miss']")
    seen = []
    for _ in range(2):
        page.keyboard.press("Enter")
        seen.append(request_number(page))
    assert seen == [18, 19]
    assert verdict(page).startswith("The same tools came in another order")


def every_view(page):
    for _ in range(int(total(page, "requests"))):
        unfold(page)
        yield page.inner_text("body")
        press(page, "Next request")


def test_revealed_markup_is_shown_as_text(open_report):
    options = "--reveal", "text", "--provider", "anthropic", "--by", "x-tenant", "--route", "x-tenant"
    page = open_report(planted(HOSTILE), *options, width=PHONE)
    for shown in every_view(page):
        assert "<img src=x" in shown
        assert page.locator("img, a:not([href^='#'])").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    assert "it holds lines of your prompts" in page.inner_text("header")


@pytest.mark.parametrize(
    ("word", "reveal"), [(CANARY, []), (" ".join(SECRETS), ["--reveal", "text"])], ids=["word", "secrets"]
)
def test_planted_words_are_absent(open_report, tool, word, reveal):
    conversation = Conversation()
    choices = {"tool_choice": {"type": word, "name": word}, "output_config": {"effort": word}}
    capture = [
        *planted(word),
        *staged(conversation, lambda conversation: conversation.settings.update(choices)),
    ]
    page = open_report(capture, "--provider", "anthropic", "--by", "x-tenant", *reveal)
    everything = "".join(every_view(page)) + (tool.folder / "report.html").read_text(encoding="utf-8")
    assert "tool_choice" in everything
    assert [each for each in word.split() if each in everything] == []
