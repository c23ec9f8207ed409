"""A redacted file gives the capture's results on any machine, and nothing of its text or names."""

import base64
import codecs
import gzip
import json
import re
from pathlib import Path

import msgspec
import pytest

from fixtures.traffic import Conversation, prose, text
from prefix_audit.captures.inputs import Input
from prefix_audit.fingerprints.builder import fingerprint_inputs
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Shard, Tally
from prefix_audit.privacy.names import Namer
from prefix_audit.redaction.schema import TABLES
from tests.privacy.test_privacy import CANARY, planted
from tests.support import FIXTURES, SHARED, needs_shared, run_process, staged

KEY, OTHER_KEY = "a made-up key, long enough", "another made-up long key"
# Set after the files are read, or never set in a further pass of a model.
NOT_STORED = {"requests": {"was_double_counted"}, "passes": {"also_billed"}}


@pytest.fixture
def redact(tool, monkeypatch):
    """Afterwards, the tool runs under a key that made no file."""

    def run(*arguments, key=KEY, name="out.redacted"):
        monkeypatch.setenv("PREFIX_AUDIT_KEY", key)
        tool.run(
            "redact",
            *(tool.write(each) if isinstance(each, list) else each for each in arguments),
            "-o",
            name,
        )
        monkeypatch.setenv("PREFIX_AUDIT_KEY", "the reader's own key")
        return Path(name)

    monkeypatch.setenv("PREFIX_AUDIT_KEY", KEY)
    return run


def comparable(result):
    """Without files' names and the hashes of content, which differ by design."""
    return re.sub(r'hmac-sha256:\w+|"file": ?"[^"]*"', "", result.stdout), result.exit_code


def results(tool, *arguments):
    runs = [("profile", "jsonl"), ("profile", "json"), ("simulate", "json"), ("check", "json")]
    return [comparable(tool.run(run, *arguments, "--format", format, code=None)) for run, format in runs]


def broken(name="a"):
    return staged(Conversation(name=name), lambda conversation: conversation.tools.reverse())


@pytest.mark.parametrize("capture", ["captures.jsonl", "healthy.jsonl", "projects"])
def test_every_command_gives_the_same_results_without_the_key(tool, redact, capture):
    expected = results(tool, FIXTURES / capture)
    assert '"requests"' in expected[1][0]
    assert results(tool, redact(FIXTURES / capture)) == expected


@needs_shared
@pytest.mark.parametrize("pattern", ["recorded/*.xz", "gateway/shuffled/*", "provider/crush/glm*"])
def test_real_captures_give_the_same_results(tool, redact, pattern):
    files = sorted(SHARED.glob(pattern))
    expected = results(tool, *files)
    assert '"requests"' in expected[1][0]
    assert results(tool, redact(*files)) == expected


def test_each_field_is_stored_or_known_to_be_left_out():
    """A new field needs a row in redaction/schema.py, or results will differ once it is redacted."""
    for name, table in TABLES.items():
        assert set(table.make.__struct_fields__) - set(table.columns) == NOT_STORED.get(name, set())
    assert Shard.__struct_fields__ == ("requests", "links", "tally", "lines", "continues_file")
    assert len(Tally.__struct_fields__) == 8


def test_no_name_or_text_is_in_the_file(tool, redact):
    capture = planted(CANARY)
    usage = {"input_tokens": 9, "speed": CANARY, "service_tier": CANARY, "inference_geo": CANARY}
    capture[0]["response"]["body"] |= {"usage": usage, "model": f"{CANARY}-claude-opus-4-7"}
    path = tool.write("\n".join([*map(json.dumps, capture), f"{CANARY} is no JSON"]), f"{CANARY}.jsonl")
    tool.write("allow_names = ['*']", "prefix-audit.toml")
    content = redact(path, "--scope", "x-tenant", "--route", "cookie", "--by", "user-agent").read_text()
    assert '"requests":[4,' in content and CANARY not in content and "greenhouse" not in content


