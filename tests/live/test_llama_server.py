"""A real llama-server on loopback accepts stabilized requests and delivers the predicted reads."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from fixtures.traffic import Conversation, attribution, prose, text
from fixtures.traffic import tool as make_tool

pytestmark = pytest.mark.live
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATHS = {"anthropic": "/v1/messages", "chat": "/v1/chat/completions"}
_open = build_opener(ProxyHandler({})).open


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from huggingface_hub import hf_hub_download

    from tests.live.tiny_model import TEMPLATE, write_model

    assert shutil.which("llama-server"), "install llama.cpp, for example from conda-forge"
    folder = tmp_path_factory.mktemp("model")
    (folder / "template.jinja").write_text(TEMPLATE)
    for attention in ("full", "hybrid", "sliding"):
        write_model(
            folder / f"{attention}.gguf", Path(hf_hub_download(TOKENIZER, "tokenizer.json")), attention
        )
    return folder


@contextmanager
def server(model, attention):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = (
        f"-m {attention}.gguf --chat-template-file template.jinja --jinja --no-warmup -t 1 -c 16384".split()
    )
    command = ["llama-server", *arguments, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(
        command, cwd=model, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            for _ in range(150):
                with suppress(OSError):
                    _open(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def served(model, dialect, bodies, attention="full"):
    """Each request's prompt and cached tokens, from a server with an empty cache."""
    counts = []
    with server(model, attention) as address:
        for body in bodies:
            request = Request(
                address + PATHS[dialect], json.dumps(body).encode(), {"content-type": "application/json"}
            )
            with _open(request, timeout=120) as response:
                usage = json.load(response)["usage"]
            read = (
                usage["prompt_tokens_details"]["cached_tokens"]
                if dialect == "chat"
                else usage["cache_read_input_tokens"]
            )
            counts.append((usage.get("prompt_tokens") or usage["input_tokens"] + read, read))
    return counts


def noisy_traffic():
    """Two sessions with shuffled tools and changing attribution, and a side call that takes the slot."""
    side = Conversation("Name this session.", "side", "tiny")
    side.system, side.tools, side.messages = [text(prose("side", 9))], [], side.messages[:1]
    for name in "ab":
        conversation = Conversation(f"Look at bench {name}.", name, "tiny")
        conversation.tools = [make_tool(each, 3) for each in ("Read", "Grep", "mcp__stockroom__get_item")]
        conversation.system[2] = text(prose("live", 30), marked=True)
        for turn in range(3):
            conversation.system[0] = attribution(name * 3, cch=str(turn) * 5)
            conversation.tools.append(conversation.tools.pop(0))
            yield conversation.call(sentences=4).body()
            if (name, turn) == ("a", 1):
                yield side.body()


def predicted(tool, model, dialect, bodies):
    engine = "--provider", "llama.cpp", "--tokenizer", TOKENIZER, "--chat-template", model / "template.jinja"
    records = tool.records([{"request": {"url": PATHS[dialect], "body": body}} for body in bodies], *engine)
    return [(each["tokens"]["total_input"], each["cache"]["expected_read_tokens"]) for each in records]


@pytest.mark.parametrize("dialect", PATHS)
def test_predicted_reads_arrive_before_and_after_stabilizing(tool, model, dialect):
    before = [body | {"max_tokens": 1, "stream": False} for body in noisy_traffic()]
    after = tool.stabilized(before, "--to", "llama.cpp", "--dialect", dialect)
    hit_rates = []
    for api, bodies in (("anthropic", before), (dialect, after)):
        counts = served(model, api, bodies)
        assert counts == predicted(tool, model, api, bodies)
        hit_rates.append(sum(read for _, read in counts) / sum(total for total, _ in counts))
    print(f"hit rate through {PATHS[dialect]}: {hit_rates[0]:.1%} before, {hit_rates[1]:.1%} after")
    assert hit_rates[1] > hit_rates[0] + 0.25


def edited_traffic():
    """A conversation that outgrows the limit on checkpoints, and is then edited further and further back."""
    conversation = Conversation("Look at the benches.", "a", "tiny")
    conversation.tools, conversation.messages = conversation.tools[2:4], conversation.messages[:1]
    for _ in range(36):
        yield conversation.call(sentences=5).body()
    for index in (70, 50, 30, 4):
        conversation.messages[index]["content"][0]["content"] += " Corrected."
        yield conversation.body()


@pytest.mark.parametrize("attention", ["hybrid", "sliding"])
def test_a_model_with_checkpoints_resumes_where_predicted(tool, model, attention):
    from tests.live.tiny_model import WINDOW

    # conda-forge has build 9222. For a later one, set this to user_turns.
    checkpoints = os.environ.get("LLAMA_CHECKPOINTS", "periodic")
    settings = f'attention = "{attention}"\nwindow_tokens = {WINDOW}\ncheckpoints = "{checkpoints}"'
    tool.write(f'[providers."llama.cpp"]\n{settings}', "prefix-audit.toml")
    bodies = [body | {"max_tokens": 1, "stream": False} for body in (*noisy_traffic(), *edited_traffic())]
    if attention == "sliding":
        # After the side call, build 9222 finds no room to restore a saved window, and starts again.
        bodies = [body for body in bodies if body["tools"]]
    assert served(model, "anthropic", bodies, attention) == predicted(tool, model, "anthropic", bodies)
