"""Time whole processes: each kind of work beside its yardstick, or every command on some captures."""

import argparse
import lzma
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tests.measure.generate import SHAPES
from tests.support import PROJECT, SHARED

TOOL = (sys.executable, "-m", "prefix_audit")
PREFIXGUARD = """
import json, sys
from prefixguard import PrefixGuard
guard = PrefixGuard()
for line in open(sys.argv[1], "rb"):
    request = json.loads(line)["request"]
    if (body := request.get("body")) and "messages" in body:
        session = request["headers"].get("x-claude-code-session-id", "default")
        guard.observe(body["messages"], system=body.get("system"), tools=body.get("tools"), session=session)
"""
# The least that a Python program on these libraries can do: load them, and check every row on every core.
FLOOR = """
import msgspec, multiprocessing, pathlib, typer
class Row(msgspec.Struct): type: str = ""
def check(path, decode=msgspec.json.Decoder(Row).decode):
    for line in path.open("rb", buffering=2**20):
        try: decode(line)
        except ValueError: pass
with multiprocessing.get_context("fork").Pool() as pool:
    done = pool.map_async(check, list(pathlib.Path.home().rglob("*.jsonl")), 4)
    import polars, rich.console, rich.table
    done.get()
"""
GROW_CAPTURE = SHARED.parent / "tools" / "grow-capture"


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    # Of the largest process.
    peak_mb: float

    def __str__(self):
        return f"{self.seconds:6.2f} s {self.cpu_seconds:6.2f} s CPU {self.peak_mb:5.0f} MB"


def _megabytes(capture):
    files = [path for path in capture.rglob("*") if path.is_file()] if capture.is_dir() else [capture]
    return sum(path.stat().st_size for path in files) / 1e6


def _write(shape, path, scale):
    """Real traffic takes the place of the made-up shapes where it is at hand."""
    if shape == "projects" and (SHARED / "transcripts").is_dir():
        for source in (SHARED / "transcripts").rglob("*.jsonl.xz"):
            target = path / source.relative_to(SHARED / "transcripts").with_suffix("")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(lzma.decompress(source.read_bytes()))
    elif shape.startswith("day") and GROW_CAPTURE.is_file():
        options = ["--copies", str(max(1, round(9 * scale))), *["--usage"] * (shape == "day")]
        subprocess.run([sys.executable, GROW_CAPTURE, path, *options], check=True)
    else:
        SHAPES[shape.replace("day", "team").replace("projects", "transcripts")](path, scale)