def hashes_in(value, seen):
    if isinstance(value, bytes):
        yield from (value[at : at + 4] for at in range(0, len(value) - 3, 4))
    elif isinstance(value, msgspec.Struct | list | tuple) and id(value) not in seen:
        seen[id(value)] = value
        for each in msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else value:
            yield from hashes_in(each, seen)


def stored_hashes(path):
    words = re.findall(
        r'"((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"', path.read_text()
    )
    decoded = [base64.b64decode(word) for word in words if not word.islower()]
    return {each[at : at + 4] for each in decoded for at in range(len(each) - 3)}


def test_knowing_a_short_prompt_does_not_confirm_it_without_the_key(tool, redact):
    conversation = Conversation("The PIN is 482913")
    conversation.settings["thinking"] = {"type": "enabled", "budget_tokens": 4096}
    capture = tool.write([conversation.request(), conversation.call(sentences=40).request()])
    unkeyed = fingerprint_inputs([Input(str(capture), "")], ReadOptions(Namer(b"any")))
    guessed = set(hashes_in(unkeyed, {}))
    secret = stored_hashes(redact(capture, name="secret"))
    assert len(guessed) > 200 and len(secret) > 200
    assert not secret & guessed
    assert not secret & stored_hashes(redact(capture, key=OTHER_KEY, name="guess"))
    assert secret == stored_hashes(redact(capture, name="again"))


@pytest.mark.parametrize(
    ("model", "url"),
    [
        (f"{CANARY}/claude-opus-4-7", "https://api.anthropic.com/v1/messages"),
        (f"claude-haiku-4-5-{CANARY}", "https://api.anthropic.com/v1/messages"),
        ("claude-sonnet-4-5@20250929", f"https://{CANARY}-aiplatform.googleapis.com/v1/x:rawPredict"),
        (
            f"arn:aws:bedrock:eu-west-1:{CANARY}:inference-profile/eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
            f"https://bedrock-runtime.{CANARY}.amazonaws.com/model/x/invoke",
        ),
        (f"{CANARY}-priced", f"https://{CANARY}:{CANARY}@gateway.example/v1/messages"),
    ],
)
def test_a_private_model_or_host_keeps_its_prices_and_rules(tool, redact, model, url):
    conversation = Conversation(model=model)
    conversation.url = url
    capture = tool.write(staged(conversation, lambda conversation: conversation.tools.reverse()))
    tool.write(f'[prices."{CANARY}-p*"]\ninput = 7.0', "prefix-audit.toml")
    expected = results(tool, capture)
    assert tool.summary(capture)["totals"]["cost_usd"] > 0
    path = redact(capture)
    assert results(tool, path) == expected and CANARY not in path.read_text()


def test_two_private_models_stay_two(tool, redact):
    conversation = Conversation(model="north/claude-opus-4-7")
    capture = staged(
        conversation, lambda conversation: setattr(conversation, "model", "south/claude-opus-4-7")
    )
    assert tool.reasons(redact(capture)) == ["cold_start", None, "model_changed"]


def test_files_of_one_key_are_read_together(tool, redact, monkeypatch):
    capture = broken()
    first, second = redact(capture[:2], name="monday"), redact(capture[1:], name="tuesday")
    reasons = ["cold_start", None, "tool_order_changed"]
    assert tool.reasons(first, second) == reasons
    assert tool.reasons(tool.write(first.read_bytes() + second.read_bytes())) == reasons
    plain = tool.write(capture[1:])
    assert "another key" in tool.run("profile", first, plain, code=2).stderr
    monkeypatch.setenv("PREFIX_AUDIT_KEY", KEY)
    assert tool.reasons(first, plain) == reasons


def test_files_of_different_keys_are_refused(tool, redact):
    files = redact(broken(), name="one"), redact(broken(), key=OTHER_KEY, name="other")
    assert "different keys" in tool.run("profile", *files, code=2).stderr
    assert "different keys" in tool.run("diff", "one:1", "other:2", code=2).stderr


