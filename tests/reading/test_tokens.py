"""Segments, buckets and counters."""

import base64
import random
import string
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixtures.traffic import Conversation, prose, reminder, surroundings, text
from fixtures.traffic import tool as make_tool
from prefix_audit.prefix import sections
from prefix_audit.prefix.canonical import canonical_schema
from prefix_audit.tokens.claude import ClaudeVocabulary
from prefix_audit.tokens.encoded import EncodedTextCounter
from tests.support import FIXTURES, needs_ctok

BUCKETS = [
    "system_total",
    "project_context_total",
    "tools",
    "mcp",
    "task_state",
    "live_window",
    "dynamic_uncacheable",
    "overhead",
]
MARKED_TEXT = st.lists(
    st.sampled_from(
        [
            *surroundings().split("\n\n"),
            *(
                "<system-reminder>",
                "</system-reminder>",
                "<env>",
                "</env>",
                "gitStatus: x",
                "# claudeMd",
                "```",
                "",
            ),
            *(
                "Contents of a.md (rules):",
                "## server",
                "x-anthropic-billing-header: a=b;",
                "at 2027-01-04 09:00",
                "/tmp/x1",
            ),
        ]
    )
    | st.text(max_size=5)
).map("\n".join)


@given(MARKED_TEXT)
def test_sections_join_to_their_text(content):
    for cut in (
        sections.cut_system(content),
        *(sections.cut_message(content, is_system=each) for each in (True, False)),
    ):
        assert "".join(section.text for section in cut) == content


@pytest.mark.parametrize(
    "arguments", [[], ["--ignore-usage"], ["--tokenizer", "estimate"], ["--provider", "vllm"]]
)
def test_buckets_and_leaves_sum_to_the_total(tool, arguments):
    for record in tool.records(FIXTURES / "captures.jsonl", *arguments):
        tokens, leaves = record["tokens"], [each["tokens"] for each in record["segments"]]
        assert (
            tokens["total_input"]
            == tokens["leaf_segments_sum"]
            == sum(leaves)
            == sum(map(tokens.get, BUCKETS))
        )
        assert min(leaves) >= 0


@given(
    st.tuples(*[st.integers(0, 50_000)] * 3).filter(any), st.tuples(*[st.integers(0, 50_000)] * 3).filter(any)
)
def test_any_recorded_total_is_kept_and_split_without_a_negative(tool, first, second):
    conversation = Conversation()
    records = tool.records([conversation.request(usage=first), conversation.call().request(usage=second)])
    for record, usage in zip(records, (first, second), strict=True):
        assert record["tokens"]["total_input"] == record["tokens"]["leaf_segments_sum"] == sum(usage)
        assert min(record["tokens"].values()) >= 0


def test_each_file_and_server_is_a_leaf_of_its_own(tool):
    conversation = Conversation().call()
    files = (
        "Contents of /a/CLAUDE.md (rules):\n\nOne.\n\nContents of /m/MEMORY.md (user's auto-memory):\n\nTwo."
    )
    conversation.messages[0]["content"][0] = reminder(
        f"# claudeMd\n{files}\n# currentDate\nToday's date is 2027-01-04."
    )
    assert {
        each["id"] for each in tool.records([conversation.request()], "--reveal", "names")[0]["segments"]
    } == {
        *(
            "system.builtin",
            "tools.core",
            "mcp.stockroom",
            "task_state.earlier_turns",
            "live_window",
            "overhead",
        ),
        *(
            f"project_context.{name}"
            for name in ("claude_md./a/CLAUDE.md", "memory./m/MEMORY.md", "environment", "date", "skills")
        ),
    }


def test_user_text_code_and_schemas_are_never_taken_for_dynamic(tool):
    stamp, conversation = "2027-01-04T09:00:00Z", Conversation()
    conversation.system[2]["text"] += f"\n```\nlog {stamp}\n```"
    conversation.tools[0]["description"] += stamp
    conversation.ask(f"Today's date is wrong at {stamp}")
    [record] = tool.records([conversation.request()])
    assert (record["tokens"]["dynamic_uncacheable"], record["stability_score"]) == (0, 100)


def test_a_random_id_is_flagged_and_not_removed(tool):
    conversation = Conversation()
    conversation.system[2]["text"] += "\nBuild 9fceb02d0a"
    assert tool.findings([conversation.request()]) == [("random_id", "system[2]")]
    assert "9fceb02d0a" in tool.stabilized([conversation.request()], "--to", "vllm")[0]["system"]


