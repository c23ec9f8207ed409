"""The CI gate."""

import gzip
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from fixtures.traffic import GATEWAY, Conversation, attribution
from fixtures.traffic import tool as a_tool
from fixtures.transcripts import Session
from tests.support import FIXTURES, read_lines, staged

HEALTHY, BROKEN = FIXTURES / "healthy.jsonl", FIXTURES / "captures.jsonl"
BROKEN_RULES = {"tool_order_changed", "tool_added", "dynamic_system_value"}


def rules(tool, capture, *arguments, code=1):
    return {
        each["rule"] for each in tool.json("check", tool.write(capture), *arguments, code=code)["violations"]
    }


def test_exit_0_on_a_healthy_capture(tool):
    assert "passed" in tool.run("check", HEALTHY).stdout


def test_exit_1_on_avoidable_misses(tool):
    assert rules(tool, BROKEN) == BROKEN_RULES


def test_exit_1_on_a_request_that_the_target_would_refuse(tool):
    assert rules(tool, [Conversation(model="claude-sonnet-4-5").request()]) == {"illegal_role"}


@pytest.mark.parametrize("content", ["", HEALTHY.read_text() + "{oops\n"], ids=["empty", "partly unreadable"])
def test_exit_2_on_an_unusable_capture(tool, content):
    assert "passed" not in tool.run("check", tool.write(content), code=2).stdout


def test_expected_misses_fail_only_when_asked(tool):
    capture = staged(Conversation(), lambda conversation: None, after=900)
    assert rules(tool, capture, code=0) == set()
    assert rules(tool, capture, "--fail-on", "ttl_expired") == {"ttl_expired"}
    assert rules(tool, BROKEN, "--allow", "tool_added,tool_order_changed") == {"dynamic_system_value"}


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        (["--min-hit-rate", "0.9"], "min_hit_rate"),
        (["--max-tokens", "tools=1000"], "max_tokens"),
        (["--max-tokens", "mcp.stockroom=500"], "max_tokens"),
        (["--max-tokens", "mcp.*=500"], "max_tokens"),
    ],
)
def test_budgets(tool, arguments, rule):
    assert rules(tool, HEALTHY, *arguments) == {rule}
    tool.run(
        "check", HEALTHY, "--min-hit-rate", 0.8, "--min-score", 100, "--max-tokens", "mcp.stockroom=2000"
    )


@pytest.mark.parametrize(
    ("name", "table"), [("prefix-audit.toml", "check"), ("pyproject.toml", "tool.prefix-audit.check")]
)
def test_budgets_come_from_a_file_and_flags_outrank_it(tool, name, table):
    tool.write(f"[{table}]\nmin-score = 99\nallow = {list(BROKEN_RULES)}\n", name)
    assert rules(tool, BROKEN) == {"min_score"}
    tool.run("check", BROKEN, "--min-score", 90)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("[check]\nmin_scor = 1", "min_scor"),
        ("[check]\nallow = ['tool_aded']", "tool_aded"),
        ("[check.max_tokens]\ntols = 1", "tols"),
        ("[providers.vllm]\nblok = 1", "blok"),
    ],
)
def test_a_misspelt_key_is_named(tool, content, named):
    tool.write(content, "prefix-audit.toml")
    assert named in tool.run("check", HEALTHY, code=2).stderr


@pytest.mark.skipif(not os.environ.get("SARIF_SCHEMA"), reason="needs the SARIF 2.1.0 schema (SARIF_SCHEMA)")
def test_sarif_is_valid(tool):
    schema = json.loads(Path(os.environ["SARIF_SCHEMA"]).read_bytes())
    for capture in (HEALTHY, tool.write(BROKEN.read_text() + "{\n")):
        jsonschema.validate(
            json.loads(tool.run("check", capture, "--format", "sarif", code=None).stdout), schema
        )


def test_each_ci_format_carries_every_violation(tool):
    def output(format):
        return tool.run(
            "check", tool.write(BROKEN.read_text(), "a,b.jsonl").name, "--format", format, code=1
        ).stdout

    assert {each["ruleId"] for each in json.loads(output("sarif"))["runs"][0]["results"]} == BROKEN_RULES
    assert {
        case.get("name") for case in ElementTree.fromstring(output("junit")).findall(".//testcase[failure]")
    } == BROKEN_RULES
    assert "::error file=a%2Cb.jsonl,line=9,title=tool_added::" in output("github")
    assert all(f"`{rule}`" in output("markdown") for rule in BROKEN_RULES)


def test_a_400_fails_unless_a_retry_got_past_it(tool):
    conversation = Conversation()
    capture = [conversation.request(), conversation.call().request(status=400, error="prompt is too long")]
    assert rules(tool, capture) == {"refused"}
    assert rules(tool, [*capture, conversation.request()], code=0) == set()


