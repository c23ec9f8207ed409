"""Each gateway's log gives the request, the usage, the route and the owner, and says what it cannot show."""

import csv
import gzip
import hashlib
import io
import json

import pytest

from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import CREDENTIAL, Exchange, Skipped
from prefix_audit.captures.formats import FORMATS
from prefix_audit.captures.inputs import find_inputs
from prefix_audit.captures.spans import split
from tests.reading.exchange import (
    BODY,
    ISO,
    MESSAGES,
    MODEL,
    REPLY_ID,
    SYSTEM,
    TIME,
    USAGE,
    PlainNames,
    http,
)

CHAT_USAGE = {
    "prompt_tokens": 5000,
    "completion_tokens": 7,
    "cache_read_input_tokens": 4000,
    "cache_creation_input_tokens": 990,
}
UUID = "0b5c1d1e-7f00-4000-8000-00000000000a"


def counts(exchange):
    usage = exchange.reply.usage
    return usage.total, usage.read, usage.write, usage.output


def as_csv(rows, delimiter=","):
    file = io.StringIO()
    writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
    writer.writeheader()
    for row in rows:
        writer.writerow({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()})
    return file.getvalue()


LITELLM = {
    "call_type": "anthropic_messages",
    "startTime": TIME,
    "model": MODEL,
    "model_id": "east",
    "status": "success",
    "metadata": {
        "usage_object": CHAT_USAGE,
        "user_api_key_alias": "potting-shed",
        "user_api_key_team_alias": "ferns",
    },
}
PAYLOAD = LITELLM | {
    "id": REPLY_ID,
    "response_cost": 0.25,
    "messages": [{"role": "system", "content": SYSTEM}, *MESSAGES],
    "model_parameters": {"max_tokens": 50},
}
SPEND = LITELLM | {
    "request_id": REPLY_ID,
    "spend": 0.25,
    "cache_hit": "False",
    "proxy_server_request": BODY | {"model": "group", "litellm_metadata": {"user_api_key": "abc"}},
}
BIFROST = {
    "timestamp": ISO,
    "object": "chat_completion_stream",
    "provider": "anthropic",
    "model": MODEL,
    "selected_key_id": "east",
    "team_name": "ferns",
    "status": "success",
    "raw_request": json.dumps(BODY),
    "token_usage": {
        "prompt_tokens": 5000,
        "completion_tokens": 7,
        "prompt_tokens_details": {"cached_read_tokens": 4000, "cached_write_tokens": 990},
    },
}
HELICONE = {
    "request_created_at": ISO,
    "response_status": 200,
    "target_url": "https://api.anthropic.com/v1/messages",
    "provider": "ANTHROPIC",
    "model": MODEL,
    "request_user_id": "gardener",
    "request_body": BODY,
    "prompt_tokens": 10,
    "prompt_cache_read_tokens": 4000,
    "prompt_cache_write_tokens": 990,
    "completion_tokens": 7,
}
LANGFUSE = {
    "traceId": "t1",
    "type": "GENERATION",
    "startTime": ISO,
    "model": MODEL,
    "userId": "gardener",
    "input": json.dumps({"system": SYSTEM, "messages": MESSAGES}),
    # As LiteLLM reports it, with the written tokens inside `input` too.
    "usageDetails": {
        "input": 1000,
        "output": 7,
        "total": 5007,
        "cache_read_input_tokens": 4000,
        "cache_creation_input_tokens": 990,
    },
}
BEDROCK_COUNTS = {"inputTokenCount": 10, "cacheReadInputTokenCount": 4000, "cacheWriteInputTokenCount": 990}
BEDROCK = {
    "schemaType": "ModelInvocationLog",
    "timestamp": ISO,
    "accountId": "111",
    "region": "us-east-1",
    "inferenceRegion": "us-west-2",
    "identity": {"arn": "role/gardener"},
    "modelId": f"global.anthropic.{MODEL}",
    "input": BEDROCK_COUNTS | {"inputBodyJson": BODY},
    "output": {"outputTokenCount": 7},
}
OPENROUTER = {
    "generation_id": "gen-1799053200-a",
    "created_at": "2027-01-04 09:00:00.000",
    "cost_total": "0.01",
    "byok_usage_inference": "0.24",
    "tokens_prompt": "5000",
    "tokens_completion": "7",
    "tokens_cached": "4000",
    "model_permaslug": f"anthropic/{MODEL}",
    "provider_name": "Google",
    "api_key_name": "potting shed, north",
}
FERNS = {"team": "ferns", "key": "potting-shed"}
# The record, its route, its owner, and the same record without a whole request.
LOGS = {
    "payload": (PAYLOAD, "east", FERNS, {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}),
    "spend": (SPEND, "east", FERNS, {"proxy_server_request": {}}),
    "bifrost": (BIFROST, "anthropic east", {"team": "ferns"}, {"raw_request": "", "input_history": MESSAGES}),
    "helicone": (HELICONE, "ANTHROPIC", {"user": "gardener"}, {"request_body": {"heliconeMessage": "big"}}),
    "langfuse": (LANGFUSE, "", {"user": "gardener"}, {"input": LANGFUSE["input"][:-20]}),
    "bedrock": (BEDROCK, "111 us-west-2", {"user": "role/gardener"}, {"input": BEDROCK_COUNTS}),
}


