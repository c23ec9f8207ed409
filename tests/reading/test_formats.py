"""The same traffic gives the same result, whoever recorded it and however it was saved."""

import base64
import gzip
import hashlib
import json
import lzma
import os
from datetime import UTC, datetime

import pytest
from xopen import xopen

from fixtures.traffic import Conversation, as_lines, text
from tests.support import run_process, staged


def traffic():
    conversation = Conversation()
    capture = [conversation.request(usage=(3, 7000, 0)), conversation.call().request(usage=(3, 400, 7000))]
    conversation.call().tools.pop()
    return [
        *capture,
        conversation.request(usage=(3, 7500, 0)),
        conversation.call().request(after=900, usage=(3, 7900, 0)),
    ]


def essence(records):
    return [
        (each["timestamp"], each["tokens"], each["cache"]["miss_reason"], each["cache"]["read_tokens"])
        for each in records
    ]


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def events(reply):
    start = {"type": "message_start", "message": reply | {"usage": reply["usage"] | {"output_tokens": 1}}}
    delta = {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 140}}
    return [start, delta]


def stream(reply):
    return "".join(f"event: {each['type']}\r\ndata: {json.dumps(each)}\r\n\r\n" for each in events(reply))


def aws_stream(reply):
    chunks = (base64.b64encode(json.dumps(each).encode()).decode() for each in events(reply))
    return "".join(f'\0\ufffd:event-type\x07chunk{{"bytes":"{chunk}"}}\ufffd' for chunk in chunks)


def har_entry(body, reply, time):
    request = {"method": "POST", "url": "/v1/messages", "headers": [], "postData": {"text": json.dumps(body)}}
    content = {"encoding": "base64", "text": base64.b64encode(stream(reply).encode()).decode()}
    return {"startedDateTime": iso(time), "request": request, "response": {"status": 200, "content": content}}


WRAPPERS = {
    "events": lambda body, reply, time: {
        "request": {"timestamp": time, "body": body},
        "response": {"body_raw": stream(reply)},
    },
    "broken stream": lambda body, reply, time: {
        "request": {"timestamp": time, "body": body},
        "response": {"body_raw": stream(reply)[:-30]},
    },
    "aws stream": lambda body, reply, time: {
        "request": {"timestamp": time, "body": body},
        "response": {"body_raw": aws_stream(reply)},
    },
    "request and response": lambda body, reply, time: {
        "request": body,
        "response": reply,
        "timestamp": iso(time),
    },
    "body and usage": lambda body, reply, time: {"body": body, "usage": reply["usage"], "ts": time * 1000},
    "typed rows": lambda body, reply, time: {
        "type": "llm_call",
        "sessionId": "s",
        "body": body,
        "usage": reply["usage"],
        "ts": time,
    },
    "messages repeated": lambda body, reply, time: {
        "model": "m",
        "messages": [],
        "request": {"body": body},
        "response": {"data": reply},
        "ts": time,
    },
    "strings": lambda body, reply, time: {
        "request_body": json.dumps(body),
        "response_body": json.dumps(reply),
        "time": str(time),
    },
    "claude-tap": lambda body, reply, time: {
        "timestamp": iso(time),
        "request": {"path": "/v1/messages", "body": body},
        "response": {"status": 200, "body": reply},
    },
    "claude-tap export": lambda body, reply, time: (
        body | {"turn": 1, "timestamp": iso(time), "response": reply}
    ),
}


def wrapped(wrap):
    return [
        wrap(each["request"]["body"], each["response"]["body"], each["request"]["timestamp"])
        for each in traffic()
    ]


def compact_export():
    blobs, records = {}, wrapped(WRAPPERS["claude-tap"])
    for number, record in enumerate(records):
        blobs[f"h{number}"] = {"payload": record["request"]["body"]["tools"]}
        record["request"]["body"]["tools"] = {"__claude_tap_blob_ref__": {"hash": f"h{number}"}}
    return {
        "__claude_tap_compact_trace__": {},
        "records": [{"record": each} for each in records],
        "blobs": blobs,
    }


LINES = as_lines(traffic())
SAVED = {
    **{name: lambda wrap=wrap: wrapped(wrap) for name, wrap in WRAPPERS.items()},
    "compact export": compact_export,
    "HAR": lambda: {"log": {"version": "1.2", "entries": wrapped(har_entry), "pages": []}},
    "HAR on one line": lambda: json.dumps({"log": {"entries": wrapped(har_entry)}}),
    "array": lambda: json.dumps(traffic()),
    "indented array": lambda: json.dumps(traffic(), indent=1),
    "documents from jq": lambda: "\n".join(json.dumps(each, indent=2) for each in traffic()),
    "CRLF, blank lines and a byte-order mark": lambda: "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "no last newline": LINES.rstrip,
    "spaced and escaped": lambda: "".join(json.dumps(each) + "\n" for each in traffic()),
    "gzip": lambda: gzip.compress(LINES.encode()),
    "xz": lambda: lzma.compress(LINES.encode()),
    "twice": lambda: LINES + LINES,
}


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_plain_files_result(tool, name):
    expected = essence(tool.records(traffic()))
    assert [reason for _, _, reason, _ in expected] == ["cold_start", None, "tool_removed", "ttl_expired"]
    assert (
        essence(tool.records(tool.write(SAVED[name](), "any.log"), "--provider", "anthropic", "--strict"))
        == expected
    )


