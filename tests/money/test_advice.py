"""Each remedy is in the words of the request's own API, and fits the backend that it went to."""

import re

import pytest

from fixtures.traffic import START, Conversation, attribution, prose, text
from prefix_audit.codes import CODES, remedies, remedy
from tests.support import staged

OPENAI = "https://api.openai.com/v1"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/anthropic.claude-sonnet-4-5"
RULES = prose("rules", 150)
MARKER = {"cache_control": {"type": "ephemeral"}}


def turns(count):
    return [(("user", "assistant")[at % 2], prose(at, 6)) for at in range(2 * count - 1)]


def chat(count, system=RULES, **fields):
    messages = [{"role": role, "content": each} for role, each in [("system", system), *turns(count)]]
    return f"{OPENAI}/chat/completions", {"model": "gpt-5", "messages": messages} | fields


def responses(count, **fields):
    items = [{"role": role, "content": each} for role, each in turns(count)]
    return f"{OPENAI}/responses", {"model": "gpt-5", "instructions": RULES, "input": items} | fields


def messages(count, **fields):
    history = [{"role": role, "content": each} for role, each in turns(count)]
    body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "system": RULES, "messages": history}
    return "https://api.anthropic.com/v1/messages", body | fields


def converse(count, point=None, **fields):
    history = [{"role": role, "content": [{"text": each}]} for role, each in turns(count)]
    history[-1]["content"] += [{"cachePoint": point}] if point else []
    return f"{BEDROCK}/converse", {"system": [{"text": RULES}], "messages": history} | fields


def captured(*requests, pause=5):
    return [
        {"request": {"timestamp": START + pause * at, "url": url, "body": body}}
        for at, (url, body) in enumerate(requests)
    ]


def with_reads(capture, *reads):
    for at, (each, read) in enumerate(zip(capture, reads, strict=True)):
        usage = {"prompt_tokens": 2400 + 200 * at, "completion_tokens": 5}
        usage |= {} if read is None else {"prompt_tokens_details": {"cached_tokens": read}}
        each["response"] = {"status_code": 200, "body": {"usage": usage}}
    return capture


def advice(tool, capture, code, *arguments):
    [found] = [each for each in tool.summary(capture, *arguments)["misses"] if each["code"] == code]
    return found["remedy"]


POINT = {"type": "default"}
THINKING = {"type": "enabled", "budget_tokens": 2000}


@pytest.mark.parametrize(
    ("api", "always", "changed", "provider", "named"),
    [
        (chat, {}, {"reasoning_effort": "high"}, "openai", "reasoning_effort"),
        (chat, {}, {"parallel_tool_calls": False}, "openai", "parallel_tool_calls"),
        (chat, {}, {"prompt_cache_key": "b"}, "openai", "prompt_cache_key"),
        (chat, {}, {"cache_salt": "b"}, "vllm", "cache_salt"),
        (chat, {}, {"options": {"num_ctx": 9000}}, "ollama", "options.num_ctx"),
        (responses, {}, {"reasoning": {"effort": "high"}}, "openai", "reasoning.effort"),
        (responses, {}, {"text": {"verbosity": "low"}}, "openai", "text.verbosity"),
        (messages, MARKER, {"thinking": THINKING}, "anthropic", "thinking"),
        (
            converse,
            {"point": POINT},
            {"additionalModelRequestFields": {"thinking": THINKING}},
            "bedrock",
            "additionalModelRequestFields.thinking",
        ),
    ],
)
def test_a_parameter_is_named_as_the_request_spells_it(tool, api, always, changed, provider, named):
    capture = captured(api(4, **always), api(5, **always, **changed))
    said = advice(tool, capture, "parameter_changed", "--provider", provider)
    assert f"`{named}`" in said
    assert "MAX_THINKING_TOKENS" not in said