@pytest.mark.parametrize("save", [list, as_csv], ids=["jsonl", "csv"])
@pytest.mark.parametrize("log", LOGS)
def test_a_log_is_read_with_no_flag(read, log, save):
    record, route, owner, _ = LOGS[log]
    [exchange] = read(save([record]))
    assert (exchange.body["system"], exchange.body["messages"]) == (SYSTEM, MESSAGES)
    assert set(exchange.body) <= set(BODY) and exchange.body["model"] == MODEL
    assert counts(exchange) == (5000, 4000, 990, 7)
    assert (exchange.started, exchange.route, exchange.owner) == (TIME, route, owner)
    assert exchange.blind_spots <= {BlindSpot.KEY_ORDER}


@pytest.mark.parametrize("log", LOGS)
def test_a_missing_cut_or_redacted_request_leaves_its_usage(read, tool, log):
    record, route, _, change = LOGS[log]
    [exchange] = read([record | change])
    assert (exchange.body, exchange.is_usage_only, exchange.route) == (None, True, route)
    # 10 plain, 4,000 read, 990 written and 7 output tokens, at $3, $0.30, $3.75 and $15 a million.
    [result] = tool.records([record | change])
    assert result["cost_usd"] == pytest.approx(0.0050475, abs=1e-6)


@pytest.mark.parametrize(
    "record",
    [
        SPEND | {"cache_hit": "True"},
        PAYLOAD | {"call_type": "aembedding"},
        BIFROST | {"status": "processing"},
        BIFROST | {"cache_debug": {"cache_hit": True}},
        HELICONE | {"cache_reference_id": UUID},
        LANGFUSE | {"type": "SPAN"},
        {"id": "t1", "bookmarked": False, "input": BODY},
        BEDROCK | {"modelId": "amazon.titan-embed-text-v2:0"},
    ],
)
def test_what_reached_no_model_is_no_request(read, record):
    [exchange] = read([record])
    assert exchange.body is None and not exchange.is_usage_only


@pytest.mark.parametrize(
    ("record", "status"),
    [
        (PAYLOAD | {"status": "failure", "error_information": {"error_code": "429"}}, 429),
        (SPEND | {"status": "failure", "call_type": "", "proxy_server_request": {}}, 500),
        (BIFROST | {"status": "error", "error_details": {"status_code": 529}}, 529),
        (HELICONE | {"response_status": -1}, None),
        (LANGFUSE | {"level": "ERROR"}, None),
        (BEDROCK | {"errorCode": "ThrottlingException"}, None),
    ],
)
def test_failures(read, record, status):
    [exchange] = read([record])
    assert (exchange.reply.has_failed, exchange.status, exchange.reply.usage) == (True, status, None)


def test_blind_spots_are_those_of_each_request(read):
    cut = [{"role": "user", "content": "Which... (litellm_truncated skipped 90 chars) ...dry?"}]
    records = [
        PAYLOAD,
        PAYLOAD | {"messages": MESSAGES},
        SPEND | {"proxy_server_request": BODY | {"messages": cut}},
        LANGFUSE | {"input": MESSAGES},
    ]
    assert [each.blind_spots for each in read(records)] == [
        set(),
        {BlindSpot.SYSTEM_PROMPT},
        {BlindSpot.TRUNCATED_STRINGS, BlindSpot.KEY_ORDER},
        {BlindSpot.SYSTEM_PROMPT, BlindSpot.MARKERS, BlindSpot.KEY_ORDER},
    ]


