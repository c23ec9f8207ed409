"""Nothing private leaves by default, and what is revealed stays inert."""

import csv
import io
import json
import socket
import stat

import polars as pl
import pytest
from detect_secrets import SecretsCollection
from detect_secrets.settings import default_settings

from fixtures.traffic import Conversation, claude_md, reminder, text
from fixtures.traffic import tool as make_tool
from prefix_audit.privacy import samples
from tests.support import FIXTURES

# Made up, and assembled here so that no scanner takes this file for a leak.
SECRETS = [
    "AKIA" + "Q3XN7ZLM2WCV5TRB",
    "ghp_" + "h4Zk9Qw2Lm7Xc1Vb8Nt5Ry3Ps6Jd0Fg2Ae4U",
    "xoxb-" + "4417029381-8830271946-zq8w",
]
CANARY = "canary"
HOSTILE = (
    "[red]<img src=x onerror=alert(1)></script>\x1b]0;x\x07\n"
    "::set-output name=x::y ##[error] [a](https://x.example) @everyone"
)
FORMATS = {
    "profile": ["table", "json", "jsonl", "telemetry", "html", "markdown", "csv", "parquet"],
    "check": ["table", "json", "sarif", "junit", "github", "markdown"],
    "simulate": ["table", "json", "markdown"],
}


def planted(word):
    """A capture with the word in every place that a user controls, and misses that involve them."""
    conversation = Conversation(f"Deploy with {word}.", model=f"/models/{word}.gguf")
    conversation.session, conversation.url = (
        f"{word}-session",
        f"https://{CANARY}.example/v1/messages?key={word}",
    )
    conversation.headers = {
        "authorization": f"Bearer {word}",
        "cookie": word,
        "x-claude-code-agent-id": word,
        "user-agent": word,
        "x-tenant": word,
    }
    conversation.tools += [make_tool(f"mcp__{word}__{word}", fields=(word,)), make_tool(word)]
    conversation.system[2]["text"] += f"\nkey {word}"
    conversation.messages[0]["content"].insert(
        0, reminder(f"Contents of /home/{word}/CLAUDE.md (rules):\n\n{word}")
    )
    capture = [conversation.request(), conversation.call(word).request(status=400, error=f"bad role {word}")]
    conversation.tools[-2]["input_schema"]["properties"][f"{word}2"] = {word: word}
    capture.append(conversation.request())
    conversation.call().system[2]["text"] += f"\nnow {word}"
    conversation.messages.append({"role": word, "content": [{"type": word, word: word}]})
    capture.append(conversation.request() | {"provider": word, "request_id": word})
    capture[-1]["response"]["headers"] = {"server": word}
    return capture


def every_output(tool, capture, *arguments):
    path = tool.write(capture, f"logs/{CANARY}/capture.jsonl")
    arguments = "--provider", "anthropic", "--scope", "x-tenant", *arguments
    runs = [
        (command, "logs", "--format", format) for command, formats in FORMATS.items() for format in formats
    ]
    runs += [
        ("profile", "logs", "--turns", "--all", "--by", by, "--format", format)
        for by in ("scope", "model")
        for format in ("table", "csv")
    ]
    runs += [("profile", "logs", "--table", "segments", "--format", "csv")]
    tool.write(path.read_text(), "typed.jsonl")
    runs += [
        ("diff", "typed.jsonl:1", "typed.jsonl:4", "--format", format)
        for format in ("table", "json", "markdown")
    ]
    for run in runs:
        result = tool.run(*run, *arguments, code=None)
        assert result.exit_code in (0, 1), result.stderr
        output = (
            pl.read_parquet(io.BytesIO(result.stdout_bytes)).write_csv()
            if run[-1] == "parquet"
            else result.stdout
        )
        # The script is the same in every page.
        yield run, result.stderr + output.partition("</script>\n<script>")[0]


def scan(path):
    found = SecretsCollection()
    with default_settings():
        found.scan_file(str(path))
    return {secret.type for _, secret in found}


@pytest.mark.parametrize("word", [CANARY, " ".join(SECRETS)])
def test_planted_words_reach_no_default_output(tool, word):
    for run, output in every_output(tool, planted(word)):
        assert not any(each in output for each in (CANARY, *SECRETS, "seedling", "stockroom", "gardener")), (
            run
        )