@pytest.mark.parametrize(
    ("api", "fields", "marker"),
    [
        (messages, {}, "cache_control"),
        (converse, {}, "cachePoint"),
        (chat, {"model": "gpt-5.6", "prompt_cache_options": {"mode": "explicit"}}, "prompt_cache_breakpoint"),
        (
            responses,
            {"model": "gpt-5.6", "prompt_cache_options": {"mode": "explicit"}},
            "prompt_cache_breakpoint",
        ),
    ],
)
def test_a_missing_marker_has_the_apis_own_name(tool, api, fields, marker):
    said = advice(tool, captured(api(1, **fields), api(2, **fields)), "no_breakpoint")
    assert re.findall(r"`(\w+)`", said) == [marker]


@pytest.mark.parametrize(
    ("api", "fields", "says"),
    [
        (messages, MARKER, "`cache_control` marker a `ttl` of 1h"),
        (converse, {"point": POINT}, "`cachePoint` marker a `ttl` of 1h"),
        (converse, {"point": POINT | {"ttl": "1h"}}, "before a long pause"),
        (chat, {"prompt_cache_retention": "in_memory"}, "`prompt_cache_retention`"),
        (chat, {}, "before a long pause"),
    ],
)
def test_a_longer_lifetime_is_advised_only_where_there_is_one(tool, api, fields, says):
    assert says in advice(tool, captured(api(1, **fields), api(2, **fields), pause=4000), "ttl_expired")


def test_claude_code_is_not_told_of_an_hour_on_a_backend_without_one(tool):
    capture = staged(Conversation(model="kimi-k2"), lambda conversation: None, after=4000)
    assert "hour" not in advice(tool, capture, "ttl_expired", "--provider", "kimi")


@pytest.mark.parametrize(
    ("provider", "says"),
    [
        ("openai", "prompt_cache_key"),
        ("xai", "x-grok-conv-id"),
        ("openrouter", "provider.ignore"),
        ("gemini", "explicit cache"),
        ("vllm", "checkpoint"),
        ("glm", "request ids"),
    ],
)
def test_an_unexplained_miss_gets_its_backends_own_advice(tool, provider, says):
    capture = with_reads(captured(chat(1), chat(2)), 0, 0)
    assert says in advice(tool, capture, "provider_side", "--provider", provider)


@pytest.mark.parametrize("provider", ["vllm", "llama.cpp"])
def test_llama_servers_options_are_advised_on_llama_server_alone(tool, provider):
    tool.write(f'[providers."{provider}"]\ncheckpoints = "periodic"', "prefix-audit.toml")
    capture = captured(*(chat(1, model="qwen3.5") for _ in "ab"))
    for at, each in enumerate(capture):
        each["request"]["body"]["messages"][1]["content"] = f"Tray {at}. {prose(at, 90)}"
    said = advice(tool, capture, "no_checkpoint", "--provider", provider)
    assert ("--swa-full" in said) == (provider == "llama.cpp")


@pytest.mark.parametrize(
    ("provider", "read", "option"),
    [
        ("vllm", None, "--enable-prompt-tokens-details"),
        ("sglang", None, "--enable-cache-report"),
        ("vllm", 0, ""),
    ],
)
def test_an_engine_that_reports_no_reads_is_told_its_option(tool, provider, read, option):
    notes = tool.summary(with_reads(captured(chat(1)), read), "--provider", provider)["notes"]
    assert "".join(re.findall(r"--enable[\w-]+", " ".join(notes))) == option


@pytest.mark.parametrize(("provider", "may_strip"), [("llama.cpp", True), ("vertex", False)])
def test_a_cloud_that_reads_the_attribution_block_is_not_told_to_strip_it(tool, provider, may_strip):
    capture = staged(
        Conversation(), lambda conversation: conversation.system.__setitem__(0, attribution("fff"))
    )
    said = advice(tool, capture, "dynamic_attribution_block", "--provider", provider)
    assert "CLAUDE_CODE_ATTRIBUTION_HEADER=0" in said
    assert ("or strip the block" in said) == may_strip