def test_a_key_without_an_alias_is_marked_as_a_credential(read):
    [exchange] = read([SPEND | {"metadata": {"usage_object": CHAT_USAGE}, "api_key": "f00d"}])
    assert exchange.owner == {"key": CREDENTIAL + "f00d"}


def marked(key):
    return CREDENTIAL + hashlib.sha256(key.encode()).hexdigest()


def test_every_view_of_one_call_has_its_id_and_its_side(read):
    client = http({"x-api-key": "sk-shed"}, {"X-LiteLLM-Model-Id": "east"})
    upstream = http({"x-api-key": "account-2", "User-Agent": "litellm/1.108.0"}, {})
    found = read([client, PAYLOAD, SPEND, upstream])
    assert {(each.reply.id, each.gateway) for each in found} == {(REPLY_ID, "LiteLLM")}
    assert [each.side for each in found] == ["client", "gateway", "gateway", "upstream"]
    assert [each.route for each in found] == ["east", "east", "east", marked("account-2")]
    assert (found[0].owner, found[3].owner) == ({"key": marked("sk-shed")}, {})
    assert found[1].stated_usd == found[2].stated_usd == 0.25
    assert "session_affinity" in FORMATS[found[0].gateway].sticky_setting


@pytest.mark.parametrize(
    ("sent", "received", "route"),
    [
        ({"authorization": "Bearer one"}, {}, marked("one")),
        ({"x-api-key": "one"}, {"anthropic-organization-id": "org"}, "org"),
        ({"authorization": "Bearer sk-ant-oat01-renewed-hourly"}, {}, ""),
        ({"authorization": "AWS4-HMAC-SHA256 Signature=1"}, {}, ""),
        ({"x-api-key": "[REDACTED]"}, {}, ""),
    ],
)
def test_the_route_of_a_plain_capture(read, sent, received, route):
    assert read([http(sent, received)])[0].route == route


@pytest.mark.parametrize("delimiter", ",;\t")
def test_openrouter(read, delimiter):
    [exchange] = read("\ufeffActivity\r\n\r\n" + as_csv([OPENROUTER], delimiter))
    assert counts(exchange) == (5000, 4000, None, 7)
    assert (exchange.started, exchange.route, exchange.stated_usd) == (TIME, "Google", 0.25)
    assert (exchange.owner, exchange.source.line) == ({"key": "potting shed, north"}, 4)


def test_a_cut_csv_row_is_reported_at_its_line(read):
    text = as_csv([OPENROUTER | {"api_key_name": "two\nlines"}]) + "gen-2,2027-01-04 09:00:01,0.01,0,50"
    first, second = read(text)
    assert isinstance(first, Exchange) and isinstance(second, Skipped)
    assert (second.source.line, second.reason) == (4, "the row has 5 columns, and the header has 10")


@pytest.mark.parametrize(("suffix", "pack"), [(".gz", gzip.compress), ("", bytes)])
def test_a_bedrock_side_file_counts_once(read, tool, suffix, pack):
    entry = BEDROCK | {"input": BEDROCK_COUNTS | {"inputBodyS3Path": f"s3://b/09/data/{UUID}_input.json.gz"}}
    log = tool.write([entry], "logs/entries.json")
    assert read(log)[0].is_usage_only
    side = tool.write(pack(json.dumps(BODY).encode()), f"logs/data/{UUID}_input.json{suffix}")
    assert [each.body for each in read(log.parent)] == [BODY]
    side.write_bytes(side.read_bytes()[:-12])
    [exchange] = read(log.parent)
    assert (exchange.body, exchange.blind_spots) == (None, {BlindSpot.TRUNCATED_STRINGS})


EVENT = {"timestamp": 1, "message": json.dumps(BEDROCK)}