def test_zstd_and_standard_input(tool):
    with xopen(tool.folder / "a.zst", "wt") as file:
        file.write(LINES)
    piped = run_process("profile", "-", "--format", "jsonl", input=(tool.folder / "a.zst").read_bytes())
    assert essence(map(json.loads, piped.stdout.splitlines())) == essence(tool.records(traffic()))


def test_named_fields_read_an_unknown_log(tool):
    log = tool.write(
        wrapped(lambda body, reply, time: {"a": {"in": [body]}, "b": {"used": reply["usage"]}, "at": time})
    )
    assert "--body-field" in tool.run("profile", log, code=2).stderr
    fields = (
        "--body-field",
        "a.in.0",
        "--usage-field",
        "b.used",
        "--time-field",
        "at",
        "--provider",
        "anthropic",
    )
    assert essence(tool.records(log, *fields)) == essence(tool.records(traffic()))


def test_files_merge_in_time_order_and_a_folder_hides_their_names(tool):
    capture = traffic()
    tool.write(capture[1::2], "logs/a-client.jsonl")
    tool.write(capture[:3:2] + capture[3:], "logs/deep/b-client.jsonl")
    tool.write("# Notes\n", "logs/notes.md")
    tool.write({"theme": "dark"}, "logs/settings.json")
    result = tool.json("profile", "logs")
    assert essence(result["records"]) == essence(tool.records(capture))
    assert (result["summary"]["read"]["duplicates"], result["summary"]["read"]["ignored_files"]) == (1, 2)
    assert tool.stabilized(tool.folder / "logs", "--to", "vllm") == tool.stabilized(capture, "--to", "vllm")
    assert "client" not in json.dumps([each["source"] for each in result["records"]])


def test_other_traffic_is_counted_and_never_a_turn(tool):
    count = Conversation().request()
    count["request"]["url"] = "/v1/messages/count_tokens"
    probe = {"request": {"method": "HEAD", "url": "http://gateway.example/", "body": None}, "response": None}
    summary = tool.summary([probe, count, *traffic()])
    assert (
        summary["totals"]["requests"],
        summary["read"]["token_count_calls"],
        summary["read"]["other_traffic"],
    ) == (4, 1, 1)


@pytest.mark.parametrize("has_index", [True, False])
def test_raw_bodies(tool, has_index):
    index = []
    for number, each in enumerate(traffic()):
        names, time = (
            (f"{9 - number}.request.json", f"req_{number}.response.json"),
            each["request"]["timestamp"],
        )
        for offset, (name, side) in enumerate(zip(names, ("request", "response"), strict=True)):
            os.utime(
                tool.write(json.dumps(each[side]["body"]), f"bodies/{name}"), (time + offset, time + offset)
            )
        index.append({"timestamp": iso(time), "request_file": names[0], "response_file": names[1]})
    if has_index:
        tool.write(index, "bodies/index.jsonl")
    assert essence(tool.records(tool.folder / "bodies", "--provider", "anthropic")) == essence(
        tool.records(traffic())
    )


def test_litellm_says_what_it_omits(tool):
    def payload(body, reply, time):
        tools = [
            {
                "type": "function",
                "function": {
                    "name": each["name"],
                    "description": each["description"],
                    "parameters": each["input_schema"],
                },
            }
            for each in body["tools"]
        ]
        facts = {
            "call_type": "anthropic_messages",
            "custom_llm_provider": "anthropic",
            "model": body["model"],
            "stream": True,
        }
        return facts | {
            "startTime": time,
            "completionStartTime": time + 0.5,
            "messages": body["messages"],
            "model_parameters": {"tools": tools},
            "response": reply,
        }

    result = tool.json("profile", tool.write(wrapped(payload)))
    assert [each["cache"]["miss_reason"] for each in result["records"]] == [
        "cold_start",
        None,
        "tool_removed",
        "ttl_expired",
    ]
    assert result["records"][0]["cache"]["ttft_ms"] == 500
    assert "omits the system prompt" in result["summary"]["notes"][-1]


def test_unknown_fields_and_blocks_are_hashed_and_counted(tool):
    conversation = Conversation()
    conversation.messages[0]["content"].append({"type": "hologram", "frames": ["one two three"] * 50})
    records = tool.records(
        staged(conversation, lambda conversation: conversation.messages[0]["content"][-1]["frames"].pop())
    )
    assert records[-1]["cache"]["miss_reason"] == "history_changed"
    assert records[0]["tokens"]["live_window"] > 150


