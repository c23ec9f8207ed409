"""llama-server's own counts, predicted token for token with the responses hidden."""

import json

import pytest

from tests.support import SHARED, needs_network, needs_shared, read_lines

pytestmark = [needs_shared, needs_network]
FOLDER = SHARED / "llamacpp"
TRUTH = json.loads((FOLDER / "truth.json").read_text()) if FOLDER.is_dir() else {"scenarios": {}}
SCENARIOS = TRUTH["scenarios"]


def arguments(tool, name):
    hidden = tool.write([{"request": each["request"]} for each in read_lines(FOLDER / f"{name}.jsonl.xz")])
    engine = "--provider", "llama.cpp", "--slots", SCENARIOS[name]["slots"]
    return hidden, *engine, "--tokenizer", TRUTH["tokenizer"], "--chat-template", FOLDER / "template.jinja"


@pytest.mark.parametrize("name", SCENARIOS)
def test_prompt_and_cached_tokens_are_exact(tool, name):
    records = tool.records(*arguments(tool, name))
    predicted = [(each["tokens"]["total_input"], each["cache"]["expected_read_tokens"]) for each in records]
    assert predicted == [
        (each["prompt_tokens"], each["cached_tokens"]) for each in SCENARIOS[name]["requests"]
    ]


@pytest.mark.parametrize("twin", [name for name in SCENARIOS if "_fixed" in name])
def test_simulate_predicts_the_fixed_twins_hit_rate(tool, twin):
    requests = SCENARIOS[twin]["requests"]
    real = sum(each["cached_tokens"] for each in requests) / sum(each["prompt_tokens"] for each in requests)
    scenarios = tool.json("simulate", *arguments(tool, twin.replace("_fixed", "")))["scenarios"]
    assert next(each for each in scenarios if each["name"] == "stabilize")["after"][
        "hit_rate"
    ] == pytest.approx(real, abs=0.01)
