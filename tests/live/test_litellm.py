"""A real LiteLLM proxy on loopback, in this environment, in front of a stub."""

import asyncio
import copy
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from fixtures.traffic import MARKER, Conversation, attribution, prose
from fixtures.traffic import tool as make_tool
from tests.live.stub_provider import stub_provider

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not find_spec("litellm"), reason="needs litellm[proxy] (make live-litellm)"),
]
MODEL, KEY = "claude-sonnet-4-5", "sk-made-up-for-a-test"
LONG_NAME = "mcp__stockroom__" + "count_" * 20
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_TELEMETRY_DISABLED": "True",
}
_open = build_opener(ProxyHandler({})).open


@contextmanager
def proxy(folder, stub, settings):
    upstream = {"api_base": f"http://127.0.0.1:{stub.server_port}", "api_key": KEY}
    models = {MODEL: f"anthropic/{MODEL}", "open": "hosted_vllm/qwen3", "gpt": "openai/gpt-5.2"}
    config = {
        "model_list": [
            {"model_name": name, "litellm_params": upstream | {"model": model}}
            for name, model in models.items()
        ],
        "litellm_settings": settings,
        "general_settings": {"master_key": KEY},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        Path(sys.executable).with_name("litellm"),
        "--config",
        "config.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    environment = OFFLINE | {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "PYTHONUNBUFFERED": "1",
        "LITELLM_PRINT_STANDARD_LOGGING_PAYLOAD": "1",
    }
    with (
        (folder / "output").open("wb") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}", output=folder / "output", process=process)
        finally:
            process.terminate()


def wait_for(server):
    for _ in range(900):
        assert server.process.poll() is None, server.output.read_text()
        with suppress(OSError):
            return _open(f"{server.url}/health/liveliness", timeout=5).close()
        time.sleep(0.2)
    pytest.fail("the proxy did not start")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with ExitStack() as stack:
        stub = stack.enter_context(stub_provider())
        plain, stable = (
            stack.enter_context(proxy(tmp_path_factory.mktemp("proxy"), stub, settings))
            for settings in ({}, {"callbacks": "prefix_audit.litellm.stabilizer"})
        )
        wait_for(plain)
        wait_for(stable)
        yield SimpleNamespace(stub=stub, plain=plain, stable=stable)


def post(server, path, body):
    headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
    with _open(Request(server.url + path, json.dumps(body).encode(), headers), timeout=60) as response:
        return response.read().decode()


def logged(server, ids):
    """The proxy prints each payload, among its other output, a moment after it answers."""
    for _ in range(100):
        payloads = []
        for text in ("\n" + server.output.read_text()).split("\n{")[1:]:
            with suppress(ValueError):
                payloads.append(json.JSONDecoder().raw_decode("{" + text)[0])
        if len(payloads := [each for each in payloads if each.get("id") in ids]) == len(ids):
            return payloads
        time.sleep(0.2)
    pytest.fail("the proxy did not log every request")


def noisy_traffic():
    """Two sessions whose tools come in a new order, and under a new attribution, on every turn."""
    for name in "ab":
        conversation = Conversation(f"Look at bench {name}.", name, MODEL)
        conversation.messages.pop()
        for turn in range(6):
            conversation.system[0] = attribution(name * 3, cch=str(turn) * 5)
            conversation.tools.append(conversation.tools.pop(0))
            yield conversation.call().body() | {"stream": False}


def served(live, server):
    """The hit rate that the provider gave, the client's capture, and the proxy's log."""
    live.stub.stored.clear()
    capture = [
        {
            "request": {"url": "/v1/messages", "body": body},
            "response": {"body": json.loads(post(server, "/v1/messages", body))},
        }
        for body in noisy_traffic()
    ]
    replies = [each["response"]["body"] for each in capture]
    total = sum(
        count for each in replies for field, count in each["usage"].items() if field.endswith("input_tokens")
    )
    read = sum(each["usage"]["cache_read_input_tokens"] for each in replies)
    return read / total, capture, logged(server, {each["id"] for each in replies})


def test_the_predicted_saving_arrives_and_shows_in_the_proxys_log(tool, live):
    before, capture, log_before = served(live, live.plain)
    after, _, log_after = served(live, live.stable)
    simulated = tool.json("simulate", tool.write(capture), "--provider", "anthropic-compatible")
    predicted = next(each for each in simulated["scenarios"] if each["name"] == "stabilize")["after"][
        "hit_rate"
    ]
    print(f"hit rate: {before:.1%} before, {predicted:.1%} predicted, {after:.1%} with the callback")
    assert after > before + 0.5
    assert after == pytest.approx(predicted, abs=0.01)
    for log, hit_rate in ((log_before, before), (log_after, after)):
        assert tool.summary(log)["totals"]["hit_rate"] == pytest.approx(hit_rate, abs=0.001)
    assert "tool_order_changed" in tool.reasons(log_before)
    assert "tool_order_changed" not in tool.reasons(log_after)


def with_long_name(path):
    tool, question = make_tool(LONG_NAME), [{"role": "user", "content": "Count the trays."}]
    function = {"name": LONG_NAME, "parameters": tool["input_schema"]}
    return {
        "/v1/messages": {"max_tokens": 9, "tools": [tool], "messages": question},
        "/v1/chat/completions": {"tools": [{"type": "function", "function": function}], "messages": question},
        "/v1/responses": {"store": False, "tools": [{"type": "function"} | function], "input": question},
    }[path]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("/v1/messages", MODEL),
        ("/v1/messages", "gpt"),
        ("/v1/chat/completions", MODEL),
        ("/v1/chat/completions", "gpt"),
        ("/v1/responses", "gpt"),
    ],
)
def test_a_shortened_tool_name_is_mapped_back(live, path, model, stream):
    reply = post(live.stable, path, with_long_name(path) | {"model": model, "stream": stream})
    [sent] = live.stub.received[-1]["tools"]
    short = sent.get("function", sent)["name"]
    assert len(short) < len(LONG_NAME) and "prefix_audit" not in json.dumps(live.stub.received[-1])
    assert LONG_NAME in reply and short not in reply


def test_markers_sent_over_chat_completions_reach_claude(live):
    marked = {"cache_control": MARKER | {"ttl": "1h"}}
    body = with_long_name("/v1/chat/completions") | {"model": MODEL}
    body["tools"][0] |= marked
    call = {"id": "call_1", "type": "function", "function": {"name": LONG_NAME, "arguments": "{}"}}
    body["messages"] = [
        {"role": "system", "content": prose("system", 3)} | marked,
        *body["messages"],
        {"role": "assistant", "tool_calls": [call | marked]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Seven."} | marked,
    ]
    post(live.stable, "/v1/chat/completions", body)
    assert json.dumps(live.stub.received[-1]).count('"1h"') == 4


@pytest.fixture
def hook(monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    from prefix_audit.litellm import stabilizer

    return lambda data: stabilizer.async_pre_call_hook(None, None, data, "anthropic_messages")


def test_a_request_that_cannot_be_stabilized_passes_unchanged(hook, caplog):
    body = Conversation().body()
    body["messages"][0]["content"].append(["seedling"])
    assert asyncio.run(hook(copy.deepcopy(body))) == body
    assert "unchanged" in caplog.text and "seedling" not in caplog.text
