"""One test for each item on the checklists of the three articles that define the product."""

import json

import pytest

from fixtures.traffic import Conversation, attribution, claude_md, server_tools, text
from fixtures.traffic import tool as make_tool
from tests.support import staged


def keys_around(tool, change, *arguments):
    before, after = tool.records(staged(Conversation(), change), *arguments)[1:]
    changed = {name for name in before["key"] if before["key"][name] != after["key"][name]}
    return changed, before["cache"]["stable_prefix_hmac"] == after["cache"]["stable_prefix_hmac"]


def append_system(line):
    def change(conversation):
        conversation.system[2] = text(
            conversation.system[2]["text"].partition("\n@")[0] + f"\n@ {line}", marked=True
        )

    return change


def new_attribution(conversation):
    conversation.system[0] = attribution("fff", cch="9c1d2")


def test_anthropic_request_has_no_illegal_system_role(tool):
    body = {
        "model": "claude-sonnet-4-5",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
    }
    [result] = tool.stabilized([body], "--to", "anthropic")
    assert [message["role"] for message in result["messages"]] == ["user"]
    assert result["system"][0]["text"] == "Be brief."


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        (["--to", "openai-compatible"], lambda body: body["messages"][0]["role"] == "system"),
        (["--to", "openai"], lambda body: body["messages"][0]["role"] == "developer"),
        (["--to", "openai", "--dialect", "responses"], lambda body: "plant records" in body["instructions"]),
        (["--to", "anthropic-compatible"], lambda body: "plant records" in body["system"][-1]["text"]),
    ],
)
def test_system_instructions_land_where_the_target_wants_them(tool, arguments, place):
    assert place(tool.stabilized([Conversation().body()], *arguments)[0])


def test_stable_prefix_hash_survives_a_new_attribution_fingerprint(tool):
    assert keys_around(tool, new_attribution, "--provider", "local") == (set(), True)


def test_an_added_tool_moves_only_the_tool_hash(tool):
    assert keys_around(tool, lambda conversation: conversation.tools.append(make_tool("Write"))) == (
        {"tool_schema_hmac"},
        False,
    )


def test_shuffled_mcp_servers_keep_the_descriptor_hash(tool):
    conversation = Conversation()
    conversation.tools += server_tools("forecast")
    first = conversation.request()
    conversation.call().tools[5:] = conversation.tools[:4:-1]
    before, after = tool.records([first, conversation.request()])
    assert before["key"] == after["key"]


def test_shuffled_tools_keep_the_canonical_hash(tool):
    assert keys_around(tool, lambda conversation: conversation.tools.reverse()) == (set(), True)


def test_a_new_parameter_moves_the_tool_hash(tool):
    def change(conversation):
        conversation.tools[1]["input_schema"]["properties"]["timeout"] = {"type": "number"}

    assert keys_around(tool, change) == ({"tool_schema_hmac"}, False)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("/tmp/run-81f3/out", "/tmp/run-77aa/out"),
        ("/var/folders/ab/T/x", "/var/folders/cd/T/y"),
        ("2027-01-04T09:00:00Z", "2027-01-05T10:11:12Z"),
        ("550e8400-e29b-41d4-a716-446655440000", "650e8400-e29b-41d4-a716-446655440001"),
        ("session_abc123", "session_xyz789"),
    ],
)
def test_dynamic_values_keep_the_stable_hash(tool, before, after):
    conversation = Conversation()
    append_system(before)(conversation)
    first, second = tool.records(staged(conversation, append_system(after)))[1:]
    assert first["cache"]["stable_prefix_hmac"] == second["cache"]["stable_prefix_hmac"]
    assert second["cache"]["miss_reason"] == "dynamic_system_value"


def test_a_dynamic_block_before_the_breakpoint_lowers_the_score(tool):
    conversation = Conversation()
    clean = conversation.request()
    append_system("2027-01-04T09:00:00Z")(conversation)
    [healthy], [risky] = tool.records([clean]), tool.records([conversation.request()])
    assert healthy["stability_score"] == 100
    # Two of the three markers come after the line.
    assert risky["score_terms"]["cache_boundary_risk"] == pytest.approx(2 / 3, abs=1e-4)
    assert risky["stability_score"] == pytest.approx(100 - 10 * 2 / 3, abs=0.01)