@pytest.mark.parametrize(
    ("name", "content"),
    [("old.log.2.gz", gzip.compress(HEALTHY.read_bytes())[:60]), ("odd.jsonl", b'{"a":1}\n')],
    ids=["cut off", "unknown"],
)
def test_a_broken_capture_in_a_folder_exits_2_and_a_saved_report_does_not(tool, name, content):
    tool.write(HEALTHY.read_text(), "logs/good.jsonl")
    for report in ("logs/report.json", "logs/report.jsonl"):
        tool.run("profile", HEALTHY, "-o", report)
    tool.run("check", "logs")
    tool.write(content, f"logs/{name}")
    tool.run("check", "logs", code=2)


def turns(count, conversation=None, **details):
    conversation = conversation or Conversation()
    return [conversation.call().request(**details) for _ in range(count)]


def unchecked(tool, capture, *arguments):
    gate = tool.json("check", tool.write(capture), *arguments, code=2)
    assert not gate["passed"]
    return " ".join(each["message"] for each in gate["unchecked"])


@pytest.mark.parametrize("status", [400, 401, 429, 529])
def test_a_capture_in_which_nothing_was_served_never_passes(tool, status):
    assert "No request was served" in unchecked(tool, turns(3, status=status), "--allow", "refused")


def test_failures_count_against_the_capture_unless_they_are_retries(tool):
    conversation = Conversation()
    assert "3 of 4 requests" in unchecked(tool, [conversation.request(), *turns(3, conversation, status=401)])
    conversation = Conversation()
    retried = [*(conversation.request(status=529) for _ in range(4)), conversation.request()]
    tool.run("check", tool.write(retried), "--min-hit-rate", 0)
    conversation.call()
    tool.run("check", tool.write([*retried, *(conversation.request(status=529) for _ in range(4))]))


def continuations(count):
    body = {"model": "gpt-5", "input": [{"role": "user", "content": "And the sage?"}]}
    url = "https://api.openai.com/v1/responses"
    return [
        {"request": {"url": url, "body": body | {"previous_response_id": f"resp_lost{number}"}}}
        for number in range(count)
    ]


def test_half_of_the_requests_must_be_judged_and_the_rest_are_named(tool):
    assert "3 of 5 requests" in unchecked(tool, [*turns(2), *continuations(3)])
    assert (
        "2 of 4 requests" in tool.json("check", tool.write([*turns(2), *continuations(2)]))["not_compared"][0]
    )


def test_a_problem_is_exit_1_however_little_else_was_judged(tool):
    capture = [*staged(Conversation(), lambda conversation: conversation.tools.pop()), *continuations(5)]
    assert rules(tool, capture) == {"tool_removed"}


@pytest.mark.parametrize("option", [("--since", "2027-01-01"), ("--until", "2027-02-01")])
def test_a_period_cannot_drop_requests_that_have_no_time(tool, option):
    capture = staged(Conversation(), lambda conversation: conversation.tools.pop())
    del capture[-1]["request"]["timestamp"], capture[-1]["response"]["timestamp"]
    assert "1 request without a time" in unchecked(tool, capture, *option)


def test_a_budget_for_a_server_must_match_one(tool):
    conversation = Conversation()
    assert "mcp.stokroom" in unchecked(tool, [conversation.request()], "--max-tokens", "mcp.stokroom=9000")
    conversation.tools[5:], conversation.messages[1:] = [], []
    assert "mcp.*" in unchecked(tool, [conversation.request()], "--max-tokens", "mcp.*=9000")
    conversation.tools.append(a_tool("mcp__stockroom__get_item", 80) | {"defer_loading": True})
    tool.run("check", tool.write([conversation.request()]), "--max-tokens", "mcp.stockroom=100")
    assert "needs --baseline" in tool.run("check", HEALTHY, "--max-growth", 0.1, code=2).stderr


def transcript(tool):
    return Session().prompt().call().call().call().answer().write(tool.folder / "projects")


def logged_by_a_gateway(alter, *, has_usage=True):
    def row(record):
        body, reply = record["request"]["body"], record["response"]["body"]
        usage = reply["usage"] if has_usage else {}
        alter(body)
        return {
            "call_type": "anthropic_messages",
            "id": reply["id"],
            "startTime": record["request"]["timestamp"],
            "model": body["model"],
            "status": "success",
            "messages": body["messages"],
            "model_parameters": {"tools": body["tools"]},
            "response": {"usage": usage},
        }

    return list(map(row, read_lines(HEALTHY)))


def truncate(body):
    body["messages"].insert(0, {"role": "system", "content": "You ... (litellm_truncated 900 chars)"})


PARTIAL_LOGS = {
    "transcript": transcript,
    "no system prompt": lambda tool: logged_by_a_gateway(lambda body: None),
    "truncated": lambda tool: logged_by_a_gateway(truncate),
}