@pytest.mark.parametrize(
    "export",
    [
        [EVENT],
        {"events": [EVENT], "nextForwardToken": "f/1"},
        json.dumps([{"@timestamp": ISO, "@message": BEDROCK}]),
        as_csv([{"@timestamp": ISO, "@message": BEDROCK}]),
        f"{ISO} {json.dumps(BEDROCK)}\n",
    ],
    ids=["event", "api", "insights", "insights-csv", "s3"],
)
def test_bedrock_through_cloudwatch(read, export):
    [exchange] = read(export)
    assert (exchange.body, exchange.started, counts(exchange)) == (BODY, TIME, (5000, 4000, 990, 7))


def test_a_langfuse_total_may_leave_the_cache_out(read):
    [exchange] = read([LANGFUSE | {"usageDetails": LANGFUSE["usageDetails"] | {"input": 10, "total": 17}}])
    assert counts(exchange) == (5000, 4000, 990, 7)


def test_helicones_csv_has_no_usable_usage(read):
    [exchange] = read(as_csv([{name: value for name, value in HELICONE.items() if "cache" not in name}]))
    assert (exchange.body, exchange.reply.usage) == (BODY, None)


def test_a_generation_from_openrouters_api(read):
    native = {"native_tokens_prompt": 5200, "native_tokens_cached": 4100, "native_tokens_completion": 9}
    assert counts(read([{"data": OPENROUTER | native}])[0]) == (5200, 4100, None, 9)


def span(attributes, **fields):
    pairs = [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in attributes.items()
    ]
    return {"startTimeUnixNano": str(int(TIME * 1e9)), "attributes": pairs} | fields


def batch(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


CALL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": MODEL,
    "gen_ai.usage.input_tokens": 5000,
    "gen_ai.usage.cache_read.input_tokens": 4000,
    "gen_ai.usage.cache_creation.input_tokens": 990,
    "gen_ai.usage.output_tokens": 7,
}


@pytest.mark.parametrize("input_tokens", [5000, 10])
def test_otlp_counts_calls_and_not_the_spans_around_them(read, input_tokens):
    call = CALL | {"gen_ai.usage.input_tokens": input_tokens}
    [exchange] = read([batch(span(call), span(call | {"gen_ai.operation.name": "invoke_agent"}), span({}))])
    assert (counts(exchange), exchange.started) == ((5000, 4000, 990, 7), TIME)


def test_otlp_events_are_read_and_metrics_passed_over(read):
    event = {"timeUnixNano": int(TIME * 1e9), "attributes": span(CALL)["attributes"]}
    metrics = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "gen_ai.client.token.usage"}]}]}]}
    [exchange] = read([metrics, {"resourceLogs": [{"scopeLogs": [{"logRecords": [event]}]}]}])
    assert (counts(exchange), exchange.started) == ((5000, 4000, 990, 7), TIME)
    assert exchange.blind_spots == {BlindSpot.START_TIME}


def test_otlp_messages(read):
    messages = [
        {"role": "user", "parts": [{"type": "text", "content": "Dry?"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "probe", "arguments": {}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "wet"}]},
    ]
    text = json.dumps(messages)
    whole, cut = read([batch(*(span(CALL | {"gen_ai.input.messages": each}) for each in (text, text[:90])))])
    assert whole.body["messages"][0]["content"] == [{"type": "text", "text": "Dry?"}]
    assert whole.body["messages"][1]["tool_calls"][0]["function"] == {"name": "probe", "arguments": "{}"}
    assert whole.body["messages"][2] == {"role": "tool", "tool_call_id": "c", "content": "wet"}
    assert {BlindSpot.SYSTEM_PROMPT, BlindSpot.MARKERS} <= whole.blind_spots
    assert (cut.body, cut.is_usage_only) == (None, True)


def test_litellm_raw_spans_join_their_call_or_are_reported(read):
    fields = {f"llm.anthropic.{name}": BODY[name] for name in ("system", "messages")}
    raw = [span(fields, name="raw_gen_ai_request", parentSpanId=parent) for parent in "ab"]
    exchange, skipped = read([batch(*raw), batch(span(CALL, spanId="a"), span({}, spanId="b"))])
    assert exchange.body == {"system": SYSTEM, "messages": MESSAGES, "model": MODEL}
    assert not exchange.blind_spots and "before it added the usage" in skipped.reason


