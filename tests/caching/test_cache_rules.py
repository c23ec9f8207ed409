"""Each backend's rules, and what recorded usage does to the verdict."""

import pytest

from fixtures.traffic import GATEWAY, Conversation, attribution, prose, surroundings, text
from fixtures.traffic import tool as make_tool
from tests.support import staged

HOUR = {"type": "ephemeral", "ttl": "1h"}
THOUGHT = {"type": "thinking", "thinking": prose("thought", 6), "signature": "c2ln"}


def hourly(conversation):
    conversation.marker = HOUR
    for block in conversation.system[1:]:
        block["cache_control"] = HOUR
    return conversation


CHANGES = {
    "tool_added": lambda conversation: conversation.tools.append(make_tool("Write")),
    "tool_removed": lambda conversation: (
        conversation.tools[4].update(name="ARead") or conversation.tools.insert(0, conversation.tools.pop(4))
    ),
    "tool_changed": lambda conversation: conversation.tools[2].update(description="Edits."),
    "system_changed": lambda conversation: conversation.system[2].update(
        text=conversation.system[2]["text"] + "\nBe brief."
    ),
    "whitespace_changed": lambda conversation: conversation.system[2].update(
        text=conversation.system[2]["text"].replace("\n", "\r\n")
    ),
    "environment_changed": lambda conversation: conversation.messages[1].update(
        content=[text(surroundings(date="2027-01-05"))]
    ),
    "injected_context_changed": lambda conversation: conversation.messages[1].update(
        content=[text(surroundings(skills="- other"))]
    ),
    "history_changed": lambda conversation: conversation.messages[3]["content"][0].update(
        content="[cleared]"
    ),
    "model_changed": lambda conversation: setattr(conversation, "model", "claude-sonnet-5-5"),
    "parameter_changed": lambda conversation: conversation.settings.update(tool_choice={"type": "any"}),
}


@pytest.mark.parametrize("code", CHANGES)
def test_each_change_is_named_and_avoidable(tool, code):
    cache = tool.last(staged(Conversation(), CHANGES[code]))
    assert (cache["miss_reason"], cache["avoidable"], cache["further_causes"]) == (code, True, [])


@pytest.mark.parametrize(
    "change",
    [
        lambda conversation: conversation.messages[1].update(
            content=conversation.messages[1]["content"][0]["text"]
        ),
        lambda conversation: conversation.messages[3]["content"].__setitem__(
            0, dict(reversed(conversation.messages[3]["content"][0].items()))
        ),
        lambda conversation: conversation.tools.insert(2, make_tool("mcp__x__y") | {"defer_loading": True}),
        lambda conversation: conversation.settings.update(
            max_tokens=5, temperature=1, tool_choice={"type": "auto"}
        ),
        lambda conversation: conversation.settings.update(output_config={"effort": "medium"}),
        lambda conversation: (
            conversation.settings.update(output_config={"effort": "low"})
            or conversation.messages.append(
                {"role": "system", "content": [text("Go.")], "output_config": {"effort": "low"}}
            )
        ),
        lambda conversation: conversation.headers.update({"anthropic-beta": "something-new"}),
        lambda conversation: conversation.system.__setitem__(0, attribution("fff")),
    ],
    ids=[
        "string content",
        "block key order",
        "deferred tool",
        "sampling",
        "default effort",
        "effort by message",
        "beta",
        "attribution",
    ],
)
def test_harmless_changes_raise_no_alarm(tool, change):
    assert tool.reasons(staged(Conversation(), change)) == ["cold_start", None, None]


def test_the_first_change_wins_and_hides_the_rest(tool):
    cache = tool.last(
        staged(
            Conversation(),
            lambda conversation: [
                CHANGES[code](conversation) for code in ("history_changed", "system_changed", "tool_added")
            ],
        )
    )
    assert (cache["miss_reason"], cache["further_causes"]) == (
        "tool_added",
        ["system_changed", "history_changed"],
    )


def test_the_order_of_tools_and_system_is_the_backends_own(tool):
    capture = staged(
        Conversation(),
        lambda conversation: [CHANGES[code](conversation) for code in ("system_changed", "tool_added")],
    )
    assert tool.reasons(capture, "--provider", "vllm")[-1] == "system_changed"


