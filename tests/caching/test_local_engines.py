"""Slots, checkpoints, eviction and truncation. A token is a character, so counts can be worked out."""

import json

import pytest

from fixtures.traffic import Conversation

# A message takes two tokens more than its text, and a tool as many as its JSON.
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function | tojson }}{% endfor %}"
    "{% for each in messages %}{{ each.role[0] | upper }}{{ each.content }}.{% endfor %}"
)


def request(system, *turns, **fields):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    return {"model": "m", "messages": [{"role": "system", "content": system}, *messages]} | fields


@pytest.fixture
def served(tool, letter_tokenizer):
    def records(capture, provider, template=TEMPLATE, **settings):
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        tool.write("\n".join([f'[providers."{provider}"]', *lines]), "prefix-audit.toml")
        engine = "--tokenizer", letter_tokenizer, "--chat-template", tool.write(template, "template.jinja")
        return tool.records(capture, "--provider", provider, *engine)

    return records


def reads(records):
    return [each["cache"]["expected_read_tokens"] for each in records]


@pytest.mark.parametrize(("saved_prompts", "read"), [(16, 1006), (0, 0)])
def test_a_displaced_prompt_is_restored_from_host_memory(served, saved_prompts, read):
    capture = [request("a" * 1000, "hi"), request("b" * 1000, "hi"), request("a" * 1000, "hi", "ok", "more")]
    assert reads(served(capture, "llama.cpp", saved_prompts=saved_prompts)) == [0, 0, read]


@pytest.mark.parametrize(("own", "read"), [(2900, 1003), (3100, 0)])
def test_a_saved_prompt_is_restored_only_if_a_quarter_of_it_serves(served, own, read):
    capture = [request("a" * 1000, "x" * own), request("b" * 1000, "hi"), request("a" * 1000, "y")]
    assert reads(served(capture, "llama.cpp"))[-1] == read


@pytest.mark.parametrize(
    ("checkpoints", "edited", "read"),
    [
        # The prompt has 6,004 tokens, and its user turn starts at 3,002.
        ("user_turns", 5900, 6004 - 516),
        ("user_turns", 4000, 3002),
        ("user_turns", 2000, 0),
        ("periodic", 5900, 6004 - 516),
        ("periodic", 4000, 0),
        ("unknown", 4000, 4003),
    ],
)
def test_a_hybrid_model_falls_back_to_its_last_checkpoint(served, checkpoints, edited, read):
    text = "a" * edited + "b" + "a" * (5999 - edited)
    capture = [request("a" * 3000, "a" * 3000), request(text[:3000], text[3000:])]
    assert reads(served(capture, "llama.cpp", attention="hybrid", checkpoints=checkpoints))[-1] == read


@pytest.mark.parametrize(("edited", "read"), [(5200, 5201), (4700, 4701), (4500, 0)])
def test_a_sliding_window_resumes_exactly_inside_the_cells_that_it_holds(served, edited, read):
    # 128 x 4 slots + 512 = 1,024 cells. They reach back to 4,981, and the checkpoint's to 4,465.
    capture = [request("a" * 6000, "x"), request("a" * edited + "b" * (6000 - edited), "x")]
    settings = {"attention": "sliding", "window_tokens": 128, "checkpoints": "periodic"}
    assert reads(served(capture, "llama.cpp", **settings))[-1] == read


def test_on_vllm_the_first_request_to_fork_a_hybrid_model_misses(served):
    capture = [request("a" * 1000, letter * 500) for letter in "xyz"]
    assert reads(served(capture, "vllm", attention="hybrid", block_tokens=100)) == [0, 0, 1000]


def test_a_fork_serves_a_request_whose_closest_match_came_before_it(served):
    capture = [request("a" * 1000, text * 250) for text in ("xa", "xz", "zz", "xA")]
    capture[1]["messages"][1]["content"] = "xa" * 10 + "z" * 480
    assert reads(served(capture, "vllm", attention="hybrid", block_tokens=100))[-1] == 1000


@pytest.mark.parametrize(("provider", "read"), [("vllm", 1280), ("sglang", 1006)])
def test_vllm_evicts_whole_blocks_and_sglang_whole_turns(served, provider, read):
    grown = request("a" * 1000, "hi", "ok", "x" * 500)
    capture = [request("a" * 1000, "hi"), grown, request("b" * 700, "hi"), grown]
    # vLLM has 32 blocks of 64. The second conversation takes 12, which leaves the first 20.
    assert reads(served(capture, provider, capacity_tokens=2048))[-1] == read


def test_ollama_drops_the_oldest_messages_past_its_context(served):
    turns = [letter * 998 for letter in "vwxyz"]
    capture = [request("a" * 498, *turns[:count]) for count in (3, 5)]
    _, cut = served(capture, "ollama")
    assert (cut["tokens"]["total_input"], cut["cache"]["expected_read_tokens"]) == (3500, 501)
    roomy = [each | {"options": {"num_ctx": 8192}} for each in capture]
    assert reads(served(roomy, "ollama")) == [0, 3500]


def test_a_system_prompt_beyond_ollamas_default_context_shows_that_it_was_raised(served):
    capture = [request("a" * 4998, "hi"), request("a" * 4998, "hi", "ok", "more")]
    assert reads(served(capture, "ollama")) == [0, 5004]


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(("provider", "total"), [("vllm", 2), ("sglang", 2), ("llama.cpp", 3)])
def test_a_template_that_joins_text_blocks_gets_them_from_vllm_and_sglang(served, provider, total):
    template = (
        "{% for each in messages %}{% if each.content is string %}{{ each.content }}"
        "{% else %}{% for part in each.content %}{{ part.text }}{% endfor %}{% endif %}{% endfor %}"
    )
    capture = [{"model": "m", "messages": [{"role": "user", "content": blocks("a", "b")}]}]
    assert served(capture, provider, template)[0]["tokens"]["total_input"] == total


