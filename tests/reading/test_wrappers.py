"""Plain wrappers, as any proxy or script writes them."""

import json

import pytest

from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import Skipped
from tests.reading.exchange import (
    BODY,
    ISO,
    MODEL,
    REPLY,
    TIME,
    USAGE,
    http,
)


def test_responses_over_a_websocket(read):
    def turn(text, tokens):
        done = {"type": "response.completed", "response": {"usage": {"input_tokens": tokens}}}
        request = {"type": "response.create", "model": "gpt-5", "input": text}
        return [
            {"type": "send", "time": TIME + tokens, "data": json.dumps(request)},
            {"type": "receive", "data": json.dumps(done)},
        ]

    entry = {"startedDateTime": ISO, "request": {"method": "GET", "url": "wss://a.test/v1/responses"}}
    found = read([entry | {"_webSocketMessages": turn("one", 5) + turn("two", 9)}])
    assert [(each.body["input"], each.reply.usage.total, each.started - TIME) for each in found] == [
        ("one", 5, 5),
        ("two", 9, 9),
    ]


def test_a_wrapper_with_usage_alone(read):
    row = {"ts": TIME, "model": MODEL, "usage": USAGE, "team": "ferns"}
    exchange, bare_response = read([row, REPLY | {"type": "message", "content": []}])
    assert (exchange.is_usage_only, exchange.model, exchange.owner) == (True, MODEL, {"team": "ferns"})
    assert isinstance(bare_response, Skipped)


def test_a_logger_that_sorts_keys_says_so(read):
    plain, resorted = read([http({}, {}), json.loads(json.dumps(http({}, {}), sort_keys=True))])
    assert (plain.blind_spots, resorted.blind_spots) == (set(), {BlindSpot.KEY_ORDER})


@pytest.mark.parametrize(
    ("stamps", "blind_spots"),
    [
        ({"timestamp": TIME + 90, "turn": 1, "duration_ms": 90_000}, set()),
        ({"end_time": TIME + 90, "latency_ms": 90_000}, set()),
        ({"timestamp": TIME, "duration_ms": 90_000}, set()),
        ({"logged_at": TIME}, {BlindSpot.START_TIME}),
    ],
)
def test_records_stamped_at_the_end(read, stamps, blind_spots):
    [exchange] = read([stamps | {"body": BODY}])
    assert (exchange.started, exchange.blind_spots) == (TIME, blind_spots)


@pytest.mark.parametrize(
    "status",
    [
        "FAILED",
        "400 Bad Request",
        "Timed out",
        "ThrottlingException",
        0,
        "cancelled",
        "net::ERR_CONNECTION_RESET",
        "rate_limited",
        "Unauthorized",
    ],
)
def test_failures_as_logs_write_them(read, status):
    failed, served = read([{"status": each, "body": BODY} for each in (status, "COMPLETED")])
    assert failed.reply.has_failed and not served.reply.has_failed


@pytest.mark.parametrize(
    ("opening", "cause"), [(b"PAR1", "Parquet"), (b"PK\3\4", "workbook"), (b"SQLite format 3\0", "SQLite")]
)
def test_a_file_that_must_be_converted_says_so(read, opening, cause):
    assert cause in read(opening + bytes(50))[0].reason