class Bench:
    """Everything runs in a scratch home, so no program finds the user's own transcripts or settings."""

    def __init__(self, folder, runs):
        self.folder, self._runs = folder.resolve(), runs
        own = {name: value for name, value in os.environ.items() if not name.startswith(("CLAUDE_", "XDG_"))}
        self._environment = own | {"PYTHONPATH": str(PROJECT), "PREFIX_AUDIT_KEY": "benchmark"}

    def capture(self, shape, scale):
        path = self.folder / f"{shape}-{scale:g}"
        if not path.exists():
            # In another process, whose memory the measured ones then cannot inherit.
            writer = multiprocessing.Process(target=_write, args=(shape, path, scale))
            writer.start()
            writer.join()
        return path

    def _once(self, command, projects):
        with tempfile.TemporaryDirectory() as home:
            if projects:
                shutil.copytree(projects, Path(home, ".claude", "projects"), copy_function=os.link)
            start = time.perf_counter()
            process = subprocess.Popen(
                command,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=self._environment | {"HOME": home},
                cwd=self.folder,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        # `check` exits 1 for what it finds.
        if process.returncode not in (0, int("check" in command)):
            return None
        peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Timing(seconds, usage.ru_utime + usage.ru_stime, peak_mb)

    def time(self, commands, projects=None):
        """Print and return each command's medians. They take turns, so that a busy moment slows all alike."""
        at_hand = {name: command for name, command in commands.items() if command}
        rounds = [
            {name: self._once(command, projects) for name, command in at_hand.items()}
            for _ in range(self._runs)
        ]
        medians = {}
        for name in commands:
            timings = [each.get(name) for each in rounds]
            if all(timings):
                medians[name] = Timing(*map(statistics.median, zip(*timings, strict=True)))
            print(f"  {name:34}", medians.get(name, "failed" if name in at_hand else "not installed"))
        return medians


def _profile(*arguments):
    return [*TOOL, "profile", *arguments]


def _prefixguard(capture):
    return find_spec("prefixguard") and [sys.executable, "-c", PREFIXGUARD, capture]


def _peer(name, *arguments):
    program = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    return program and [program, *arguments]


def _ratios(timings, *pairs):
    for one, other in pairs:
        if one in timings and other in timings:
            print(
                f"  => {one} takes {timings[one].seconds / timings[other].seconds:.2f}x the time of {other}"
            )


def transcripts(bench, scale):
    projects = bench.capture("projects", scale)
    commands = {
        "profile": _profile(),
        "simulate": [*TOOL, "simulate"],
        "the libraries and decoding alone": [sys.executable, "-c", FLOOR],
        "kvleak": _peer("kvleak"),
        "kvleak tune": _peer("kvleak", "tune", "--since", "9000d"),
        "ccusage": _peer("ccusage", "daily", "--offline"),
    }
    pairs = ("kvleak", "profile"), ("ccusage", "profile"), ("kvleak tune", "simulate")
    _ratios(bench.time(commands, projects), *pairs)


def day(bench, scale):
    for usage, shape in (("with usage", "day"), ("without usage", "day-without-usage")):
        capture, ours, peer = bench.capture(shape, scale), f"profile, {usage}", f"prefixguard, {usage}"
        _ratios(bench.time({ours: _profile(capture), peer: _prefixguard(capture)}), (peer, ours))


def _beside_healthy(bench, scale, healthy, *shapes):
    timings = bench.time({shape: _profile(bench.capture(shape, scale)) for shape in (healthy, *shapes)})
    _ratios(timings, *((shape, healthy) for shape in shapes))


def tools(bench, scale):
    _beside_healthy(bench, scale, "tools", "reshuffled")


def faults(bench, scale):
    _beside_healthy(bench, scale, "team", "timestamp", "first-message", "sliding", "nan")


def texts(bench, scale):
    captures = {shape: bench.capture(shape, scale) for shape in ("chinese", "base64", "hashes")}
    for shape, timing in bench.time({shape: _profile(path) for shape, path in captures.items()}).items():
        print(f"  => {shape}: {_megabytes(captures[shape]) / timing.seconds:.0f} MB/s")


def many(bench, scale):
    capture, requests = bench.capture("many", scale), 100_000 * scale
    timings = bench.time({"profile": _profile(capture), "html": _profile(capture, "-o", "report.html")})
    if ours := timings.get("profile"):
        milliseconds, kilobytes = 1000 * ours.seconds / requests, 1024 * ours.peak_mb / requests
        print(f"  => {milliseconds:.3f} ms and {kilobytes:.1f} KB a request")
    _ratios(timings, ("html", "profile"))


def glob(bench, scale):
    folder = bench.capture("raw-bodies", scale)
    commands = {"folder": _profile(folder), "glob": _profile(*sorted(folder.iterdir()))}
    _ratios(bench.time(commands), ("glob", "folder"))


def redact(bench, scale):
    capture, again = bench.capture("day", scale), "profile of the redacted file"
    commands = {
        "profile": _profile(capture),
        "redact": [*TOOL, "redact", capture, "-o", "redacted.jsonl"],
        again: _profile("redacted.jsonl"),
    }
    _ratios(bench.time(commands), ("redact", "profile"), (again, "profile"))


def start(bench, scale):
    capture = bench.capture("few", 1)
    commands = {
        "import typer, rich and polars": [sys.executable, "-c", "import typer, rich.console, polars"],
        "profile of 11 requests": _profile(capture),
        "diff of two": [*TOOL, "diff", f"{capture}:1", f"{capture}:2"],
    }
    bench.time(commands)


COMPARISONS = {
    each.__name__: each for each in (transcripts, day, tools, faults, texts, many, glob, redact, start)
}


def every_command(capture):
    commands = {name: [*TOOL, name, capture] for name in ("profile", "check", "simulate")}
    commands |= {kind: _profile(capture, "-o", f"report.{kind}") for kind in ("html", "parquet", "jsonl")}
    commands["redact"] = [*TOOL, "redact", capture, "-o", "redacted.jsonl"]
    commands["stabilize"] = [*TOOL, "stabilize", capture, "--to", "vllm", "--audit", "audit.jsonl"]
    if capture.is_file() and capture.suffix not in (".gz", ".xz", ".zst", ".bz2"):
        with capture.open("rb") as file:
            last = sum(1 for _ in file)
        commands["diff of the last two lines"] = [*TOOL, "diff", f"{capture}:{last - 1}", f"{capture}:{last}"]
    return commands


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", nargs="*", type=Path, help="time every command on these")
    parser.add_argument("--generate", nargs="+", choices=SHAPES, default=[], help="or on these shapes")
    parser.add_argument("--profile-only", action="store_true", help="with a capture or a shape")
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=COMPARISONS)
    parser.add_argument("--scale", type=float, nargs="+", default=[1], help="1 is the documented size")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the generated captures between runs")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    # As an installed package is.
    subprocess.run([sys.executable, "-m", "compileall", "-q", PROJECT / "prefix_audit"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.keep or Path(scratch), options.runs)
        bench.folder.mkdir(exist_ok=True)
        captures = [path.resolve() for path in options.captures]
        captures += [bench.capture(shape, scale) for shape in options.generate for scale in options.scale]
        for capture in captures:
            print(f"{capture.name}: {_megabytes(capture):,.1f} MB")
            bench.time({"profile": _profile(capture)} if options.profile_only else every_command(capture))
        for name in () if captures else options.only:
            for scale in options.scale:
                print(f"{name}, at scale {scale:g}")
                COMPARISONS[name](bench, scale)


if __name__ == "__main__":
    main()
