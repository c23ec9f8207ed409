"""Time an HTML report in Chromium: python -m tests.measure.report_page REPORT"""

import argparse
import statistics
import time
from collections import defaultdict
from pathlib import Path

from tests.html.browser import DESKTOP, chromium

_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
# The widest selections are the slowest, so each filter is timed as it is set and as it is cleared.
_CLICKS = {
    "filter by a cause": "#causes td a",
    "clear that filter": ".count a",
    "filter by a conversation": "#groups td a",
    "clear this one": ".count a",
    "timeline of every request": "[data-focus='All selected']",
    "next request": "[data-focus='Next request']",
}


def measure(browser, report):
    """Each step's wall time up to its first paint, and the CPU time of the page's thread, in ms."""
    page = browser.new_page(viewport={"width": DESKTOP, "height": 900})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def cpu_seconds():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "ThreadTime")

    def timed(action, *arguments):
        cpu, start = cpu_seconds(), time.perf_counter()
        action(*arguments)
        page.evaluate(_PAINTED)
        return 1000 * (time.perf_counter() - start), 1000 * (cpu_seconds() - cpu)

    yield "load and draw", timed(page.goto, report.resolve().as_uri())
    for name, selector in _CLICKS.items():
        yield name, timed(page.evaluate, "selector => document.querySelector(selector).click()", selector)
    page.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    steps = defaultdict(list)
    with chromium() as browser:
        for _ in range(options.runs):
            for name, timing in measure(browser, options.report):
                steps[name].append(timing)
    print(f"{options.report.name}: {options.report.stat().st_size / 1e6:.1f} MB")
    for name, timings in steps.items():
        wall, cpu = map(statistics.median, zip(*timings, strict=True))
        print(f"  {name:28}{wall:6.0f} ms {cpu:6.0f} ms CPU")


if __name__ == "__main__":
    main()