@pytest.mark.parametrize(
    ("is_hourly", "pause", "reason"),
    [(False, 299, None), (False, 301, "ttl_expired"), (True, 3599, None), (True, 3601, "ttl_expired")],
)
def test_ttl(tool, is_hourly, pause, reason):
    conversation = hourly(Conversation()) if is_hourly else Conversation()
    assert tool.reasons([conversation.request(), conversation.call().request(after=pause)])[-1] == reason


def test_reads_renew_earlier_entries_along_the_prefix(tool):
    conversation = Conversation()
    capture = [conversation.request(), *(conversation.call().request(after=200) for _ in range(4))]
    del conversation.messages[2:]
    assert tool.reasons([*capture, conversation.ask("Start over.").request()])[-1] is None


def test_a_change_after_expiry_is_not_avoidable(tool):
    cache = tool.last(staged(Conversation(), CHANGES["tool_added"], after=900))
    assert (cache["miss_reason"], cache["avoidable"], cache["further_causes"]) == (
        "ttl_expired",
        False,
        ["tool_added"],
    )


def test_an_hour_marker_after_a_five_minute_entry_predicts_no_miss(tool):
    assert tool.reasons(staged(Conversation(), hourly))[-1] is None


def test_an_hour_entry_does_not_keep_the_five_minute_one_beneath_it_alive(tool):
    conversation = Conversation()
    capture = [conversation.request()]
    conversation.call().marker = HOUR
    capture += [conversation.request(), conversation.request(after=1000)]
    del conversation.messages[2:]
    conversation.marker = {"type": "ephemeral"}
    opening = tool.records([*capture, conversation.request()])[-1]
    assert (
        opening["cache"]["expected_read_tokens"] < tool.records(capture)[1]["cache"]["expected_read_tokens"]
    )


@pytest.mark.parametrize(
    ("model", "effort", "reason"),
    [
        ("claude-opus-5-5", "high", "parameter_changed"),
        ("claude-sonnet-5-5", "high", None),
        ("claude-sonnet-5-5", "medium", "parameter_changed"),
        ("claude-sonnet-5-6", "medium", None),
    ],
)
def test_only_a_models_default_effort_equals_none(tool, model, effort, reason):
    capture = staged(
        Conversation(model=model),
        lambda conversation: conversation.settings.update(output_config={"effort": effort}),
    )
    assert tool.reasons(capture)[-1] == reason


def test_entering_fast_mode_keeps_the_tools_and_leaving_it_predicts_no_miss(tool):
    conversation = Conversation()
    conversation.tools[-1]["cache_control"] = {"type": "ephemeral"}
    capture = staged(conversation, lambda conversation: conversation.settings.update(speed="fast"))
    del conversation.call().settings["speed"]
    *_, entering, leaving = tool.records([*capture, conversation.request()])
    assert entering["cache"]["first_change"]["path"] == "speed"
    assert 0 < entering["cache"]["expected_read_tokens"] < entering["tokens"]["total_input"] * 0.8
    assert leaving["cache"]["miss_reason"] is None


@pytest.mark.parametrize(("blocks", "reason"), [(19, None), (20, "lookback_exceeded")])
def test_the_lookback_is_twenty_positions(tool, blocks, reason):
    conversation = Conversation()
    first = conversation.request()
    conversation.ask().messages[-1]["content"] += [text(f"Part {number}.") for number in range(blocks - 2)]
    assert tool.reasons([first, conversation.request()])[-1] == reason


@pytest.mark.parametrize(
    ("model", "reason"), [("claude-haiku-4-5", "below_minimum"), ("claude-sonnet-4-5", None)]
)
def test_the_minimum_depends_on_the_model(tool, model, reason):
    conversation = Conversation(model=model)
    conversation.tools, conversation.messages = [], conversation.messages[:1]
    assert tool.reasons([conversation.request(), conversation.ask().request()])[-1] == reason


def test_an_entry_is_unreadable_until_its_writer_answers(tool):
    assert (
        tool.reasons([Conversation().request(), Conversation(name="b").request(after=8.5)])[-1]
        == "concurrent_write"
    )
    assert tool.reasons([Conversation().request(), Conversation(name="b").request(after=10)])[-1] is None