@pytest.mark.parametrize("provider", ["bedrock", "vllm", "local"])
def test_reserved_keywords_and_roles_are_gone_for_each_profile(tool, provider):
    [body] = tool.stabilized([Conversation(model="claude-sonnet-4-5").call().body()], "--to", provider)
    assert "x-anthropic-billing-header" not in json.dumps(body)
    assert {message["role"] for message in body["messages"]} == {"user", "assistant"}


def test_hit_rate_and_tokens_are_compared_before_and_after_normalizing(tool):
    capture = tool.write(staged(Conversation(), new_attribution))
    result = tool.json("simulate", capture, "--provider", "anthropic-compatible")
    after = next(each["after"] for each in result["scenarios"] if each["name"] == "strip_attribution")
    assert after["hit_rate"] > 0.6 > 0.4 > result["before"]["hit_rate"]
    assert after["read_tokens"] > result["before"]["read_tokens"]
    assert after["write_tokens"] < result["before"]["write_tokens"]
    assert result["summary"]["totals"]["ttft_ms_hit"] is None


def test_attribution_change_is_reported_as_dynamic_attribution_block(tool):
    assert (
        tool.reasons(staged(Conversation(), new_attribution), "--provider", "local")[-1]
        == "dynamic_attribution_block"
    )


def test_reordered_tools_give_no_canonical_diff(tool):
    result = tool.diff(*staged(Conversation(), lambda conversation: conversation.tools.reverse())[1:])
    assert (result["changes"], result["miss_reason"], result["cured_by_stabilizing"]) == (
        [],
        "tool_order_changed",
        True,
    )


def test_diff_locates_a_schema_change_in_its_tool(tool):
    def change(conversation):
        conversation.tools[1]["input_schema"]["properties"]["note"]["type"] = "number"

    [record] = tool.diff(*staged(Conversation(), change)[1:], "--reveal", "names")["changes"]
    assert (record["segment"], record["change_type"], record["metadata"]["tool_name"]) == (
        "tools",
        "tool_changed",
        "Bash",
    )
    assert record["metadata"]["fields"] == [
        {"path": "input_schema.properties.note.type", "change": "changed"}
    ]


def test_diff_locates_a_claude_md_change_in_project_context(tool):
    def change(conversation):
        conversation.messages[0]["content"][0] = claude_md("Pots are counted one by one.")

    [record] = tool.diff(*staged(Conversation(), change)[1:])["changes"]
    assert (record["segment"], record["change_type"]) == ("project_context", "project_context_changed")
    assert (record["metadata"]["lines_removed"], record["metadata"]["lines_added"]) == (1, 1)


def test_prompt_text_is_never_written_to_disk(tool, scratch_home, monkeypatch):
    monkeypatch.delenv("PREFIX_AUDIT_KEY")
    capture = tool.write(staged(Conversation(), append_system("x")))
    tool.run("profile", capture, "-o", "out.json")
    written = [path for path in tool.folder.rglob("*") if path.is_file() and path != capture]
    assert {path.name for path in written} == {"out.json", "key.json"}
    assert not any("seedling" in path.read_text() for path in written)


def test_expected_and_actual_hits_are_told_apart(tool):
    conversation = Conversation()
    capture = [
        conversation.request(usage=(3, 7000, 0)),
        conversation.call().request(usage=(3, 7400, 0)),
        conversation.call().request(),
    ]
    _, missed, unrecorded = (record["cache"] for record in tool.records(capture))
    assert (missed["expected_hit"], missed["actual_hit"], missed["miss_reason"]) == (
        True,
        False,
        "provider_side",
    )
    assert (unrecorded["expected_hit"], unrecorded["actual_hit"], unrecorded["miss_reason"]) == (
        True,
        "unknown",
        None,
    )
    assert unrecorded["read_tokens"] is unrecorded["write_tokens"] is unrecorded["token_source"] is None
