"""The client's capture and the upstream one: each exchange is billed once, and each miss has an author."""

import copy
import random

import pytest

from fixtures.traffic import ANTHROPIC, GATEWAY, Conversation, prose, text

USAGE = [(3, 5000, 0), (3, 400, 5000), (3, 410, 5400), (3, 420, 5810)]


def client_side(usage=(None,) * 4, change=lambda conversation, turn: None, after=8.0):
    conversation, records = Conversation(), []
    conversation.url = GATEWAY
    for turn, counts in enumerate(usage):
        change(conversation, turn)
        records.append(conversation.request(after, usage=counts))
        conversation.call()
    return records


def sent_on(records, rewrite=lambda body, turn: None, *, keeps_ids=True, url=ANTHROPIC):
    records = copy.deepcopy(records)
    for turn, record in enumerate(records):
        request, response = record["request"], record["response"]
        request["url"], request["timestamp"] = url, request["timestamp"] + 0.05
        response["timestamp"] -= 0.05
        if not keeps_ids:
            response["body"]["id"] += "0"
            response["headers"]["request-id"] += "0"
        rewrite(request["body"], turn)
    return records


def blocks(body):
    return [*body["system"], *(block for message in body["messages"] for block in message["content"])]


def drop_markers(body, turn):
    for block in blocks(body):
        block.pop("cache_control", None)


def hoist(body, turn):
    marker = body["messages"][-1]["content"][-1].pop("cache_control")
    body["system"] += [
        block for each in body["messages"] if each["role"] == "system" for block in each["content"]
    ]
    body["messages"] = [each for each in body["messages"] if each["role"] != "system"]
    body["messages"][-1]["content"][-1]["cache_control"] = marker


def shuffle_tools(body, turn):
    random.Random(turn).shuffle(body["tools"])


def reverse_keys(body, turn):
    for each in body["tools"]:
        each["input_schema"] = dict(reversed(each["input_schema"].items()))


def drop_lifetime(body, turn):
    for block in blocks(body):
        block.get("cache_control", {}).pop("ttl", None)


def remind(conversation, turn):
    conversation.messages.append({"role": "system", "content": [text(prose(turn, 4))]})


def blame(tool, *captures):
    records = tool.records(*map(tool.write, captures))
    return [(each["cache"]["miss_reason"], each["cache"]["introduced_by"]) for each in records]


@pytest.mark.parametrize("keeps_ids", [True, False])
@pytest.mark.parametrize("usage", [USAGE, [None] * 4])
@pytest.mark.parametrize("order", [1, -1])
def test_each_exchange_is_billed_once(tool, keeps_ids, usage, order):
    client = client_side(usage)
    upstream = tool.write(sent_on(client, keeps_ids=keeps_ids))
    both = tool.summary(*[tool.write(client), upstream][::order])["totals"]
    assert both["requests"] == 4 and both["cost_usd"] == tool.summary(upstream)["totals"]["cost_usd"] > 0


def test_the_same_traffic_at_another_time_or_provider_is_not_paired(tool):
    client = client_side(USAGE)
    later = sent_on(client, keeps_ids=False)
    for record in later:
        record["request"]["timestamp"] += 60
    bedrock = "https://bedrock-runtime.us-east-1.amazonaws.com/model/claude-opus-5-5/invoke"
    for one, other in [(client, later), (sent_on(client), sent_on(client, keeps_ids=False, url=bedrock))]:
        assert len(blame(tool, one, other)) == 8


def test_a_log_that_begins_late_shows_no_change_of_model_route_or_tools(tool):
    def rename(body, turn):
        reverse_keys(body, turn)
        body["model"] = "claude-opus-5-5"

    client = client_side(USAGE, lambda conversation, turn: setattr(conversation, "model", "best"))
    for record in client:
        record["response"]["headers"]["x-litellm-model-id"] = "deployment"
    upstream = sent_on(client[2:], rename)
    for record in upstream:
        record["response"]["headers"]["anthropic-organization-id"] = "account"
        del record["response"]["headers"]["x-litellm-model-id"]
    records = tool.records(client, tool.write(upstream))
    assert len({(each["model"], each["route"]) for each in records}) == 1
    assert [each["cache"]["miss_reason"] for each in records] == ["cold_start", None, None, None]


