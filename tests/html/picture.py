"""Renew the README's picture from the made-up fixtures: python -m tests.html.picture"""

import os
import tempfile
from pathlib import Path

from tests.html.browser import chromium
from tests.support import PROJECT, run_process

WIDTH = 1440


def main():
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        report = Path(scratch, "report.html")
        environment = os.environ | {"HOME": scratch, "PREFIX_AUDIT_KEY": "picture"}
        arguments = "profile", "fixtures/captures.jsonl", "--reveal", "text", "-o", report
        run_process(*arguments, cwd=PROJECT, env=environment, check=True)
        page = browser.new_page(viewport={"width": WIDTH, "height": 4000})
        page.goto(f"{report.as_uri()}#request=15")
        end = page.locator(".command").bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": end["y"] + end["height"] + 12}
        page.screenshot(path=PROJECT / "docs" / "report.png", clip=clip)


if __name__ == "__main__":
    main()