@pytest.mark.parametrize(("version", "is_upgrade"), [("2.1.358", False), ("2.1.359", True)])
def test_the_updater_is_blamed_only_if_the_version_changed(tool, version, is_upgrade):
    def reworded(conversation):
        conversation.system[0] = attribution(version=version)
        conversation.system[2]["text"] = conversation.system[2]["text"].replace("keeper", "warden")

    assert ("AUTOUPDATER" in advice(tool, staged(Conversation(), reworded), "system_changed")) == is_upgrade


@pytest.mark.parametrize("code", CODES)
def test_claude_codes_settings_are_for_claude_code_and_none_breaks_a_proxy(code):
    own_settings = re.search(r"[A-Z]+_[A-Z_]+|/(compact|effort|mcp)", remedy(code))
    # The attribution block shows that Claude Code sent the request, and the other is Ollama's variable.
    assert not own_settings or code in ("dynamic_attribution_block", "context_truncated")
    assert not re.search(r"ENABLE_TOOL_SEARCH|[{}]", remedies(code))


def reasons_for(tool, systems, is_one_conversation=True):
    requests = [chat(at + 3 if is_one_conversation else 1, each) for at, each in enumerate(systems, 1)]
    for at, (_, body) in enumerate(() if is_one_conversation else requests):
        body["messages"][1]["content"] = f"Another question, about {['beds', 'pots', 'trays', 'seeds'][at]}."
    return tool.reasons(captured(*requests))[1:]


@pytest.mark.parametrize("line", ["Budget left: {} trays.", "It is day {} of the season.", "Stock: {}.5 kg"])
def test_a_number_that_moves_in_a_conversation_is_a_dynamic_value(tool, line):
    systems = [f"{line.format(number)}\n{RULES}" for number in (9, 10, 11)]
    assert reasons_for(tool, systems) == ["dynamic_system_value"] * 2


def test_words_that_change_beside_a_number_are_no_dynamic_value(tool):
    systems = [f"Water {count} {what}.\n{RULES}" for count, what in ((2, "beds"), (3, "pots"))]
    assert reasons_for(tool, systems) == ["system_changed"]


@pytest.mark.parametrize(("numbers", "reason"), [("12", "system_changed"), ("123", "dynamic_system_value")])
def test_between_conversations_a_number_needs_three_values(tool, numbers, reason):
    systems = [f"{RULES}\nYou tend greenhouse {number}.\n{RULES}" for number in numbers]
    assert set(reasons_for(tool, systems, is_one_conversation=False)) == {reason}


def test_stabilize_moves_the_line_that_it_is_told_of(tool):
    capture = captured(*(chat(at, f"Budget left: {at} trays.\n{RULES}") for at in (1, 2, 3)))
    assert "--dynamic-line" in advice(tool, capture, "dynamic_system_value")
    stable = tool.stabilized(capture, "--to", "openai", "--dynamic-line", "^Budget left")
    assert tool.last(capture)["expected_read_tokens"] == 0
    assert tool.last(stable)["expected_read_tokens"] > 1500


@pytest.mark.parametrize(("growths", "reason"), [(1, "system_changed"), (3, "system_message_hoisted")])
def test_a_system_prompt_that_keeps_growing_is_being_hoisted_into(tool, growths, reason):
    notes = [f"\n{prose(('note', at), 12)}" for at in range(growths)]
    assert reasons_for(tool, [RULES + "".join(notes[:at]) for at in range(growths + 1)]) == [reason] * growths


def test_added_system_blocks_are_hoisting_too(tool):
    conversation, capture = Conversation(), []
    for at in range(4):
        capture.append(conversation.call().request())
        conversation.system.append(text(prose(("note", at), 3)))
    assert tool.reasons(capture)[1:] == ["system_message_hoisted"] * 3


def test_reshuffled_lines_are_named_as_such(tool):
    lists = ("beds\npots\ntrays", "pots\ntrays\nbeds")
    assert reasons_for(tool, [f"{each}\n{RULES}" for each in lists]) == ["line_order_changed"]