@pytest.mark.parametrize(
    ("model", "reason"), [("claude-sonnet-4-5", "thinking_dropped"), ("claude-sonnet-4-6", None)]
)
def test_older_models_drop_thinking_at_a_new_prompt(tool, model, reason):
    conversation = Conversation(model=model)
    conversation.messages, conversation.settings["thinking"] = (
        conversation.messages[:1],
        {"type": "enabled", "budget_tokens": 2000},
    )
    first = conversation.request()
    conversation.call().messages[1]["content"].insert(0, THOUGHT)
    assert tool.reasons([first, conversation.request(), conversation.ask().request()]) == [
        "cold_start",
        None,
        reason,
    ]


def test_between_conversations_only_noise_is_avoidable(tool):
    def second(change):
        conversation = Conversation(name="b")
        change(conversation)
        cache = tool.last([Conversation().request(), conversation.request(after=20)])
        return cache["miss_reason"], cache["avoidable"]

    assert second(CHANGES["environment_changed"]) == ("environment_changed", False)
    assert second(CHANGES["whitespace_changed"]) == ("whitespace_changed", True)


def test_loss_is_the_shortfall_at_the_write_rate_less_the_read_rate(tool):
    conversation = Conversation()
    first = conversation.request(usage=(3, 10_000, 0))
    CHANGES["system_changed"](conversation.call())
    cache = tool.last([first, conversation.request(usage=(3, 6_500, 4_000))])
    # Opus 5.5: $4 a million, written at 1.25 times and read at 0.05 times.
    assert (cache["lost_tokens"], cache["lost_usd"]) == (6000, pytest.approx(6000 * (5 - 0.2) / 1e6))


def test_an_unknown_price_is_unknown_until_configured(tool):
    capture = staged(Conversation(model="house-model"), CHANGES["tool_added"])
    assert tool.last(capture)["lost_usd"] is None
    tool.write('[prices."house-*"]\ninput = 10\nread = 1\n', "prefix-audit.toml")
    cache = tool.last(capture)
    assert cache["lost_usd"] == pytest.approx(cache["lost_tokens"] * 9 / 1e6)


def test_a_predicted_miss_that_the_provider_served_is_no_miss(tool):
    conversation = Conversation()
    cache = tool.last(
        [
            conversation.request(usage=(3, 7000, 0)),
            conversation.call().request(after=400, usage=(3, 400, 7000)),
        ]
    )
    assert (cache["expected_hit"], cache["actual_hit"], cache["miss_reason"], cache["lost_tokens"]) == (
        False,
        True,
        None,
        0,
    )


@pytest.mark.parametrize("own_usage", [None, (3, 400, 7001), (3, 90_000, 0)])
def test_the_predicted_read_is_exact_and_ignores_the_requests_own_usage(tool, own_usage):
    conversation = Conversation()
    assert (
        tool.last([conversation.request(usage=(3, 7001, 0)), conversation.call().request(usage=own_usage)])[
            "expected_read_tokens"
        ]
        == 7001
    )


def behind_a_gateway(first_usage=None, second_usage=None):
    conversation = Conversation()
    conversation.url = GATEWAY
    first = conversation.request(usage=first_usage)
    conversation.call().system[0] = attribution(cch="12345")
    return [first, conversation.request(usage=second_usage)]


def test_an_unknown_destination_makes_the_attribution_miss_conditional(tool):
    record = tool.records(behind_a_gateway())[-1]
    assert (record["provider"], record["cache"]["miss_reason"], record["cache"]["conditional"]) == (
        "anthropic-compatible",
        "dynamic_attribution_block",
        True,
    )
    tool.run("check", tool.write(behind_a_gateway()), "--min-score", 99, "--min-hit-rate", 0.4)
    tool.run("check", tool.write(behind_a_gateway()), "--provider", "anthropic-compatible", code=1)


def test_usage_shows_whether_the_attribution_block_is_stripped(tool):
    stripped = tool.records(behind_a_gateway((3, 7000, 0), (3, 400, 7000)))[-1]
    kept = tool.records(behind_a_gateway((3, 7000, 0), (3, 7400, 0)))[-1]
    assert (stripped["provider"], stripped["cache"]["miss_reason"]) == ("anthropic", None)
    assert (kept["cache"]["miss_reason"], kept["cache"]["conditional"]) == (
        "dynamic_attribution_block",
        False,
    )


