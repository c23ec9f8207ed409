"""Misses and refusals that people have reported, each as the smallest capture that shows it."""

import pytest

from fixtures.traffic import GATEWAY, MARKER, Conversation, attribution, prose, reminder, server_tools, text
from tests.support import staged


def chat(messages, time, usage=None, **fields):
    body = {"model": "gpt-5.2", "messages": messages} | fields
    request = {"url": "https://api.openai.com/v1/chat/completions", "timestamp": time, "body": body}
    return {"request": request, "response": {"status_code": 200, "body": {"usage": usage}}}


def test_1_bedrock_refuses_the_attribution_block(tool):
    capture = [Conversation().request(status=400, error="x-anthropic-billing-header is a reserved keyword")]
    [record] = tool.records(capture, "--provider", "bedrock")
    assert record["findings"] == [
        {"code": "reserved_keyword", "severity": "error", "path": "system[0]", "explains_refusal": True}
    ]
    assert record["adapter"]["reserved_keyword_blocks"] == 1
    assert tool.findings([Conversation().request()], "--provider", "anthropic") == []


@pytest.mark.parametrize(
    ("model", "found"), [("claude-sonnet-4-6", [("illegal_role", "messages[1]")]), ("claude-opus-4-8", [])]
)
def test_2_a_later_system_message_depends_on_the_model(tool, model, found):
    assert tool.findings([Conversation(model=model).request()]) == found


def test_3_an_old_vllm_refuses_the_system_role(tool):
    error = "messages.1.role: Input should be 'user' or 'assistant'; ctx, msg"
    capture = [Conversation(model="qwen3-coder").request(status=400, error=error)]
    assert tool.findings(capture, "--provider", "vllm") == [("illegal_role", "messages[1]")]


def test_4_five_markers_are_listed(tool):
    conversation = Conversation().ask().ask()
    for message in conversation.messages[::3]:
        message["content"][-1]["cache_control"] = MARKER
    paths = [
        "system[1]",
        "system[2]",
        "messages[0].content[1]",
        "messages[3].content[0]",
        "messages[5].content[0]",
    ]
    assert tool.findings([conversation.request()]) == [("too_many_breakpoints", path) for path in paths]


def test_5_a_marker_on_a_deferred_tool(tool):
    conversation = Conversation()
    conversation.tools[6] |= {"defer_loading": True, "cache_control": MARKER}
    assert tool.findings([conversation.request()]) == [("breakpoint_not_allowed", "tools[6]")]


def test_6_bedrock_refuses_a_top_level_marker(tool):
    conversation = Conversation()
    conversation.system, conversation.marker, conversation.settings["cache_control"] = (
        conversation.system[1:],
        None,
        MARKER,
    )
    assert tool.findings([conversation.request()], "--provider", "bedrock") == [
        ("breakpoint_not_allowed", "cache_control")
    ]
    assert tool.findings([conversation.request()], "--provider", "anthropic") == []
    [body] = tool.stabilized([conversation.request()], "--to", "bedrock")
    assert "cache_control" not in body
    assert body["messages"][-1]["content"][-1]["cache_control"] == MARKER


@pytest.mark.parametrize(
    ("provider", "reason"),
    [("local", "dynamic_attribution_block"), ("anthropic", "cold_start"), ("vllm", "cold_start")],
)
def test_7_the_prompt_hash_splits_sessions(tool, provider, reason):
    capture = [Conversation("One thing.", "a").request(), Conversation("Another.", "b").request(after=20)]
    cache = tool.last(capture, "--provider", provider)
    assert cache["miss_reason"] == reason
    assert (cache["expected_read_tokens"] > 4000) == (provider != "local")


def changing_cch(model="tiny"):
    conversation = Conversation(model=model)
    conversation.system[0] = attribution(cch="36ee5")
    return staged(
        conversation, lambda conversation: conversation.system.__setitem__(0, attribution(cch="0aaa9"))
    )


def test_8_a_changing_cch_loses_everything(tool):
    cache = tool.last(changing_cch(), "--provider", "local")
    assert (cache["miss_reason"], cache["expected_read_tokens"]) == ("dynamic_attribution_block", 0)
    assert cache["first_change"]["path"] == "system[0]"


def test_9_tools_rendered_first_are_still_read(tool):
    capture = changing_cch("glm-4.7")
    record = tool.records(capture, "--provider", "local", "--reveal", "names")[-1]
    assert record["cache"]["miss_reason"] == "dynamic_attribution_block"
    assert record["cache"]["expected_read_tokens"] == pytest.approx(
        record["tokens"]["tools"] + record["tokens"]["mcp"], rel=0.03
    )
    assert tool.reasons(capture, "--provider", "llama.cpp")[-1] is None