@pytest.mark.parametrize("log", PARTIAL_LOGS)
def test_a_partial_log_supports_only_what_its_usage_shows(tool, log):
    capture = tool.write(PARTIAL_LOGS[log](tool))
    tool.run("check", capture, "--min-hit-rate", 0.5, "--max-tokens", "total_input=90000")
    assert rules(tool, capture, "--max-tokens", "total_input=900") == {"max_tokens"}
    for budget in (
        ("--max-tokens", "system_total=90000"),
        ("--max-tokens", "mcp.*=90000"),
        ("--min-score", 1),
        ("--fail-on", "illegal_role"),
        ("--baseline", FIXTURES / "baseline.json"),
        ("--baseline", "new.json", "--update-baseline"),
    ):
        assert "does not hold in full" in unchecked(tool, capture, *budget)
    assert not Path("new.json").exists()


def test_a_log_with_neither_its_system_prompt_nor_usage_is_not_judged(tool):
    capture = logged_by_a_gateway(lambda body: None, has_usage=False)
    assert "cannot be told" in unchecked(tool, capture)
    assert "total_input leaves out" in unchecked(tool, capture, "--max-tokens", "total_input=90000")
    assert "min_hit_rate leaves out" in unchecked(tool, capture, "--min-hit-rate", 0)


def test_a_likely_cause_fails_nothing_and_a_stated_one_fails(tool):
    session = Session().prompt().call().call().answer().prompt(permission_mode="plan").rebuild().answer()
    folder = session.write(tool.folder / "projects")
    [likely] = [each for each in tool.summary(folder)["misses"] if each["likely"]]
    gate = tool.json("check", folder, "--fail-on", likely["code"])
    assert "only likely" in gate["not_compared"][0]
    session.prompt().rebuild(reason="system_changed").answer().write(folder)
    assert rules(tool, folder) == {"system_changed"}


def test_a_log_of_misses_that_it_cannot_explain_does_not_pass(tool):
    session = Session().prompt().call()
    for _ in range(3):
        session.rebuild().call()
    assert "3 of 4 requests" in unchecked(tool, session.write(tool.folder / "projects"))


def test_caching_that_is_asked_for_and_never_happens_fails(tool):
    conversation = Conversation()
    assert rules(
        tool, [conversation.call().request(usage=(total, 0, 0)) for total in (6500, 6900, 7300)]
    ) == {"never_cached"}


@pytest.mark.parametrize("name", ["proxy.log", "proxy.txt", "proxy"])
def test_a_log_that_a_folder_passes_over_exits_2(tool, name):
    tool.write(HEALTHY.read_text(), "logs/good.jsonl")
    tool.write("Notes on the model and its messages.", "logs/notes.txt")
    tool.run("check", "logs")
    tool.write("".join(f"INFO sending {each['request']['body']}\n" for each in turns(2)), f"logs/{name}")
    tool.run("check", "logs", code=2)


FORMATS = ["table", "json", "sarif", "junit", "github", "markdown"]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_has_the_figure_that_met_or_broke_each_budget(tool, format):
    conversation = Conversation()
    capture = tool.write(
        [conversation.request(usage=(4, 6000, 0)), conversation.call().request(usage=(4, 400, 6000))]
    )
    # 6,000 of 12,408 tokens were read.
    for least, most, code, phrases in (
        (0.48, 6404, 0, ["48.4%, which meets the budget of 48.0%", "6,404 tokens, within"]),
        (0.484, 6403, 1, ["48.36%, below the budget of 48.40%", "6,404 tokens, over"]),
    ):
        budgets = "--min-hit-rate", least, "--max-tokens", f"total_input={most}"
        output = tool.run("check", capture, *budgets, "--format", format, code=code).stdout
        assert all(each in output.replace("%25", "%") for each in phrases)


def test_the_figure_leaves_out_conditional_misses_and_says_so(tool):
    conversation = Conversation()
    conversation.url, capture = GATEWAY, []
    for cch in ("1a2b3", "4c5d6", "7e8f9"):
        conversation.system[0] = attribution(cch=cch)
        capture.append(conversation.call().request())
    gate = tool.json("check", tool.write(capture), "--min-hit-rate", 0.6, "--min-score", 99)
    assert gate["summary"]["totals"]["hit_rate"] < 0.6 <= gate["budgets"][1]["value"]
    assert all("without conditional misses" in each["message"] for each in gate["budgets"])


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_says_what_was_not_checked(tool, format):
    output = tool.run("check", tool.write(turns(2, status=401)), "--format", format, code=2).stdout
    assert "No request was served" in output and "prefix-audit: passed" not in output
    if format == "sarif":
        assert not json.loads(output)["runs"][0]["invocations"][0]["executionSuccessful"]
    if format == "junit":
        assert ElementTree.fromstring(output).find("testsuite").get("errors") == "1"
