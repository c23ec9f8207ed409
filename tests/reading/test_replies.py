"""What is read from a response, in each API's shape."""

import json

import pytest

from prefix_audit.captures.replies import read_reply


def stream(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def counts(reply):
    usage = reply.usage
    return usage.total, usage.read, usage.write, usage.output


START = {
    "type": "message_start",
    "message": {
        "id": "msg_1",
        "model": "claude-opus-5-5",
        "usage": {"input_tokens": 100, "cache_read_input_tokens": 700, "output_tokens": 1},
    },
}
GEMINI = {
    "responseId": "r1",
    "modelVersion": "gemini-2.5-flash",
    "candidates": [{"content": {"parts": [{"text": "Clay."}]}}],
    "usageMetadata": {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 700,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 40,
    },
}


@pytest.mark.parametrize(
    ("usage", "write"),
    [
        ({"input_tokens": 100, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 200}, 200),
        ({"inputTokens": 100, "cacheReadInputTokens": 700, "cacheWriteInputTokens": 200}, 200),
        (
            {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 700, "cache_write_tokens": 200}},
            200,
        ),
        ({"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 700}}, None),
        ({"prompt_tokens": 1000, "prompt_cache_hit_tokens": 700}, None),
        ({"input_tokens": 1000, "cached_input_tokens": 700}, None),
        ({"prompt_tokens": 300, "prompt_tokens_details": {"cached_tokens": 700}}, None),
    ],
)
def test_the_total_includes_cached_tokens_once(usage, write):
    assert counts(read_reply({"usage": usage})) == (1000, 700, write, None)


@pytest.mark.parametrize(("total", "output"), [(1050, 50), (1010, 10)])
def test_reasoning_is_output_once(total, output):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": total}
    details = {"completion_tokens_details": {"reasoning_tokens": 40 if output == 50 else 4}}
    assert read_reply({"usage": usage | details}).usage.output == output


@pytest.mark.parametrize("shape", [dict, stream, lambda event: json.dumps([event, event], indent=1)])
def test_geminis_own_replies(shape):
    reply = read_reply(shape(GEMINI))
    assert (*counts(reply), reply.usage.model, reply.id) == (1000, 700, None, 50, "gemini-2.5-flash", "r1")


def test_geminis_tool_prompts_are_billed_as_input():
    usage = read_reply({"usageMetadata": GEMINI["usageMetadata"] | {"toolUsePromptTokenCount": 500}}).usage
    assert (usage.total, [each.total for each in usage.also_billed]) == (1000, [500])


def test_later_events_overwrite_and_nulls_do_not():
    end = {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 30}}
    assert counts(read_reply(stream(START, end))) == (800, 700, None, 30)


@pytest.mark.parametrize(
    "failure",
    [
        stream({"type": "error", "error": {"type": "overloaded_error"}}),
        stream(
            {"type": "response.failed", "response": {"status": "failed", "error": {"code": "server_error"}}}
        ),
        stream({"error": {"code": 502}, "choices": [{"finish_reason": "error"}]}),
        "event: error\ndata: upstream closed\n\n",
    ],
)
def test_a_stream_can_fail_after_it_opens(failure):
    reply = read_reply(stream(START) + failure)
    assert reply.has_failed and reply.usage.total == 800


def test_an_answer_that_quotes_an_error_is_none():
    text = {
        "type": "content_block_delta",
        "delta": {"text": '\nevent: error\n{"type": "error", "error": {}}'},
    }
    assert not read_reply(stream(START, text)).has_failed


def test_a_server_tool_makes_the_total_a_sum():
    call = {"type": "content_block_start", "content_block": {"type": "server_tool_use", "id": "srvtoolu_1"}}
    assert read_reply(stream(START, call)).usage.has_several_passes
    assert not read_reply(stream(START)).usage.has_several_passes
    searched = {"usage": {"input_tokens": 900, "output_tokens": 5}, "output": [{"type": "web_search_call"}]}
    assert read_reply(searched).usage.has_several_passes


@pytest.mark.parametrize(
    ("event", "key", "stated"),
    [
        ("message_start", "message", {"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}),
        ("response.completed", "response", {"prompt_cache_diagnostics": {"reason": "tools_changed"}}),
    ],
)
def test_the_providers_reason(event, key, stated):
    message = START["message"] | stated
    assert read_reply(message).miss_reason == "tools_changed"
    assert read_reply(stream({"type": event, key: message})).miss_reason == "tools_changed"


@pytest.mark.parametrize("shape", [dict, stream])
@pytest.mark.parametrize(
    ("fields", "engine", "route"),
    [
        ({"provider": "Google"}, "", "Google"),
        ({"system_fingerprint": "vllm-0.36.0-ab12"}, "vllm", ""),
        ({"system_fingerprint": "b9222-0c1e570"}, "llama.cpp", ""),
        ({"system_fingerprint": "fp_ollama"}, "ollama", ""),
        ({"choices": [{"matched_stop": 2}]}, "sglang", ""),
        ({"system_fingerprint": "fp_44709d6fcb"}, "", ""),
    ],
)
def test_a_reply_gives_away_its_engine_and_route(shape, fields, engine, route):
    reply = read_reply(shape({"model": "m", "choices": []} | fields))
    assert (reply.engine, reply.route) == (engine, route)


@pytest.mark.parametrize(("suffix", "engine"), [("0123456789abcdef", "vllm"), ("0123456789abcdef" * 2, "")])
def test_vllm_is_known_by_the_id_of_a_messages_reply(suffix, engine):
    message = {"id": f"chatcmpl-{suffix}", "type": "message", "content": [], "usage": {"input_tokens": 5}}
    streamed = stream({"type": "message_start", "message": message})
    assert [read_reply(each).engine for each in (message, streamed)] == [engine] * 2