def test_10_a_server_drops_and_returns(tool):
    conversation = Conversation()
    tools = conversation.tools
    capture = staged(
        conversation, lambda conversation: setattr(conversation.call(sentences=99), "tools", tools[:5])
    )
    conversation.call().tools = tools
    first, second, dropped, back = tool.records([*capture, conversation.request()], "--reveal", "names")
    assert [each["cache"]["miss_reason"] for each in (dropped, back)] == ["tool_removed", "tool_added"]
    assert dropped["cache"]["first_change"]["segment"] == "mcp.stockroom"
    # It still reads the entry from before the server dropped.
    assert (
        first["tokens"]["total_input"]
        < back["cache"]["expected_read_tokens"]
        <= second["tokens"]["total_input"]
    )


def test_11_injected_tools_in_another_order(tool):
    cache = tool.last(staged(Conversation(), lambda conversation: conversation.tools.reverse()))
    assert (cache["miss_reason"], cache["further_causes"], cache["changed_segments"]) == (
        "tool_order_changed",
        [],
        [],
    )


def test_12_only_key_order_changed(tool):
    def change(conversation):
        schema = conversation.tools[0]["input_schema"]
        schema["properties"] = dict(reversed(schema["properties"].items()))

    assert tool.reasons(staged(Conversation(), change))[-1] == "key_order_changed"


@pytest.mark.parametrize(("provider", "is_hinted"), [("vertex", True), ("anthropic", False)])
def test_13_top_level_key_order_is_only_a_hint(tool, provider, is_hinted):
    conversation = Conversation().call()
    capture = [conversation.request(usage=(3, 7000, 0)), conversation.call().request(usage=(3, 7400, 0))]
    assert tool.reasons(capture, "--provider", provider)[-1] == "provider_side"
    assert (
        ("messages_before_prefix", "messages") in tool.findings(capture, "--provider", provider)
    ) == is_hinted
    assert tool.reasons(capture, "--provider", provider, "--ignore-usage")[-1] is None


def test_14_git_status_in_the_system_prompt(tool):
    conversation = Conversation()
    conversation.system[2]["text"] += "\n\ngitStatus: now\nStatus:\n(clean)"
    record = tool.records(
        staged(
            conversation,
            lambda conversation: conversation.system[2].update(
                text=conversation.system[2]["text"] + "\n?? new.py"
            ),
        )
    )[-1]
    assert record["cache"]["miss_reason"] == "environment_changed"
    assert record["cache"]["first_change"] == {"path": "system[2]", "segment": "project_context.git_status"}
    tokens = record["tokens"]
    assert record["cache"]["expected_read_tokens"] == pytest.approx(
        tokens["tools"] + tokens["mcp"] + tokens["overhead"], rel=0.03
    )


def test_15_a_system_message_hoisted_downstream(tool):
    conversation = Conversation(model="qwen3-coder")
    first = conversation.call().request(usage=(6000, 0, 0))
    conversation.call().messages.append({"role": "system", "content": [text("Plan mode is on.")]})
    cache = tool.last([first, conversation.request(usage=(5400, 0, 1000))], "--provider", "local")
    assert (cache["miss_reason"], cache["expected_hit"]) == ("system_message_hoisted", True)


def test_16_a_reminder_moves_on_resume(tool):
    conversation, skills = Conversation(), reminder("The following skills are available:\n- sowing")
    conversation.messages[0]["content"].insert(1, skills)

    def resume(conversation):
        opening = conversation.messages[0]["content"]
        opening.remove(skills)
        opening[0]["text"] += "\n"
        conversation.ask().messages[-1]["content"].insert(0, skills)

    cache = tool.last(staged(conversation, resume))
    assert (cache["miss_reason"], cache["further_causes"]) == (
        "whitespace_changed",
        ["injected_context_changed"],
    )
    assert cache["first_change"]["path"] == "messages[0].content[0]"


def test_17_hook_context_is_rewritten(tool):
    conversation = Conversation().call()
    conversation.messages[3]["content"].append(
        reminder("PostToolUse:Read hook additional context: lint passed")
    )
    cache = tool.last(staged(conversation, lambda conversation: conversation.messages[3]["content"].pop()))
    assert (cache["miss_reason"], cache["first_change"]["path"]) == (
        "injected_context_changed",
        "messages[3].content[1]",
    )
    assert cache["lost_tokens"] > 0


