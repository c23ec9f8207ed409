"""The counts of vLLM, llama-server, SGLang and Ollama, predicted with the responses hidden."""

import json
import shutil

import pytest

from tests.support import SHARED, needs_network, needs_shared, read_lines

pytestmark = [needs_shared, needs_network]
FOLDER = SHARED / "engines"
SETS = json.loads((FOLDER / "truth.json").read_text())["sets"] if FOLDER.is_dir() else {}
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILD_9222 = 'checkpoints = "periodic"\n'
# Each set's provider, the config.json of its model, and the settings that its command line implies.
ENGINES = {
    "llamacpp-2026-10-hybrid": ("llama.cpp", "hybrid", ""),
    "llamacpp-2026-10-plain": ("llama.cpp", None, ""),
    "llamacpp-hybrid": ("llama.cpp", "hybrid", BUILD_9222),
    "llamacpp-swa128": ("llama.cpp", "sliding", BUILD_9222),
    "llamacpp-swa1024": ("llama.cpp", "sliding", BUILD_9222 + "window_tokens = 1024"),
    "vllm": ("vllm", None, "block_tokens = 128"),
    "vllm-evict": ("vllm", None, "capacity_tokens = 8128"),
    "vllm-hybrid": ("vllm", "hybrid", ""),
    "vllm-no-details": ("vllm", "hybrid", ""),
    "vllm-swa": ("vllm", "sliding", ""),
    "sglang": ("sglang", None, ""),
    "sglang-evict": ("sglang", None, "capacity_tokens = 8128"),
    "ollama": ("ollama", None, ""),
}


def scenarios(*providers):
    return [
        (name, scenario)
        for name, each in SETS.items()
        if ENGINES[name][0] in providers
        for scenario in each["scenarios"]
    ]


@pytest.fixture(scope="module")
def tokenizer_file():
    from huggingface_hub import hf_hub_download

    return hf_hub_download(TOKENIZER, "tokenizer.json")


@pytest.fixture
def counts(tool, tokenizer_file, name, scenario):
    """Each request's prompt and cached tokens, as predicted and as the engine gave them."""
    provider, config, settings = ENGINES[name]
    model = tool.folder / "model"
    model.mkdir()
    shutil.copy(tokenizer_file, model)
    shutil.copy(SHARED / "llamacpp" / "template.jinja", model / "chat_template.jinja")
    if config:
        shutil.copy(FOLDER / f"{config}.config.json", model / "config.json")
    tool.write(f'[providers."{provider}"]\n{settings}', "prefix-audit.toml")
    hidden = [{"request": each["request"]} for each in read_lines(FOLDER / name / f"{scenario}.jsonl.xz")]
    records = tool.records(hidden, "--provider", provider, "--tokenizer", model)
    predicted = [[each["tokens"]["total_input"], each["cache"]["expected_read_tokens"]] for each in records]
    return predicted, SETS[name]["scenarios"][scenario]


def hit_rate(counts):
    return sum(read for _, read in counts) / sum(total for total, _ in counts)


@pytest.mark.parametrize(("name", "scenario"), scenarios("vllm", "llama.cpp", "sglang"))
def test_prompt_and_cached_tokens_are_exact(counts):
    predicted, real = counts
    assert [
        [total, None if reported is None else read]
        for (total, read), (_, reported) in zip(predicted, real, strict=True)
    ] == real


@pytest.mark.parametrize(("name", "scenario"), scenarios("ollama"))
def test_ollamas_hit_rate_is_within_two_points(counts):
    predicted, real = counts
    assert hit_rate(predicted) == pytest.approx(hit_rate(real), abs=0.02)


@pytest.mark.parametrize(("name", "block"), [("vllm", 128), ("vllm-hybrid", 576), ("vllm-swa", 64)])
def test_no_wrong_rule_is_learned_from_vllms_counts(tool, name, block):
    for path in (FOLDER / name).iterdir():
        learned = [each["rules"] for each in tool.summary(path, "--provider", "vllm")["learned"]]
        assert learned in ([], [{"block_tokens": block}])
