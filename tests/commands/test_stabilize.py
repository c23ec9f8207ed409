"""The prefix compiler, and the dialects that it renders."""

import asyncio
import copy
import json

import pytest
from botocore.exceptions import ParamValidationError
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from fixtures.traffic import Conversation, server_tools, text
from fixtures.traffic import tool as make_tool
from prefix_audit.cache.profiles import Providers
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.errors import AuditError
from prefix_audit.stabilizer import stabilize
from prefix_audit.stabilizer.gateway import Deployment, choose_target, restored_stream
from tests.sdk_shapes import validate
from tests.support import staged

TARGETS = [(profile.name, dialect) for profile in Providers().all for dialect in profile.dialects]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aW1hZ2U="}}
STEPS = {
    "call": lambda thread, word: thread.call(count=2).messages[-1]["content"][0].update(content=word),
    "ask": lambda thread, word: thread.ask(word),
    "image": lambda thread, word: (
        thread.call().messages[-1]["content"][0].update(content=[text(word), IMAGE])
    ),
    "notice": lambda thread, word: thread.call().messages.append({"role": "system", "content": [text(word)]}),
}
SYSTEM_LINES = ["Started 2027-01-04T09:00:00Z", "Use /tmp/run-81f3.", "Trailing  ", "", "  indented\r"]


@st.composite
def conversations(draw):
    """Each request of a conversation that only grows, and words that it holds."""
    thread = Conversation(
        model=draw(st.sampled_from(["claude-opus-5-5", "claude-sonnet-4-5", "gpt-5.6", "qwen3"]))
    )
    lines = draw(st.lists(st.sampled_from(SYSTEM_LINES), max_size=3))
    thread.system[2]["text"] += "".join(f"\n{line}" for line in lines)
    bodies, words = [thread.body()], [line.strip() for line in lines]
    for number, step in enumerate(draw(st.lists(st.sampled_from(list(STEPS)), max_size=4))):
        words += [f"word-{number}", *(["aW1hZ2U="] if step == "image" else [])]
        STEPS[step](thread, f"word-{number}")
        bodies.append(thread.body())
    return bodies, words


@given(conversations(), st.sampled_from(TARGETS), st.sampled_from(["strip", "normalize"]))
def test_stabilizing_twice_changes_nothing(conversation, target, policy):
    (*_, body), (provider, dialect) = conversation[0], target
    original = copy.deepcopy(body)
    once = stabilize(body, provider, dialect=dialect, attribution=policy)
    twice = stabilize(once.body, provider, dialect=dialect, attribution=policy)
    assert json.dumps(twice.body) == json.dumps(once.body)
    assert body == original


def test_a_deferred_tool_is_an_ordinary_one_where_the_dialect_cannot_defer():
    thread = Conversation()
    plain = stabilize(thread.body(), "bedrock", dialect="converse")
    thread.tools[-1]["defer_loading"] = True
    deferred = stabilize(thread.body(), "bedrock", dialect="converse")
    assert deferred.body == plain.body
    assert any("cannot defer" in warning for warning in deferred.warnings)


@given(conversations(), st.sampled_from(TARGETS))
def test_no_text_call_result_or_image_is_lost(conversation, target):
    (*_, body), words = conversation
    rendered = json.dumps(stabilize(body, target[0], dialect=target[1]).body)
    blocks = [block for message in body["messages"] for block in message["content"]]
    texts = [block["text"] for block in (*body["system"][1:], *blocks) if "text" in block]
    for line in (*words, *(line.strip() for each in texts for line in each.split("\n"))):
        assert json.dumps(line)[1:-1] in rendered
    assert all(rendered.count(block["id"]) == 2 for block in blocks if block["type"] == "tool_use")


@given(conversations(), st.sampled_from(TARGETS))
def test_a_conversation_that_only_grows_still_only_grows(tool, conversation, target):
    stable = [stabilize(body, target[0], dialect=target[1]).body for body in conversation[0]]
    for record in tool.records(stable, "--provider", target[0], "--tokenizer", "estimate")[1:]:
        assert (record["previous"]["line"], record["cache"]["first_change"]) == (
            record["source"]["line"] - 1,
            None,
        )
        assert not [each for each in record["findings"] if each["severity"] == "error"]


@given(st.randoms(use_true_random=False))
def test_shuffling_moves_neither_the_hashes_nor_the_output(tool, random):
    def shuffled(value):
        if not isinstance(value, dict):
            return value
        return {key: shuffled(value[key]) for key in random.sample(list(value), len(value))}

    thread = Conversation()
    thread.tools += [*server_tools("forecast"), make_tool("Read", 2), make_tool("Read", 3)]
    first = thread.body()
    thread.tools = [shuffled(each) for each in random.sample(thread.tools, len(thread.tools))]
    before, after = tool.records([first, thread.body()], "--tokenizer", "estimate")
    assert before["key"] == after["key"]
    assert json.dumps(stabilize(first, "vllm").body) == json.dumps(stabilize(thread.body(), "vllm").body)