@pytest.mark.parametrize(("is_strict", "read"), [(True, 101), (False, 106)])
def test_vllm_hoists_a_system_message_only_if_the_template_refuses_it(served, is_strict, read):
    refusal = (
        "{% if 'system' in messages[1:] | map(attribute='role') %}{{ raise_exception('no') }}{% endif %}"
    )
    later = request("a" * 100, "hi", "ok", "more")
    later["messages"].append({"role": "system", "content": "Plan."})
    records = served(
        [request("a" * 100, "hi"), later], "vllm", refusal * is_strict + TEMPLATE, block_tokens=1
    )
    assert reads(records)[-1] == read


@pytest.mark.parametrize(
    ("provider", "added"),
    [("llama.cpp", ""), ("vllm", ', "defer_loading": true'), ("sglang", ', "strict": false')],
)
def test_each_engine_shows_a_tool_in_its_own_way(served, provider, added):
    tools = [{"name": "t", "input_schema": {}, "defer_loading": True}]
    capture = [
        {"model": "m", "max_tokens": 9, "tools": tools, "messages": [{"role": "user", "content": "hi"}]}
    ]
    shown = f'{{"name": "t", "parameters": {{}}{added}}}Uhi.'
    assert served(capture, provider)[0]["tokens"]["total_input"] == len(shown)


def taking_turns(systems, rounds=4):
    """Conversations of about 1,000 tokens that alternate, each with a system prompt of its own."""
    turns = ["hi", *["ok", "more"] * rounds]
    return [request(system, *turns[: 1 + 2 * at]) for at in range(rounds) for system in systems]


@pytest.fixture
def capacity(tool, letter_tokenizer):
    def simulated(capture, provider):
        engine = "--tokenizer", letter_tokenizer, "--chat-template", tool.write(TEMPLATE, "template.jinja")
        arguments = tool.write(capture), "--provider", provider, *engine
        return tool.json("simulate", *arguments)["capacities"], tool.run("simulate", *arguments).stdout

    return simulated


@pytest.mark.parametrize(
    ("provider", "unit", "sizes", "enough"),
    [
        ("ollama", "prompts", [1, 2, 4, 8], 4),
        ("llama.cpp", "prompts", [1, 2, 4, 8, 17], 4),
        ("vllm", "tokens", [1024, 2048, 4096, 8192], 4096),
        ("sglang", "tokens", [1024, 2048, 4096, 8192], 4096),
    ],
)
def test_simulate_shows_where_more_cache_stops_helping(capacity, provider, unit, sizes, enough):
    [found], table = capacity(taking_turns([letter * 960 for letter in "abcd"]), provider)
    rates = {each["size"]: each["hit_rate"] for each in found["sizes"]}
    assert (found["unit"], list(rates), found["enough"]) == (unit, sizes, enough)
    # Three rounds of four can be read, once all four conversations fit.
    assert [rates[sizes[0]], rates[enough], rates[2 * enough]] == pytest.approx([0, 0.74, 0.74], abs=0.02)
    assert f"More than {enough:,} {unit}" in table


def test_a_hosted_provider_has_no_capacity_to_choose(capacity):
    assert capacity(taking_turns(["a" * 2000]), "openai")[0] == []


@pytest.mark.parametrize(("systems", "shares"), [("abcd", [0, 0, 0.98, 0.98]), ("a", None)])
def test_sizes_are_shown_only_if_one_of_them_reproduces_the_recorded_reads(capacity, systems, shares):
    usage = {"prompt_tokens": 980, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 0}}
    capture = [
        {"request": {"body": each}, "response": {"status_code": 200, "body": {"usage": usage}}}
        for each in taking_turns([letter * 960 for letter in systems])
    ]
    found = [[size["unreproduced_share"] for size in each["sizes"]] for each in capacity(capture, "vllm")[0]]
    assert found == ([pytest.approx(shares, abs=0.02)] if shares else [])


def test_a_chat_template_predicts_token_for_token(tool, letter_tokenizer):
    template = tool.write("{% for each in messages %}<{{ each.content }}>{% endfor %}", "template.jinja")
    capture = [
        {
            "model": "m",
            "messages": [{"role": "system", "content": "abcdefgh"}, {"role": "user", "content": prompt}],
        }
        for prompt in ("hello", "help")
    ]
    records = tool.records(
        capture, "--provider", "sglang", "--tokenizer", letter_tokenizer, "--chat-template", template
    )
    assert [each["tokens"]["total_input"] for each in records] == [
        len("<abcdefgh><hello>"),
        len("<abcdefgh><help>"),
    ]
    assert records[1]["cache"]["expected_read_tokens"] == len("<abcdefgh><hel")


def test_a_chat_template_cannot_leave_its_sandbox(tool, letter_tokenizer):
    template = tool.write("{{ messages.__class__.__mro__ }}", "template.jinja")
    arguments = "--provider", "local", "--tokenizer", letter_tokenizer, "--chat-template", template
    assert (
        "SecurityError" in tool.run("profile", tool.write([Conversation().body()]), *arguments, code=2).stderr
    )