def test_two_redacted_requests_are_compared(tool, redact):
    conversation = Conversation()
    capture = tool.write(
        staged(conversation, lambda conversation: conversation.system.append(text(prose("more", 3))))
    )
    expected = tool.json("diff", f"{capture}:2", f"{capture}:3")
    redact(capture, tool.write(broken("b")), name="several")
    sources = [each["source"] for each in tool.records(Path("several"))]
    member = sources[0]["file"]
    for name in (redact(capture), member):
        found = tool.json("diff", f"{name}:2", f"{name}:3")
        for field in ("miss_reason", "first_change", "shared_tokens", "lost_tokens", "lost_usd"):
            assert found[field] == expected[field] is not None
        assert [each["token_delta"] for each in found["changes"]] == [
            expected["token_delta"] - expected["appended_tokens"]
        ]
    assert (
        "no inference request at line 9"
        in tool.run("diff", "out.redacted:1", "out.redacted:9", code=2).stderr
    )
    assert tool.json("diff", capture, "out.redacted")["after"]["totals"]["requests"] == 3


def test_a_baseline_holds_for_the_redacted_capture(tool, redact):
    capture = FIXTURES / "healthy.jsonl"
    tool.run("check", capture, "--baseline", "baseline.json", "--update-baseline")
    tool.run("check", redact(capture), "--baseline", "baseline.json", "--max-growth", 0)


def test_named_fields_are_chosen_when_redacting(tool, redact):
    capture = staged(Conversation(), lambda conversation: conversation.headers.update({"x-pod": "two"}))
    for record in capture[:2]:
        record["request"]["headers"]["x-pod"] = "one"
    assert tool.reasons(redact(capture, "--route", "x-pod"))[-1] == "route_changed"
    assert (
        "not redacted with --by x-pod" in tool.run("profile", "out.redacted", "--by", "x-pod", code=2).stderr
    )
    groups = tool.summary(redact(capture, "--by", "x-pod"), "--by", "x-pod")["groups"]
    assert sorted(each["requests"] for each in groups) == [1, 2]


def test_a_skipped_record_still_fails_the_check(tool, redact):
    path = redact(tool.write((FIXTURES / "healthy.jsonl").read_text() + '{"request": {"body'))
    assert "skipped" in tool.run("check", path, code=2).stderr
    tool.run("profile", path, "--strict", code=2)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("windows", lambda content: codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n")),
        ("folder/small.gz", gzip.compress),
    ],
)
def test_it_is_read_however_it_was_saved(tool, redact, name, save):
    tool.write(save(redact(broken()).read_bytes()), name)
    assert tool.reasons(Path(name.partition("/")[0]))[-1] == "tool_order_changed"


def test_it_passes_through_a_pipe(tool):
    content = run_process("redact", tool.write(broken())).stdout
    assert b"tool_order_changed" in run_process("profile", "-", input=content).stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "bad:2: the redacted file is cut off"),
        (lambda content: content.partition("\n")[0], "bad:2: the redacted file is cut off"),
        (lambda content: content[:40], "bad:1: the redacted file is cut off"),
        (lambda content: content.replace('"status":[[200]', '"status":[[201]'), "damaged or edited"),
        (lambda content: content.replace('_redacted":1', '_redacted":2'), "version 2"),
        (lambda content: json.dumps(json.loads(content.partition("\n")[0]), indent=2), "as it was written"),
    ],
)
def test_a_damaged_file_is_an_error(tool, redact, damage, message):
    tool.write(damage(redact(broken()).read_text()), "bad")
    assert message in tool.run("profile", "bad", code=2).stderr


def test_it_replaces_only_its_own_output_and_cannot_be_stabilized(tool, redact):
    capture = tool.write(broken())
    assert redact(capture).read_bytes() == redact(capture).read_bytes()
    tool.run("redact", capture, "-o", tool.write(broken("b")), code=2)
    assert "redacted already" in tool.run("redact", "out.redacted", code=2).stderr
    assert "is a redacted file" in tool.run("stabilize", "out.redacted", "--to", "vllm", code=2).stderr