def test_attribution_policies(tool):
    def run(*arguments):
        [body] = tool.stabilized([Conversation().request()], "--audit", "audit.jsonl", "--to", *arguments)
        return body["system"][0]["text"], json.loads((tool.folder / "audit.jsonl").read_text())["attribution"]

    first, [stripped] = run("anthropic-compatible")
    assert first.startswith("You are Claude Code")
    assert set(stripped) == {"hmac", "cc_version"}
    assert run("anthropic-compatible", "--attribution", "normalize")[0] == "claude_code_attribution_present"
    assert (
        run("anthropic-compatible", "--attribution", "preserve_as_metadata")[1][0]["cc_entrypoint"] == "cli"
    )
    assert run("anthropic") == (Conversation().system[0]["text"], [])


def test_dynamic_lines_move_behind_the_project_context():
    thread = Conversation()
    thread.system[2]["text"] += "\nStarted 2027-01-04T09:00:00Z\nBe kind."
    body = stabilize(thread.body(), "anthropic").body
    assert "Started" not in json.dumps(body["system"])
    assert (
        body["messages"][0]["content"][1]["text"]
        == "<system-reminder>\nStarted 2027-01-04T09:00:00Z\n</system-reminder>"
    )


def test_cache_hints_take_the_targets_own_form():
    def rendered(model, provider, dialect):
        return json.dumps(stabilize(Conversation(model=model).call().body(), provider, dialect=dialect).body)

    assert rendered("claude-opus-5-5", "bedrock", "converse").count("cachePoint") == 3
    assert "prompt_cache_breakpoint" in rendered("gpt-5.6", "openai", "chat")
    assert "prompt_cache_key" in rendered("gpt-5.2", "openai", "responses")
    assert "cache" not in rendered("qwen3", "vllm", "chat")


def test_rewriting_the_prefix_under_signed_thinking_warns():
    thread = Conversation().call()
    thread.messages[2]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"})
    first = stabilize(thread.body(), "anthropic")
    assert "bound to the prefix" in first.warnings[0]
    assert stabilize(first.body, "anthropic").warnings == []


def test_a_name_too_long_for_the_target_is_shortened_everywhere(tool):
    name, thread = "mcp__stockroom__" + "x" * 70, Conversation(model="gpt-5.2")
    thread.call(name).tools.append(make_tool(name))
    assert ("invalid_tool_name", "tools[8]") in tool.findings([thread.request()], "--provider", "openai")
    result = stabilize(thread.body(), "openai")
    [short] = result.original_tool_names
    assert (len(short), result.original_tool_names[short], json.dumps(result.body).count(short)) == (
        64,
        name,
        2,
    )


@pytest.mark.parametrize("target", [("openai", "chat"), ("openai", "responses"), ("bedrock", "converse")])
def test_every_dialect_splits_into_the_same_buckets_and_causes(tool, target):
    capture = staged(Conversation(), lambda thread: thread.tools.pop())
    bodies = [stabilize(each["request"]["body"], target[0], dialect=target[1]).body for each in capture]
    translated, original = tool.records(bodies, "--provider", target[0])[-1], tool.records(capture)[-1]
    assert translated["cache"]["miss_reason"] == "tool_removed"
    for bucket in ("system_total", "tools", "mcp", "claude_md"):
        assert translated["tokens"][bucket] == pytest.approx(original["tokens"][bucket], rel=0.05)


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 10, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20},
        {"inputTokens": 10, "cacheReadInputTokens": 70, "cacheWriteInputTokens": 20},
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 20}},
        {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 20}},
        {"prompt_tokens": 100, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20},
    ],
)
def test_totals_include_the_cache_exactly_once(usage):
    parsed = parse_usage(usage)
    assert (parsed.total, parsed.read, parsed.write) == (100, 70, 20)


def test_absent_cache_counts_are_unknown():
    parsed = parse_usage({"prompt_tokens": 100, "prompt_tokens_details": None})
    assert (parsed.read, parsed.write) == (None, None)


def test_the_cache_key_outlasts_a_change_of_tools():
    thread = Conversation(model="gpt-5.2")
    first = stabilize(thread.body(), "openai").body
    thread.tools += server_tools("forecast")
    assert stabilize(thread.body(), "openai").body["prompt_cache_key"] == first["prompt_cache_key"]


def test_chat_becomes_a_request_that_claude_accepts():
    call = {
        "id": "functions.f:0",
        "type": "function",
        "function": {"name": "f", "arguments": '{"b":1,"a":2}'},
    }
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "user", "content": "Quickly."},
        {"role": "tool", "tool_call_id": "functions.f:0", "content": "Done."},
    ]
    body = stabilize({"model": "claude-opus-5-5", "temperature": 1.7, "messages": messages}, "anthropic").body
    assert (
        json.dumps(body["messages"][1]["content"])
        == '[{"type": "tool_use", "id": "functions_f_0", "name": "f", "input": {"a": 2, "b": 1}}]'
    )
    assert [block["type"] for block in body["messages"][2]["content"]] == ["tool_result", "text"]
    assert body["temperature"] == 1


