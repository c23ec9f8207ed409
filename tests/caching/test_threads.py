"""Which request continues which."""

import copy

import pytest

from fixtures.traffic import Conversation, claude_md, text


def anonymous(capture):
    """Bare bodies, with no session, time or response."""
    return [
        {key: value for key, value in each["request"]["body"].items() if key != "metadata"}
        for each in capture
    ]


@pytest.fixture(params=[list, anonymous], ids=["exchanges", "anonymous bodies"])
def form(request):
    return request.param


def in_order(capture):
    for second, record in enumerate(capture):
        record["request"]["timestamp"] = record["response"]["timestamp"] = 1e9 + second
    return capture


def test_parallel_subagents_in_one_session(tool, form):
    talks = [Conversation(f"Check bench {name}.", name) for name in "abc"]
    for conversation in talks:
        conversation.session = talks[0].session
    capture = [conversation.request() for conversation in talks] + [
        talks[index].call().request() for index in (1, 2, 0, 2)
    ]
    assert tool.predecessors(form(in_order(capture))) == [None, None, None, 2, 3, 1, 5]


def test_two_forks_continue_the_same_request(tool, form):
    conversation = Conversation()
    capture = [conversation.request(), conversation.call().request()]
    for name in "bc":
        fork = Conversation(name=name)
        fork.messages = copy.deepcopy(conversation.messages)
        capture.append(fork.ask(f"Try {name}.").request())
    records = tool.records(form(in_order(capture)))
    assert [each["previous"]["line"] for each in records[1:]] == [1, 2, 2]
    assert [each["cache"]["miss_reason"] for each in records[1:]] == [None] * 3


def test_equal_prompts_in_two_sessions_are_two_threads(tool, form):
    one, other = Conversation(), Conversation(name="b")
    capture = [one.request(), one.call().request(), other.request(), other.call().request()]
    assert tool.predecessors(form(in_order(capture))) == [None, 1, None, 3]


def test_a_failed_attempt_is_continued_by_nothing(tool):
    conversation = Conversation()
    records = tool.records(
        [
            conversation.request(),
            conversation.call().request(status=529),
            conversation.request(),
            conversation.call().request(),
        ]
    )
    assert [each["previous"] and each["previous"]["line"] for each in records] == [None, 1, 1, 3]
    assert (
        records[1]["status"],
        records[1]["cache"]["expected_hit"],
        records[1]["cache"]["miss_reason"],
    ) == (529, None, None)


def test_compaction_continues_the_last_turn_not_the_summary_call(tool, form):
    conversation = Conversation()
    capture = [
        conversation.request(),
        conversation.call().request(),
        conversation.ask("Your task is to create a detailed summary.").request(),
    ]
    summary = text("This session is being continued from a previous conversation. The timer fires twice.")
    conversation.messages = [{"role": "user", "content": [claude_md(), summary]}]
    capture += [conversation.request(), conversation.call().request()]
    assert tool.predecessors(form(capture)) == [None, 1, 2, 2, 4]
    assert tool.reasons(form(capture), "--provider", "anthropic") == [
        "cold_start",
        None,
        None,
        "compaction",
        None,
    ]


def test_a_sliding_window_is_still_one_thread(tool, form):
    conversation = Conversation()
    capture = [conversation.call().call().request()]
    for _ in range(2):
        del conversation.messages[2:4]
        capture.append(conversation.call().request())
    assert tool.predecessors(form(capture)) == [None, 1, 2]
    assert tool.reasons(form(capture))[1:] == ["history_changed"] * 2


def test_lines_written_out_of_order_keep_their_order_in_the_output(tool):
    conversation = Conversation()
    first, second = conversation.request(), conversation.call().request()
    assert tool.predecessors([second, first]) == [2, None]


def continuation(conversation, parent):
    record = conversation.request(usage=(3, 60, 7000))
    thread = {"type": "continue", "previous_message_id": parent}
    record["request"]["body"] = {
        "model": conversation.model,
        "thread": thread,
        "messages": [{"role": "user", "content": "More."}],
    }
    return record


def test_a_thread_continuation_is_rebuilt(tool):
    conversation = Conversation()
    first = conversation.request(usage=(3, 7000, 0))
    before, after = tool.records([first, continuation(conversation, first["response"]["body"]["id"])])
    assert (after["previous"]["line"], after["cache"]["miss_reason"], after["incomplete"]) == (1, None, False)
    assert after["key"] == before["key"]


def test_a_continuation_without_its_start_is_incomplete_and_no_miss(tool):
    [record] = tool.records([continuation(Conversation(), "msg_elsewhere")])
    assert (record["incomplete"], record["cache"]["miss_reason"], record["tokens"]["tools"]) == (
        True,
        None,
        None,
    )


def test_an_edited_last_reply_is_a_change_and_no_fork(tool, form):
    conversation = Conversation()
    capture = [conversation.request(), conversation.ask().request()]
    conversation.messages[2]["content"][0]["text"] = "Shorter."
    capture.append(conversation.ask("And the sage?").request())
    assert (tool.predecessors(form(capture)), tool.reasons(form(capture))[-1]) == (
        [None, 1, 2],
        "history_changed",
    )


def test_a_start_with_the_same_prompt_is_compared_though_its_tools_differ(tool, form):
    other = Conversation(name="b")
    del other.tools[0]
    assert tool.reasons(form([Conversation().request(), other.request(after=20)]))[-1] == "tool_removed"
