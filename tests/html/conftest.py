import pytest

from tests.html.browser import CHROMIUM, DESKTOP, PHONE, chromium


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH")
    with chromium() as running:
        yield running


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def width(request):
    return request.param


@pytest.fixture
def open_report(browser, tool):
    """Any script error, message, dialog or attempt to fetch something fails the test."""
    problems, pages = [], []

    def load(capture, *arguments, at="", width=DESKTOP, scheme="light"):
        tool.run("profile", tool.write(capture), *arguments, "-o", "report.html")
        # Far from UTC, so that any use of local time shows.
        page = browser.new_page(
            viewport={"width": width, "height": 900}, color_scheme=scheme, timezone_id="Asia/Tokyo"
        )
        pages.append(page)
        page.set_default_timeout(10_000)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        page.goto((tool.folder / "report.html").as_uri() + at)
        assert problems == []
        return page

    yield load
    for page in pages:
        page.close()
    assert problems == []