def test_canonical_json_keeps_empty_values_that_mean_something():
    schema = {"title": "", "required": [], "properties": {"title": {}, "b": {"default": "", "enum": []}}}
    assert canonical_schema(schema) == {"properties": {"b": {"default": "", "enum": []}, "title": {}}}


def test_images_count_by_their_dimensions(tool):
    def total(padding):
        png = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", 280, 140) + bytes(padding)
        image = {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png).decode()},
        }
        content = [text("Look."), *([image] if padding else [])]
        return tool.records(
            [{"model": "claude-opus-5-5", "messages": [{"role": "user", "content": content}]}]
        )[0]["tokens"]["total_input"]

    assert total(20) == total(200_000) == total(0) + (280 // 28) * (140 // 28)


def test_a_deferred_tool_costs_nothing_until_it_is_loaded(tool):
    conversation = Conversation()
    first = conversation.request()
    conversation.tools.append(make_tool("mcp__forecast__get", 30) | {"defer_loading": True})
    second = conversation.call().request()
    conversation.call("ToolSearch").messages[-1]["content"][0]["content"] = [
        {"type": "tool_reference", "tool_name": "mcp__forecast__get"}
    ]
    plain, deferred, loaded = (
        each["tokens"]["mcp"] for each in tool.records([first, second, conversation.request()])
    )
    assert plain == deferred < loaded - 300


def test_an_estimate_is_labelled_as_one(tool, letter_tokenizer):
    def method(model, *arguments):
        return tool.records([Conversation(model=model).request()], *arguments)[0]["tokenizer"]["count_method"]

    assert method("house-model") == method("claude-opus-5-5", "--tokenizer", "estimate") == "diff_estimate"
    assert method("house-model", "--tokenizer", letter_tokenizer) == "local_tokenizer"


@needs_ctok
@pytest.mark.parametrize(("version", "frame"), [("3.0", 7), ("4.7", 11), ("4.8", 6)])
def test_the_word_cache_agrees_with_ctok(version, frame):
    from ctok import token_count

    vocabulary = ClaudeVocabulary(version)

    @settings(max_examples=400)
    @given(
        st.text("ab AZ's t\n\t.(é你好\uff0c。190_я\u0301²\ufe0f\u2019\r", min_size=1, max_size=60)
        | st.lists(
            st.sampled_from(
                [*["a", "ABCD", "The", "don", "'", "s", "ll", "re", "T", "7", "4821", ".", "("], " ", "\n"]
            ),
            min_size=1,
        ).map("".join)
        | st.text("a'(). \n\t7", min_size=1, max_size=12)
        | st.text(string.printable[:97], min_size=1)
        | st.text(min_size=1)
    )
    def agrees(content):
        assert vocabulary.count(content) == token_count(content, version) - frame

    agrees()


@needs_ctok
@pytest.mark.parametrize("version", ["3.0", "4.7", "4.8"])
def test_long_base64_is_estimated_within_one_percent_and_all_else_is_exact(version):
    from ctok import token_count

    counting, data = EncodedTextCounter(version), random.Random(7).randbytes(12_000)

    def error(content):
        return counting.count(content) / (token_count(content, version) - token_count("a", version) + 1) - 1

    for encode in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes):
        assert 0 < abs(error(f"Here: {encode(data).decode()}.")) < 0.01
    assert error(base64.b64encode(data[:4000]).decode()) == 0
    assert error(base64.b64encode(data[:3000] + bytes(3000)).decode()) == 0
    assert error(base64.b64encode(prose("encoded", 150).encode()).decode()) == 0
    assert error(data[:4000].hex()) == 0
    assert error("src/greenhouse/WateringPlanFactoryProvider " * 200) == 0


def test_the_order_of_servers_instructions_does_not_move_their_hash(tool):
    def mcp_hash(*names):
        conversation = Conversation()
        conversation.messages[0]["content"].insert(
            0,
            reminder("# MCP Server Instructions\n\n" + "\n\n".join(f"## {name}\nUse it." for name in names)),
        )
        return tool.records([conversation.request()])[0]["key"]["mcp_descriptor_hmac"]

    assert mcp_hash("alpha", "beta") == mcp_hash("beta", "alpha") != mcp_hash("alpha")


@pytest.mark.parametrize(
    ("line", "is_dynamic"),
    [
        ("The shop opens at 09:00:00.", False),
        ("The time is 09:01 AM", True),
        ("January 4, 2027 9:01", True),
        ("Session ID: abc123def1", True),
    ],
)
def test_a_time_of_day_is_dynamic_only_as_the_present_one(line, is_dynamic):
    assert sections.cut_system(line)[0].is_dynamic == is_dynamic
