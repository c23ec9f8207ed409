import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import Tool

# Seeded, so that a failure can be repeated. FUZZ_EXAMPLES makes it a long random run instead.
_EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
settings.register_profile(
    "suite",
    max_examples=_EXAMPLES or 60,
    derandomize=not _EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("suite")
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "FORCE_COLOR", "NO_COLOR", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": str(home), "PREFIX_AUDIT_KEY": "test", "PREFIX_AUDIT_JOBS": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return home


@pytest.fixture
def tool(tmp_path):
    return Tool(tmp_path)


@pytest.fixture
def letter_tokenizer(tmp_path):
    """A tokenizer with one token for each ASCII character, so that counts can be worked out by hand."""
    vocabulary = {chr(code): code for code in range(128)}
    definition = {
        "version": "1.0",
        "added_tokens": [],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    path = tmp_path / "letters.json"
    path.write_text(json.dumps(definition))
    return path