def test_18_a_mode_reminder_follows_the_newest_message(tool):
    conversation, mode = Conversation(model="tiny").ask(), "\n<system-reminder>Plan only.</system-reminder>"
    conversation.messages[3]["content"][0]["text"] += mode
    first = conversation.request()
    conversation.messages[3]["content"][0]["text"] = "And the thyme?"
    before, after = tool.records(
        [first, conversation.ask("Go on." + mode).request()], "--provider", "llama.cpp"
    )
    assert (after["previous"]["line"], after["cache"]["miss_reason"]) == (1, "history_changed")
    assert after["cache"]["first_change"]["path"] == "messages[3].content[0]"
    assert 0 < before["tokens"]["total_input"] - after["cache"]["expected_read_tokens"] < 60


def test_19_siblings_share_an_unmarked_opening(tool):
    siblings = [Conversation(prompt, prompt) for prompt in ("Check bench one.", "Check bench two.")]
    for conversation in siblings:
        conversation.messages = conversation.messages[:1]
        conversation.messages[0]["content"].insert(1, reminder(prose("context", 200)))
    capture = [siblings[0].request(), siblings[1].request(after=20)]
    assert tool.reasons(capture) == ["cold_start", "cold_start"]
    assert tool.findings(capture) == [("shared_prefix_unmarked", "messages[0].content[1]")]


def test_20_effort_changes_and_comes_back(tool):
    conversation, capture = Conversation(model="claude-opus-4-8"), []
    for effort in ("low", "max", "low"):
        conversation.settings["output_config"] = {"effort": effort}
        capture.append(conversation.call().request())
    first, changed, back = tool.records(capture)
    assert changed["cache"]["miss_reason"] == "parameter_changed"
    assert changed["cache"]["first_change"]["path"] == "output_config.effort"
    assert back["cache"]["expected_read_tokens"] > 0.99 * first["tokens"]["total_input"]


@pytest.mark.parametrize(("calls", "texts", "reason"), [(10, 2, None), (6, 17, "lookback_exceeded")])
def test_21_runs_of_calls_count_once_in_the_lookback(tool, calls, texts, reason):
    conversation = Conversation()
    first = conversation.request()
    conversation.call(count=calls, sentences=1).messages[-1]["content"] += [
        text(f"Note {number}.") for number in range(texts)
    ]
    assert tool.reasons([first, conversation.request()])[-1] == reason


def test_22_a_write_at_a_system_message_is_not_read(tool):
    conversation = Conversation()
    capture = [conversation.request(usage=(3, 7000, 0)), conversation.ask().request(usage=(3, 1500, 5600))]
    assert tool.reasons(capture)[-1] == "provider_side"
    assert tool.findings(capture) == [("marker_on_system_message", "messages[1].content[0]")]


def test_23_no_markers_at_all(tool):
    conversation = Conversation()
    conversation.marker, conversation.system = None, [text(block["text"]) for block in conversation.system]
    assert tool.reasons([conversation.request(), conversation.call().request()]) == [
        "cold_start",
        "no_breakpoint",
    ]


def test_24_sessions_share_one_cache_key(tool):
    system = {"role": "system", "content": prose("system", 100)}
    capture = [
        chat(
            [system, {"role": "user", "content": name}],
            time,
            prompt_cache_key="device",
            user=f"user_1_session_{name}",
        )
        for time, name in enumerate("ab")
    ]
    assert tool.reasons(capture) == ["cold_start", "cold_start"]
    assert tool.findings(capture) == [("shared_cache_key", "prompt_cache_key")]


def test_control_an_unchanged_attribution_block_is_not_blamed(tool):
    conversation = Conversation()
    records = tool.records([conversation.request(), conversation.call().request()], "--provider", "local")
    assert [(each["cache"]["miss_reason"], each["stability_score"]) for each in records] == [
        ("cold_start", 100),
        (None, 100),
    ]


def test_control_zero_writes_from_a_translating_gateway_are_no_miss(tool):
    conversation = Conversation(model="gpt-5.2")
    conversation.url, conversation.tools = GATEWAY, conversation.tools + server_tools("forecast")
    capture = [
        conversation.request(usage=(7000, 0, 0)),
        conversation.call().request(usage=(488, 0, 6912)),
        conversation.call().request(usage=(504, 0, 7296)),
    ]
    assert tool.reasons(capture) == ["cold_start", None, None]