def test_each_miss_is_put_down_to_its_side(tool):
    client = client_side(change=lambda conversation, turn: turn == 2 and conversation.tools.reverse())
    assert blame(tool, client, sent_on(client))[1:] == [
        (None, None),
        ("tool_order_changed", "client"),
        (None, None),
    ]
    client = client_side()
    assert set(blame(tool, client, sent_on(client, shuffle_tools))[1:]) == {("tool_order_changed", "gateway")}
    assert set(blame(tool, client, sent_on(client, drop_markers))[1:]) == {("no_breakpoint", "gateway")}


@pytest.mark.parametrize(("pause", "side"), [(600, "gateway"), (4000, "client")])
def test_an_expiry_is_the_gateways_only_if_the_lifetime_asked_for_would_have_held(tool, pause, side):
    def ask_for_an_hour(conversation, turn):
        for marker in (conversation.marker, *(each["cache_control"] for each in conversation.system[1:])):
            marker["ttl"] = "1h"

    client = client_side(change=ask_for_an_hour, after=pause)
    assert blame(tool, client, sent_on(client, drop_lifetime))[-1] == ("ttl_expired", side)


@pytest.mark.parametrize(
    ("rewrite", "code", "is_costly"),
    [
        (drop_markers, "markers_dropped", True),
        (hoist, "system_messages_hoisted", True),
        (shuffle_tools, "tools_reordered", True),
        (reverse_keys, "keys_reordered", False),
        (lambda body, turn: body["system"].pop(0), "attribution_dropped", False),
        (lambda body, turn: body["system"].append(text(f"Request {turn}.")), "system_edited", True),
    ],
)
def test_a_diff_says_what_the_gateway_does_and_what_that_costs(tool, rewrite, code, is_costly):
    client = client_side(change=remind)
    upstream = sent_on(client, rewrite)
    altered, faithful = (tool.summary(each)["totals"]["cost_usd"] for each in (upstream, sent_on(client)))
    for sides in ((client, upstream), (upstream, client)):
        found = tool.diff(*sides)["gateway"]
        assert [(each["code"], each["requests"]) for each in found["alterations"]] == [(code, 4)]
        assert found["alterations_usd"] == pytest.approx(altered - faithful, abs=2e-4)
        assert bool(found["misses"]) == is_costly == (altered > 1.1 * faithful)
        one = tool.diff(*(each[2:3] for each in sides))
        assert [each["code"] for each in one["gateway"]["alterations"]] == [code] and not one["miss_reason"]
    assert code in tool.run("diff", tool.write(client), tool.write(upstream), "--exit-code", code=1).stdout


def test_dropped_markers_are_priced_against_the_recorded_bill(tool):
    client = client_side([(sum(each), 0, 0) for each in USAGE])
    upstream = sent_on(client, drop_markers)
    recorded, cached = (
        tool.summary(each)["totals"]["cost_usd"] for each in (upstream, sent_on(client_side(USAGE)))
    )
    assert tool.diff(client, upstream)["gateway"]["alterations_usd"] == pytest.approx(
        recorded - cached, rel=0.05
    )


def test_two_bare_bodies_show_dropped_markers(tool):
    client = client_side()
    bodies = (each[-1]["request"]["body"] for each in (client, sent_on(client, drop_markers)))
    diff = tool.diff(*bodies, "--provider", "anthropic")
    assert diff["gateway"]["tokens_at_risk"] == pytest.approx(diff["after_tokens"], rel=0.15)
    assert diff["gateway"]["usd_at_risk"] > 0


def test_a_faithful_gateway_changes_nothing(tool):
    client = client_side(USAGE)
    sides = tool.write(client), tool.write(sent_on(client))
    for pair in (sides, [f"{each}:2" for each in sides]):
        assert "It changes nothing" in tool.run("diff", *pair, "--exit-code").stdout
    assert tool.json("diff", f"{sides[0]}:1", f"{sides[0]}:2")["gateway"] is None


def test_a_scrubbed_copy_is_no_second_exchange(tool):
    capture = tool.write(client_side(USAGE))
    scrubbed = tool.write(capture.read_text().replace("gardener", "somebody"))
    assert tool.summary(capture, scrubbed)["totals"]["requests"] == 4
