"""Drive the HTML report in Chromium."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
AXE_CORE = os.environ.get("AXE_CORE")
DESKTOP, PHONE = 1280, 390
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)
        yield browser
        browser.close()


def total(page, name):
    return page.inner_text(f".total-{name} .figure")


def verdict(page):
    return page.inner_text("#request h2")


def request_number(page):
    return int(page.inner_text("#request .heading p").split()[1].replace(",", ""))


def cells(page, table):
    """The text of the rows that a table is showing."""
    rows = page.get_by_role("table", name=table, exact=True).locator("tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))")


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def point_in(page, selector, share=0.5):
    """A point on the screen, part of the way across an element."""
    target = page.locator(selector)
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    return box["x"] + box["width"] * share, box["y"] + box["height"] / 2


def drag(page, selector, start, end):
    page.mouse.move(*point_in(page, selector, start))
    page.mouse.down()
    page.mouse.move(*point_in(page, selector, end), steps=3)
    page.mouse.up()


def unfold(page):
    page.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
