"""Time whole processes on a capture: python -m tests.measure.benchmark [CAPTURE...] [--generate SHAPE]"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from tests.measure.generate import SHAPES

PEER = """
import json, sys
from prefixguard import PrefixGuard
guard = PrefixGuard()
for line in open(sys.argv[1], "rb"):
    request = json.loads(line)["request"]
    if (body := request.get("body")) and "messages" in body:
        session = request["headers"].get("x-claude-code-session-id", "default")
        guard.observe(body["messages"], system=body.get("system"), tools=body.get("tools"), session=session)
"""


def measure(arguments, runs, home):
    """The median wall time, and the peak memory of the largest process."""
    environment = os.environ | {"HOME": home, "PREFIX_AUDIT_KEY": "benchmark"}
    seconds, peak_mb = [], 0
    for _ in range(runs):
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], stdout=subprocess.DEVNULL, env=environment, cwd=home
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode > 1:
            return None
        peak_mb = max(peak_mb, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
    return statistics.median(seconds), peak_mb


def commands(capture, every_command):
    tool, is_plain = ["-m", "prefix_audit"], capture.suffix == ".jsonl" and capture.is_file()
    yield "profile", [*tool, "profile", capture]
    if every_command:
        yield "check", [*tool, "check", capture]
        yield "simulate", [*tool, "simulate", capture]
        for extension in ("html", "parquet", "jsonl"):
            yield extension, [*tool, "profile", capture, "-o", f"report.{extension}"]
        yield "stabilize", [*tool, "stabilize", capture, "--to", "vllm", "--audit", "audit.jsonl"]
    if every_command and is_plain:
        with capture.open("rb") as file:
            last = sum(1 for _ in file)
        yield "diff of the last two lines", [*tool, "diff", f"{capture}:{last - 1}", f"{capture}:{last}"]
    if every_command and is_plain and find_spec("prefixguard"):
        yield "prefixguard", ["-c", PEER, capture]


def generate(shape, path, scale):
    SHAPES[shape](path, scale)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", nargs="*", type=Path)
    parser.add_argument("--generate", choices=SHAPES, help="default, with no capture: team")
    parser.add_argument(
        "--scale", type=float, nargs="+", default=[1], help="sizes to generate; 1 is the documented one"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--profile-only", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        imports, _ = measure(["-c", "import typer, rich.console, polars"], 5, home)
        print(f"import typer, rich, polars: {imports:.2f} s")
        captures = [path.resolve() for path in options.captures]
        if shape := options.generate or (None if captures else "team"):
            for scale in options.scale:
                captures.append(Path(home, f"{shape}-{scale:g}.jsonl"))
                # In another process, whose memory the measured ones then cannot inherit.
                writer = multiprocessing.Process(target=generate, args=(shape, captures[-1], scale))
                writer.start()
                writer.join()
        for capture in captures:
            files = [path for path in capture.rglob("*") if path.is_file()] if capture.is_dir() else [capture]
            print(f"{capture.name}: {sum(path.stat().st_size for path in files) / 1e6:,.1f} MB")
            for name, arguments in commands(capture, not options.profile_only):
                result = measure(arguments, options.runs, home)
                print(
                    f"  {name:28}" + (f"{result[0]:7.2f} s {result[1]:6.0f} MB" if result else "  failed"),
                    flush=True,
                )


if __name__ == "__main__":
    main()
