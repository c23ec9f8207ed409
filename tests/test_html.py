"""The HTML report in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.measure.generate import write_transcripts
from tests.support import FIXTURES
from tests.test_privacy import HOSTILE, planted

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")


@pytest.fixture
def open_report(tool):
    problems = []

    def load(*arguments, scheme="light"):
        tool.run("profile", *arguments, "-o", "report.html")
        page = browser.new_page(viewport={"width": 1280, "height": 1100}, color_scheme=scheme)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        page.goto((tool.folder / "report.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)
        yield load
        browser.close()
    assert problems == []


@pytest.mark.parametrize(
    ("scheme", "background"), [("light", "rgb(251, 251, 250)"), ("dark", "rgb(20, 24, 28)")]
)
def test_a_click_on_a_request_shows_its_verdict(open_report, scheme, background):
    page = open_report(FIXTURES / "captures.jsonl", scheme=scheme)
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background
    assert "expired" in page.inner_text("#request")
    # The seventh request of the main thread is the one after the new MCP server.
    box = page.locator("#timeline .barlayer .trace").nth(1).locator(".point").nth(6).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    page.mouse.down()
    page.mouse.up()
    page.wait_for_selector("#request:has-text('tool_added at tools[8]')")
    assert "Bash" in page.text_content("#treemap")


def test_revealed_markup_is_shown_as_text(open_report, tool):
    page = open_report(tool.write(planted(HOSTILE)), "--reveal", "text", "--provider", "anthropic")
    assert "<img src=x" in page.inner_text("body")
    assert page.locator("img, a[href]").count() == 0


def test_a_long_capture_is_drawn_a_page_at_a_time(open_report, tool):
    write_transcripts(tool.folder / "projects", 2)
    page = open_report("projects")
    page.select_option("#thread", "all")
    page.click("#later")
    assert page.locator("#timeline .barlayer .trace").first.locator(".point").count() == 150
    assert page.is_enabled("#earlier")
