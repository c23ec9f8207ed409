"""What release 0.1.0 stored still opens, and its key still gives the same HMACs and fields."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from platformdirs import user_config_path, user_state_path

V1 = Path(__file__).parent / "v1"
CAPTURE = "capture.jsonl", "--tokenizer", "estimate"
EXPORTS = {
    "profile.json": ("profile", *CAPTURE, "--format", "json"),
    "records.jsonl": ("profile", *CAPTURE, "--format", "jsonl"),
    "telemetry.jsonl": ("profile", *CAPTURE, "--format", "telemetry"),
    "requests.csv": ("profile", *CAPTURE),
    "requests.parquet": ("profile", *CAPTURE),
    "segments.csv": ("profile", *CAPTURE, "--table", "segments"),
    "groups.csv": ("profile", *CAPTURE, "--by", "model"),
    "check.json": ("check", *CAPTURE, "--format", "json"),
    "simulate.json": ("simulate", *CAPTURE, "--format", "json"),
    "diff.json": (
        "diff",
        "capture.jsonl:2",
        "capture.jsonl:3",
        "--tokenizer",
        "estimate",
        "--format",
        "json",
    ),
}


@pytest.fixture(autouse=True)
def stored_key(scratch_home, monkeypatch, tmp_path):
    monkeypatch.delenv("PREFIX_AUDIT_KEY")
    shutil.copy(V1 / "key.json", user_config_path("prefix-audit", ensure_exists=True))
    shutil.copy(V1 / "capture.jsonl", tmp_path)


def load(path):
    if path.suffix in (".csv", ".parquet"):
        return (pl.read_csv if path.suffix == ".csv" else pl.read_parquet)(path).to_dicts()
    text = path.read_text()
    return json.loads(text) if path.suffix == ".json" else [json.loads(line) for line in text.splitlines()]


def walk(value, path=()):
    """Every value with its path. Rows may come in another order, so the path has no indexes."""
    yield path, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else (("[]", each) for each in value):
            yield from walk(item, (*path, key))


def hmacs(document):
    return {
        (path, value)
        for path, value in walk(document)
        if isinstance(value, str) and ("hmac" in value or path[-1] == "key_id")
    }


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_keeps_its_fields_and_hmacs(tool, name):
    tool.run(*EXPORTS[name], "-o", name, code=None)
    old, new = load(V1 / name), load(Path(name))
    assert {path for path, _ in walk(old)} - {path for path, _ in walk(new)} == set()
    assert hmacs(old) - hmacs(new) == set()


def test_each_request_keeps_its_own_hmacs(tool):
    for old, new in zip(
        load(V1 / "records.jsonl"), tool.records(Path(CAPTURE[0]), *CAPTURE[1:]), strict=True
    ):
        assert len(hmacs(old)) > 3 and hmacs(old) - hmacs(new) == set()


def test_an_audit_record_keeps_its_values(tool):
    options = "--to", "vllm", "--attribution", "preserve_as_metadata", "--audit", "audit.jsonl"
    tool.run("stabilize", "capture.jsonl", *options)
    for old, new in zip(load(V1 / "audit.jsonl"), load(Path("audit.jsonl")), strict=True):
        # A model that no public catalogue knows is a private name.
        assert {field: new[field] for field in old if field != "model"} | {"model": old["model"]} == old


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("capture", [CAPTURE, CAPTURE[:1]], ids=["same counter", "default counter"])
def test_a_baseline_still_passes_its_capture_and_fails_growth(tool, version, capture):
    baseline = "--baseline", V1.parent / version / "baseline.json"
    assert tool.json("check", *capture, *baseline)["not_compared"] == []
    text = Path("capture.jsonl").read_text()
    Path("capture.jsonl").write_text(text.replace("Pots are counted", "Pots are counted, " * 200))
    assert "project_context_total grew" in tool.run("check", *capture, *baseline, code=1).stdout


@pytest.mark.parametrize("hours_left", [1, -1])
def test_a_debug_sample_stays_until_it_expires(tool, hours_left):
    path = user_state_path("prefix-audit") / "samples" / "sample.json"
    expiry = (datetime.now(UTC) + timedelta(hours=hours_left)).isoformat()
    tool.write(load(V1 / "sample.json") | {"expires_at": expiry}, path)
    tool.run("profile", *CAPTURE)
    assert path.exists() == (hours_left > 0)


def test_a_redacted_file_gives_its_captures_verdicts(tool, monkeypatch):
    def verdicts(*arguments):
        fields = "miss_reason", "first_change", "lost_tokens", "lost_usd", "expected_read_tokens"
        return [[each["cache"][field] for field in fields] for each in tool.records(*arguments)]

    expected, redacted = verdicts(Path(CAPTURE[0]), *CAPTURE[1:]), V1 / "capture.redacted"
    assert len({each[0] for each in expected}) > 2
    # The key still gives the same digests, so each request is found to be a copy.
    assert verdicts(redacted, *CAPTURE) == expected
    monkeypatch.setenv("PREFIX_AUDIT_KEY", "another")
    assert verdicts(redacted) == expected