def test_claude_code_router_rows_are_joined(read):
    def row(number, **fields):
        return {"level": 30, "time": TIME * 1000, "pid": 7, "reqId": f"req-{number}"} | fields

    sent = {"model": "fern-7b", "messages": MESSAGES}
    first, second = read(
        [
            {"level": 30, "pid": 7, "msg": "register transformer: Anthropic"},
            row(1, msg="incoming request", req={"method": "POST", "url": "/v1/messages"}),
            row(1, type="request body", data=BODY),
            row(2, type="request body", data=BODY),
            row(1, msg="final request", request={"body": json.dumps(sent)}, requestUrl="http://a.test/chat"),
            row(2, msg="request completed", res={"statusCode": 500}),
            row(1, response={"id": "chatcmpl-1", "usage": CHAT_USAGE}),
            row(1, msg="request completed", res={"statusCode": 200}),
        ]
    )
    assert (first.body, first.started, counts(first)) == (sent, TIME, (5000, 4000, 990, 7))
    assert (second.body, second.status, second.blind_spots) == (BODY, 500, {BlindSpot.DESTINATION})


def test_another_server_with_the_same_logger_is_a_wrapper(read):
    [exchange] = read([{"level": 30, "pid": 7, "reqId": "req-1"} | http({}, {})])
    assert (exchange.format, exchange.body) == ("exchanges", BODY)


@pytest.mark.parametrize("record", [http({}, {}), SPEND])
@pytest.mark.parametrize(("option", "value"), [("--usage-field", USAGE), ("--time-field", TIME)])
def test_a_named_field_must_find_something_in_each_file(tool, record, option, value):
    good, bad = tool.write([record, record | {"mine": value}]), tool.write([record])
    tool.run("profile", good, option, "mine")
    error = tool.run("profile", good, bad, option, "mine", code=2).stderr
    assert f"{option} finds nothing" in error and bad.name in error.replace("\n", "")


def test_an_ambiguous_time_is_reported_with_its_line(read):
    _, skipped = read(as_csv([OPENROUTER, OPENROUTER | {"created_at": "01/04/2027 09:00"}]))
    assert skipped.source.line == 3 and "ambiguous" in skipped.reason


@pytest.mark.parametrize(
    "change",
    [{"tokens_prompt": "5,000"}, {"tokens_cached": "4.000"}, {"model_permaslug": ""}],
)
def test_a_spreadsheets_numbers_and_totals_are_not_billed(read, change):
    assert [type(each) for each in read(as_csv([OPENROUTER, OPENROUTER | change]))] == [Exchange, Skipped]


def numbered(count):
    return [SPEND | {"request_id": f"call-{number}"} for number in range(count)]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "page",
    [
        lambda rows: {"data": rows, "total": 2.5, "meta": {"data": [1], "note": "]}"}, "error": None},
        lambda rows: {"has_logs": True, "pagination": {"limit": 2}, "logs": rows},
        lambda rows: [{"data": rows[:1]}, {"data": []}, {"data": rows[1:]}],
        lambda rows: {"messageType": "DATA_MESSAGE", "subscriptionFilters": ["a"], "logEvents": rows},
        list,
    ],
)
def test_every_page_of_a_listing_is_read(read, monkeypatch, page, indent):
    monkeypatch.setattr("prefix_audit.captures.framing._CHUNK_BYTES", 7)
    rows = numbered(40)
    text = "".join(json.dumps(page(rows[at : at + 2]), indent=indent) for at in range(0, 40, 2))
    assert [each.request_id for each in read(text)] == [row["request_id"] for row in rows]
    *whole, cut = read(text[:-1])
    assert len(whole) == 40 and "cut off" in cut.reason


def test_a_large_file_of_pages_is_not_split_into_lines(tool, monkeypatch):
    monkeypatch.setattr("prefix_audit.captures.spans.SMALLEST_SPAN_BYTES", 100)
    monkeypatch.setattr("prefix_audit.captures.spans._LINES_PER_SPAN", 5)
    files = [str(tool.write(rows)) for rows in (numbered(20), [{"data": [row]} for row in numbered(20)])]
    lines, pages = (split(each) for each in find_inputs(files, PlainNames()))
    assert len(lines) > 1 and len(pages) == 1