def test_only_a_misplaced_system_message_is_rewritten():
    thread = Conversation().ask()
    thread.messages.insert(3, {"role": "system", "content": [text("After a reply.")]})
    roles = [message["role"] for message in stabilize(thread.body(), "anthropic").body["messages"]]
    assert roles == ["user", "system", "assistant", "user", "user"]


@pytest.mark.parametrize("dialect", ["anthropic", "chat", "responses", "converse"])
def test_rendered_bodies_fit_the_sdk_types_and_broken_ones_do_not(dialect):
    thread = Conversation()
    for step in STEPS.values():
        step(thread, "word")
    provider = {"anthropic": "anthropic", "converse": "bedrock"}.get(dialect, "openai")
    body = stabilize(thread.body(), provider, dialect=dialect).body
    validate(body, dialect)
    body.get("messages", body.get("input"))[1]["content"] = [{"type": "nonsense"}]
    with pytest.raises((ValidationError, ParamValidationError)):
        validate(body, dialect)


def test_a_line_that_the_user_names_is_moved():
    def stabilized(credits):
        thread = Conversation()
        thread.system[2]["text"] += f"\nCredits left: {credits}\nBe kind."
        return stabilize(thread.body(), "anthropic", dynamic_lines=[r"^Credits left: \d+$"])

    first, second = stabilized(40), stabilized(39)
    assert first.body["system"] == second.body["system"]
    assert first.body["system"][-1]["text"].endswith(".\nBe kind.")
    assert (second.moved_lines, "Credits left: 39" in second.body["messages"][0]["content"][1]["text"]) == (
        1,
        True,
    )


@pytest.mark.parametrize("pattern", ["(unclosed", "", ".*"])
def test_a_pattern_that_is_broken_or_takes_every_line_is_refused(pattern):
    with pytest.raises(AuditError, match="pattern 1"):
        stabilize(Conversation().body(), "anthropic", dynamic_lines=[pattern])


def test_a_named_line_moves_out_of_system_text_and_tools():
    def stabilized(number, *patterns):
        thread = Conversation()
        thread.system[2]["text"] += f"\nCredits left: {number}\nWater early."
        thread.tools[1]["description"] += f"\nCredits left: {number + 1}"
        return stabilize(thread.body(), "anthropic", dynamic_lines=patterns).body

    assert stabilized(7)["system"] != stabilized(9)["system"]
    one, other = stabilized(7, "^Credits left"), stabilized(9, "^Credits left")
    assert (one["system"], one["tools"]) == (other["system"], other["tools"])
    assert "Credits left: 7\nBash: Credits left: 8" in one["messages"][0]["content"][1]["text"]
    assert stabilize(one, "anthropic", dynamic_lines=["^Credits left"]).body == one


@pytest.mark.parametrize(
    ("to", "model", "field", "other"),
    [
        ("openrouter", "anthropic/claude-sonnet-4.5", "cache_control", "prompt_cache_breakpoint"),
        ("openai", "gpt-5.6", "prompt_cache_breakpoint", "cache_control"),
    ],
)
def test_chat_completions_get_the_marker_that_their_model_reads(to, model, field, other):
    written = json.dumps(stabilize(Conversation(model=model).body(), to, dialect="chat").body)
    assert written.count(field) == 3 and other not in written


@given(conversations(), st.sampled_from(Providers().names))
def test_a_gateway_gets_the_clients_dialect_markers_and_fields(conversation, provider):
    body = conversation[0][-1]
    result = stabilize(body, provider, for_gateway=True).body
    assert result.keys() == body.keys() and "input_schema" in result["tools"][0]
    assert json.dumps(result).count("cache_control") == 3


@pytest.mark.parametrize(
    ("deployments", "target"),
    [
        ([("anthropic", "claude-opus-5-5")] * 2, "anthropic"),
        (
            [("anthropic", "claude-opus-5-5"), ("bedrock", "us.anthropic.claude-opus-5-5")],
            "anthropic-compatible",
        ),
        ([("anthropic", "claude-opus-5-5", "http://relay.example")], "anthropic-compatible"),
        ([("bedrock", "amazon.nova-pro-v1:0")], "openai-compatible"),
        ([("openai", "qwen3", "http://gpu.example/v1")], "openai-compatible"),
        ([("openai", "deepseek-chat", "https://api.deepseek.com/v1")], "deepseek"),
        ([("hosted_vllm", "qwen3", "http://gpu.example/v1")], "vllm"),
    ],
)
def test_a_gateways_target_suits_every_deployment(deployments, target):
    assert choose_target([Deployment(*each) for each in deployments], Providers()) == target


@given(st.integers(1, 150))
def test_a_streamed_name_is_restored_wherever_the_chunks_are_cut(size):
    def events(name):
        quoting = {"text": '{"name": "short_1"}'}
        return f"data: {json.dumps({'name': name})}\n\ndata: {json.dumps(quoting)}".encode()

    async def chunks():
        for start in range(0, len(events("short_1")), size):
            yield events("short_1")[start : start + size]

    async def restored():
        return b"".join([each async for each in restored_stream(chunks(), {"short_1": 'long."name"'})])

    assert asyncio.run(restored()) == events('long."name"')
