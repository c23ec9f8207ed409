"""Run the tool as a user does, on captures that a test makes up."""

import itertools
import json
import lzma
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fixtures.traffic import as_lines
from prefix_audit.cli.main import app

PROJECT = Path(__file__).parent.parent
FIXTURES = PROJECT / "fixtures"
SHARED = Path(os.environ.get("PREFIX_AUDIT_DATA", PROJECT.parent / "shared" / "data"))
PROGRAM = [sys.executable, "-m", "prefix_audit"]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real captures (PREFIX_AUDIT_DATA)")
needs_ctok = pytest.mark.skipif(sys.version_info < (3, 12), reason="ctok needs Python 3.12")
needs_network = pytest.mark.skipif(
    not os.environ.get("PREFIX_AUDIT_NETWORK_TESTS"),
    reason="downloads a tokenizer (PREFIX_AUDIT_NETWORK_TESTS=1)",
)


def read_lines(path):
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def run_process(*arguments, **options):
    return subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, timeout=120, **options)


class Tool:
    def __init__(self, folder):
        self.folder, self._numbers = folder, itertools.count()

    def write(self, content, name=None):
        """A list is written as JSON Lines, a dict as one document. A path is returned as it is."""
        if isinstance(content, Path):
            return content
        path = self.folder / (name or f"capture{next(self._numbers)}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=2) if isinstance(content, dict) else as_lines(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, *arguments, code=0, input=None):
        result = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert "internal" not in result.stderr, result.stderr
        assert code is None or result.exit_code == code, result.output
        return result

    def json(self, command, *arguments, code=0):
        return json.loads(self.run(command, *arguments, "--format", "json", code=code).stdout)

    def records(self, capture, *arguments):
        lines = self.run("profile", self.write(capture), *arguments, "--format", "jsonl").stdout.splitlines()
        return [json.loads(line) for line in lines]

    def last(self, capture, *arguments):
        """The last request's `cache` fields."""
        return self.records(capture, *arguments)[-1]["cache"]

    def reasons(self, capture, *arguments):
        return [record["cache"]["miss_reason"] for record in self.records(capture, *arguments)]

    def predecessors(self, capture, *arguments):
        return [
            record["previous"] and record["previous"]["line"] for record in self.records(capture, *arguments)
        ]

    def findings(self, capture, *arguments):
        return [(each["code"], each["path"]) for each in self.records(capture, *arguments)[-1]["findings"]]

    def summary(self, capture, *arguments):
        return self.json("profile", self.write(capture), *arguments)["summary"]

    def diff(self, before, after, *arguments):
        return self.json("diff", self.write(before), self.write(after), *arguments)

    def stabilized(self, capture, *arguments):
        return [
            json.loads(line)
            for line in self.run("stabilize", self.write(capture), *arguments).stdout.splitlines()
        ]


def staged(conversation, change, **details):
    """Two healthy requests, and a third after the change."""
    records = [conversation.request(), conversation.call().request()]
    conversation.call()
    change(conversation)
    return [*records, conversation.request(**details)]
