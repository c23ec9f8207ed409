"""The docs, the fixtures and the packaged integrations are current, and their examples run."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fixtures import make
from prefix_audit.cache.profiles import Profile, Providers
from prefix_audit.codes import CAUSES
from tests import references
from tests.support import FIXTURES, PROJECT, needs_ctok

PAGES = [*PROJECT.glob("README*.md"), *(PROJECT / "docs").glob("*.md")]


def read(path):
    return (PROJECT / path).read_text(encoding="utf-8")


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(path), re.DOTALL | re.MULTILINE)


@pytest.fixture
def in_a_clone(tool):
    (tool.folder / "fixtures").symlink_to(FIXTURES)


def test_generated_docs_and_fixtures_are_current():
    generated = references.contents() | {
        f"fixtures/{name}": content for name, content in make.contents().items()
    }
    assert [path for path, content in generated.items() if read(path) != content] == [], "run `make docs`"
    assert references.provider_table() in read("docs/providers.md")


def test_the_accuracy_table_says_what_each_backends_rules_rest_on():
    rows = re.findall(r"^\| (`.+?`) \| (.+?) \|", read("docs/accuracy.md"), re.MULTILINE)
    said = {name.strip("`"): evidence for names, evidence in rows for name in names.split(", ")}
    assert said == {each.name: each.evidence for each in Providers().all}


def test_every_profile_field_is_documented():
    assert [
        name for name in Profile.__struct_fields__[1:] if f"`{name}`" not in read("docs/configuration.md")
    ] == []


@pytest.mark.parametrize("readme", ["README.md", "README.zh.md"])
def test_the_readmes_commands_run(tool, in_a_clone, readme):
    commands = [
        shlex.split(line, comments=True) for block in blocks(readme, "sh") for line in block.splitlines()
    ]
    assert len(commands) > 5
    for program, *arguments in commands:
        if program == "make":
            assert f"\n{arguments[0]}:" in read("Makefile")
        else:
            tool.run(*arguments)


@needs_ctok
def test_the_readme_shows_real_output(tool, in_a_clone):
    output = tool.run("profile", "fixtures/projects").stdout
    assert all(part in output for part in blocks("README.md", "text")[0].split("[...]\n"))


def test_the_python_example_runs():
    variables = {}
    exec(blocks("docs/python-api.md", "python")[0], variables)
    assert variables["result"].warnings == []


def test_the_configuration_example_is_accepted(tool):
    [example] = blocks("docs/configuration.md", "toml")
    tool.write(example, "prefix-audit.toml")
    assert tool.records(FIXTURES / "healthy.jsonl")[0]["provider"] == "edge"
    assert set(tomllib.loads(example)["check"]["allow"]) <= set(CAUSES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(("capture", "code"), [("healthy.jsonl", 0), ("captures.jsonl", 1)])
def test_the_actions_script_annotates_and_summarizes(tool, capture, code):
    (tool.folder / "prefix-audit").symlink_to(Path(sys.executable).parent.parent)
    variables = {
        "RUNNER_TEMP": str(tool.folder),
        "CAPTURES": str(FIXTURES / capture),
        "ARGS": "--min-score 90",
    }
    script = read("action.yml").rpartition("run: |\n")[2]
    environment = os.environ | variables | {"GITHUB_STEP_SUMMARY": "summary.md"}
    result = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
    assert (result.returncode, "::error file=" in result.stdout) == (code, bool(code))
    assert (tool.folder / "summary.md").read_text().startswith("**prefix-audit: ")