def test_an_independent_scanner_finds_no_secret_in_telemetry_diffs_or_any_other_output(tool):
    capture = planted(" ".join(SECRETS))
    kinds = {"AWS Access Key", "GitHub Token", "Slack Token"}
    assert scan(tool.write(capture)) >= kinds
    for reveal in ([], ["--reveal", "text"]):
        everything = "\n".join(output for _, output in every_output(tool, capture, *reveal))
        assert not scan(tool.write(everything, "all.txt")) & kinds


def test_revealed_text_stays_inert(tool):
    outputs = dict(every_output(tool, planted(HOSTILE), "--reveal", "text"))
    assert "[red]<img" in outputs["diff", "typed.jsonl:1", "typed.jsonl:4", "--format", "table"]
    for run, output in outputs.items():
        assert not {"\x1b", "\x07"} & set(output), run
        assert "##[" not in output, run
        assert all(
            line.startswith("::error ") for line in output.splitlines() if line.lstrip().startswith("::")
        ), run
        if run[-1] in ("html", "junit"):
            assert "<img" not in output, run
        if run[-1] == "markdown":
            prose = "".join(output.split("```")[::2])
            assert not any(each in prose for each in ("<img", "[a](", "@everyone", "https://")), run


def test_a_formula_in_a_name_stays_text_in_csv(tool):
    conversation = Conversation()
    conversation.headers["x-tenant"] = "=cmd|'/c calc'!A1"
    output = tool.run(
        "profile",
        tool.write([conversation.request()]),
        "--scope",
        "x-tenant",
        "--reveal",
        "names",
        "--format",
        "csv",
    ).stdout
    assert next(csv.DictReader(io.StringIO(output)))["scope"] == "'=cmd|'/c calc'!A1"


def changed_rules(rules):
    conversation = Conversation()
    first = conversation.request()
    conversation.call().messages[0]["content"][0] = claude_md(rules)
    return [first, conversation.request()]


def test_reveal_text_shows_the_changed_lines_with_secrets_masked(tool):
    key = "-----BEGIN RSA PRIVATE" + " KEY-----\nshortline\n-----END RSA PRIVATE KEY-----"
    capture = tool.write(changed_rules(f"Stock is at db://root:t0ps@host now\nPassword: two words\n{key}"))
    for arguments in (["profile", capture], ["diff", f"{capture}:1", f"{capture}:2"]):
        output = tool.run(*arguments, "--reveal", "text").stdout
        assert "- Pots are counted in whole trays." in output
        assert "+ Stock is at [secret] now" in output
        assert "+ Password: [secret]" in output
        assert "shortline" not in output


@pytest.mark.parametrize("format", ["telemetry", "csv", "jsonl"])
def test_exports_carry_no_text_even_when_revealed(tool, format):
    assert (
        "Pots"
        not in tool.run(
            "profile", tool.write(changed_rules("Pots!")), "--reveal", "text", "--format", format
        ).stdout
    )


def test_the_allowlist_shows_only_its_names(tool):
    output = tool.run("profile", FIXTURES / "captures.jsonl", "--allow-name", "stock*").stdout
    assert "stockroom" in output
    assert "forecast" not in output


def test_the_key_is_made_once_and_kept_private(tool, scratch_home, monkeypatch):
    capture = [{"model": "m", "messages": [{"role": "user", "content": [text("Hi.")]}]}]
    [given] = tool.records(capture)
    monkeypatch.delenv("PREFIX_AUDIT_KEY")
    [first], [second] = tool.records(capture), tool.records(capture)
    assert (first["key_id"], first["thread"]) == (second["key_id"], second["thread"])
    assert given["key_id"] != first["key_id"]
    assert given["thread"] != first["thread"]
    [path] = scratch_home.rglob("key.json")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_text('{"version": 1, "key": "test"}')
    assert tool.records(capture)[0]["thread"] == given["thread"]


def test_samples_are_opt_in_masked_private_and_expire(tool):
    capture = tool.write(changed_rules(f"Use {SECRETS[0]} here."))
    tool.run("profile", capture)
    assert not samples.folder().exists()
    tool.run("profile", capture, "--samples", 1)
    [path] = samples.folder().iterdir()
    stored = json.loads(path.read_text())
    assert stored["samples"][0]["lines"] == ["- Pots are counted in whole trays.", "+ Use [secret] here."]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    tool.run("check", capture, code=1)
    assert path.exists()
    path.write_text(json.dumps(stored | {"expires_at": "2020-01-01T00:00:00+00:00"}))
    tool.run("check", capture, code=1)
    assert not path.exists()


def test_nothing_touches_the_network(tool, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments))
    tool.run("simulate", FIXTURES / "captures.jsonl")
    assert attempts == []