@pytest.mark.parametrize("changed", ["caf\u00e9  au lait", "cafe\u0301 au lait"])
def test_a_changed_space_or_accent_is_a_real_change(tool, changed):
    conversation = Conversation("caf\u00e9 au lait")
    assert tool.last(
        staged(conversation, lambda conversation: conversation.messages[0]["content"][1].update(text=changed))
    )["avoidable"]


def test_half_a_surrogate_pair_is_analysed_and_flagged(tool):
    conversation = Conversation()
    capture = [conversation.request(), conversation.ask("cut \ud83d").request()]
    path = tool.write("".join(json.dumps(each) + "\n" for each in capture))
    assert tool.findings(path) == [("invalid_unicode", "messages[3].content[0]")]
    assert tool.reasons(path) == ["cold_start", None]


def transcript(steps):
    """Each step is (seconds, written, read, changes to its rows). Each reply takes two rows."""
    rows, parent = [{"type": "file-history-snapshot"}], None
    for number, (time, written, read, changes) in enumerate(steps):
        row = {"sessionId": "s", "version": changes.get("version", "2.0.5"), "timestamp": iso(1e9 + time)}
        rows.append(
            row
            | {
                "type": "user",
                "uuid": f"u{number}",
                "parentUuid": parent,
                "isCompactSummary": "compact" in changes,
            }
        )
        parent = f"u{number}"
        for output in (1, 50):
            usage = {
                "input_tokens": 2,
                "cache_creation_input_tokens": written,
                "cache_read_input_tokens": read,
                "output_tokens": output,
            }
            message = {
                "id": f"msg_{number}",
                "model": changes.get("model", "claude-opus-5-5"),
                "usage": usage,
            }
            rows.append(
                row
                | {
                    "type": "assistant",
                    "uuid": f"a{number}-{output}",
                    "parentUuid": parent,
                    "message": message,
                }
            )
            parent = rows[-1]["uuid"]
    return rows


@pytest.mark.parametrize(
    ("time", "changes", "reason"),
    [
        (900, {}, "ttl_expired"),
        (20, {"model": "claude-sonnet-5-5"}, "model_changed"),
        (20, {"compact": True}, "compaction"),
        (20, {"version": "2.0.6"}, "system_changed"),
        (20, {}, "unknown"),
    ],
)
def test_a_transcript_gives_what_usage_alone_can(tool, time, changes, reason):
    result = tool.json(
        "profile",
        tool.write(transcript([(0, 5000, 0, {}), (10, 100, 5000, {}), (time, 5200, 0, changes)])),
        "--strict",
    )
    assert [each["cache"]["miss_reason"] for each in result["records"]] == ["cold_start", None, reason]
    assert (result["summary"]["totals"]["input_tokens"], result["summary"]["totals"]["output_tokens"]) == (
        15_306,
        150,
    )
    assert result["records"][0]["tokens"]["tools"] is None


def test_logged_requests_give_a_transcript_buckets_and_causes(tool):
    conversation, rows = Conversation(), transcript([(0, 7000, 0, {}), (10, 7000, 0, {})])
    prompt = {"role": "user", "content": [text("Hello.")]}
    name = hashlib.sha256(json.dumps(prompt, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    rows[1]["message"] = prompt
    for number, (tools, tail) in enumerate(
        [(conversation.tools, [name]), (conversation.tools[:-1], ["reply", "result"])]
    ):
        marks = [{"path": ["messages", 2 * number, "content", 0], "value": {"type": "ephemeral"}}]
        shape = {
            "type": "api-request-shape",
            "shapeHash": str(number),
            "shape": {"system": conversation.system[1:], "tools": tools},
        }
        request = {
            "type": "api-request",
            "id": f"r{number}",
            "shapeHash": str(number),
            "params": {"model": conversation.model},
            "base": "r0",
        }
        rows += [
            each | {"sessionId": "s"}
            for each in (shape, request | {"keep": number, "tail": tail, "cacheControl": marks})
        ]
        rows[2 + 3 * number]["requestRef"] = f"r{number}"
    first, second = tool.records(rows)
    assert min(first["tokens"]["tools"], first["tokens"]["live_window"]) > 0
    assert second["cache"]["miss_reason"] == "tool_removed"


@pytest.mark.parametrize(
    "failure",
    [
        {"status": "error"},
        {"response_status": 529},
        {"response": {"status": 0}},
        {"response": {"type": "error", "error": {"type": "overloaded_error"}}},
        {"response": {"status": 200, "body": 'event: error\ndata: {"type":"error"}'}},
    ],
)
def test_a_failed_attempt_is_known_however_it_is_logged(tool, failure):
    assert tool.summary([{"request": Conversation().body()} | failure])["totals"]["failed"] == 1