def test_the_records_own_provider_outranks_its_url(tool):
    assert tool.records([Conversation().request() | {"provider": "hosted_vllm"}])[0]["provider"] == "vllm"


def test_scope_keeps_tenants_apart(tool):
    capture = []
    for number, tenant in enumerate(("acme", "globex")):
        conversation = Conversation(name=tenant)
        conversation.headers["X-Tenant"] = tenant
        capture.append(conversation.request(after=20 * number))
    assert tool.reasons(capture) == ["cold_start", None]
    assert tool.reasons(capture, "--scope", "x-tenant") == ["cold_start", "cold_start"]


@pytest.mark.parametrize(("provider", "block"), [("vllm", 64), ("openai", 128), ("sglang", 1)])
def test_automatic_caches_serve_whole_blocks(tool, provider, block):
    conversation = Conversation(model="gpt-5.2")
    cache = tool.last(
        [conversation.request(usage=(7001, 0, 0)), conversation.call().request()], "--provider", provider
    )
    assert (cache["expected_read_tokens"], cache["miss_reason"]) == (7001 // block * block, None)


def test_capacity_evicts_the_tail_of_the_oldest_prompt(tool):
    one, other = Conversation(model="tiny"), Conversation("Other.", "b", "tiny")
    other.system = [text(prose("other", 60))]
    capture = [
        one.request(usage=(6000, 0, 0)),
        other.request(after=9, usage=(6000, 0, 0)),
        one.call().request(),
    ]
    tool.write("[providers.small]\nextends = 'local'\ncapacity_tokens = 8000\n", "prefix-audit.toml")
    cache = tool.last(capture, "--provider", "small")
    assert (cache["miss_reason"], cache["expected_read_tokens"]) == ("evicted", 2000)
    assert tool.reasons(capture, "--provider", "sglang")[-1] is None


def test_deepseek_serves_a_common_prefix_only_once_two_requests_showed_it(tool):
    capture = [Conversation(prompt, prompt, "deepseek-chat") for prompt in "BCD"]
    for conversation in capture:
        del conversation.system[0]
        conversation.session = capture[0].session
    reads = [
        each["cache"]["expected_read_tokens"]
        for each in tool.records(
            [conversation.request() for conversation in capture], "--provider", "deepseek"
        )
    ]
    assert reads[:2] == [0, 0]
    assert reads[2] > 3000


def test_a_hoisting_template_breaks_on_each_system_message(tool):
    capture = staged(
        Conversation(model="qwen3.5"),
        lambda conversation: conversation.messages.append({"role": "system", "content": [text("Plan.")]}),
    )
    assert tool.reasons(capture, "--provider", "vllm")[-1] == "system_message_hoisted"
    assert tool.reasons(capture, "--provider", "sglang")[-1] is None


def test_an_unknown_model_borrows_its_familys_rules(tool):
    notes = tool.summary([Conversation(model="claude-opus-7-1").request()], "--reveal", "names")["notes"]
    assert notes == ["claude-opus-7-1 has no documented cache rules; those of Opus 5.6 are used."]


def test_a_token_cache_reads_into_the_block_that_changed(tool):
    capture = [
        {
            "model": "m",
            "messages": [
                {"role": "system", "content": prose("long", 200) + ending},
                {"role": "user", "content": "Hi."},
            ],
        }
        for ending in (" Be kind.", " Be brief.")
    ]
    record = tool.records(capture, "--provider", "sglang")[-1]
    assert record["cache"]["miss_reason"] == "system_changed"
    assert 0 < record["cache"]["lost_tokens"] < 0.03 * record["tokens"]["total_input"]


def test_an_expiry_says_nothing_about_the_attribution_block(tool):
    capture = behind_a_gateway((3, 7000, 0), (3, 7400, 0))
    capture[1]["request"]["timestamp"] += 1000
    assert "unknown" in tool.summary(capture)["providers"][0]["reason"]


def test_a_chat_body_for_claude_has_no_illegal_role(tool):
    body = {
        "model": "anthropic/claude-sonnet-4.5",
        "messages": [{"role": "system", "content": "Hi."}, {"role": "user", "content": "Hi."}],
    }
    assert tool.findings([body]) == []
    assert tool.findings([body], "--provider", "anthropic") == [("illegal_role", "messages[0]")]
