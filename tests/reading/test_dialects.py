"""Tool calls, tool choices and tool lists, however a dialect spells them."""

import base64
import io
import json
import re

import orjson
import pytest
from pypdf import PdfWriter

from fixtures.traffic import Conversation, prose
from fixtures.traffic import tool as make_tool
from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.dialects import own_path
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.builder import fingerprint_exchanges
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Form
from prefix_audit.jsonio import exact_json
from prefix_audit.privacy.names import Namer
from prefix_audit.stabilizer import stabilize
from prefix_audit.tokens.media import pdf_tokens
from tests.sdk_shapes import validate

LONG_NAME = "mcp__stockroom__" + "x" * 70
LARGE = 10**20 + 1
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:generateContent"


def chat(*arguments, name="count", **call_fields):
    messages = [{"role": "system", "content": prose("system", 120)}, {"role": "user", "content": "Count."}]
    for number, each in enumerate(arguments):
        call = {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": each}}
        messages += [
            {
                "role": "assistant",
                "tool_calls": [call | (call_fields if number == len(arguments) - 1 else {})],
            },
            {"role": "tool", "tool_call_id": f"call_{number}", "content": prose(number, 5)},
        ]
    schema = {"type": "object", "properties": {"trays": {"type": "integer", "maximum": LARGE}}}
    tools = [{"type": "function", "function": {"name": name, "parameters": schema}}]
    return {"model": "gpt-5.2", "messages": messages, "tools": tools}


def codex(*names):
    functions = [
        {"type": "function", "name": name, "description": prose(name, 30), "parameters": {"type": "object"}}
        for name in names
    ]
    namespace = {"type": "namespace", "name": "functions", "description": "", "tools": functions}
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [namespace]},
        {"role": "developer", "content": prose("system", 120)},
        {"role": "user", "content": "Water the basil."},
    ]
    return {"model": "gpt-5.2", "input": items}


def gemini(calls, names=("count",)):
    contents = [{"role": "user", "parts": [{"text": "Count the trays."}]}]
    for number in range(calls):
        contents += [
            {"role": "model", "parts": [{"functionCall": {"name": "count", "args": {"bench": number}}}]},
            {"role": "user", "parts": [{"function_response": {"name": "count", "response": {"trays": 7}}}]},
        ]
    schema = {"type": "OBJECT", "properties": {"type": {"type": "STRING"}}}
    functions = [{"name": name, "description": prose(name, 30), "parameters": schema} for name in names]
    return {
        "systemInstruction": {"parts": [{"text": prose("system", 400)}]},
        "tools": [{"functionDeclarations": functions}],
        "contents": contents,
    }


@pytest.mark.parametrize("target", [("openai", "chat"), ("openai", "responses"), ("bedrock", "converse")])
def test_a_call_is_sorted_in_its_own_dialect(target):
    body = stabilize(chat('{"a":"first","b":"second"}'), target[0], dialect=target[1]).body
    text = json.dumps(body)
    for quote in ('"', '\\"'):
        first, second = (f"{quote}{word}{quote}" for word in ("first", "second"))
        for gap in ("", " "):
            a, b = f"{quote}a{quote}:{gap}{first}", f"{quote}b{quote}:{gap}{second}"
            text = text.replace(f"{a},{gap}{b}", f"{b},{gap}{a}")
    assert text != json.dumps(body)
    assert json.dumps(stabilize(json.loads(text), target[0], dialect=target[1]).body) == json.dumps(body)


def test_a_call_keeps_its_other_fields_and_arguments_that_are_no_json():
    body = stabilize(chat('{"trays": ', name=LONG_NAME, extra_content={"signature": "c2ln"}), "openai").body
    [call] = body["messages"][2]["tool_calls"]
    assert (call["function"]["arguments"], call["extra_content"]) == ('{"trays": ', {"signature": "c2ln"})
    assert len(call["function"]["name"]) == 64


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_tool_choice_follows_its_tools_new_name(is_listed):
    def choice(name):
        named = {"type": "function", "function": {"name": name}}
        listed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named]}}
        return listed if is_listed else named

    result = stabilize(chat(name=LONG_NAME) | {"tool_choice": choice(LONG_NAME)}, "openai")
    [short] = result.original_tool_names
    assert result.body["tool_choice"] == choice(short)


def test_the_cache_sees_how_arguments_are_spelled_and_not_their_marker(tool):
    marked = {"cache_control": {"type": "ephemeral"}}
    capture = [chat('{"a":1}', **marked), chat('{"a":1}', "{}", **marked), chat('{"a": 1}', "{}", "{}")]
    changes = [each["cache"]["first_change"] for each in tool.records(capture, "--provider", "openai")]
    assert [each and each["path"] for each in changes] == [None, None, "messages[2].tool_calls[0]"]


@pytest.mark.parametrize("to", ["openai", "anthropic", "vllm"])
def test_large_integers_survive_in_arguments_and_schemas(to):
    once = stabilize(chat(f'{{"trays":{LARGE}}}'), to).body
    assert exact_json(stabilize(once, to).body).count(b"%d" % LARGE) == 2


@pytest.mark.parametrize("beside", [0, float("nan")])
def test_an_exact_decoder_keeps_large_integers(beside):
    assert Decoder(is_exact=True).loads(json.dumps([-LARGE, beside]).encode())[0] == -LARGE


def test_large_integers_do_not_stop_a_profile(tool):
    assert len(tool.records([chat(f'{{"trays":{LARGE}}}'), chat(f'{{"trays":{LARGE**30}}}')])) == 2


def test_a_loaded_tool_that_changes_breaks_the_cache_where_it_was_loaded(tool):
    conversation = Conversation()
    conversation.tools.append(make_tool("Prune") | {"defer_loading": True})
    conversation.call("ToolSearch").messages[-1]["content"][0]["content"] = [
        {"type": "tool_reference", "tool_name": "Prune"}
    ]
    capture = [conversation.request(), conversation.call().request()]
    conversation.tools[-1]["description"] += " Cut above a bud."
    assert (
        tool.last([*capture, conversation.call().request()])["first_change"]["path"]
        == "messages[3].content[0]"
    )


def test_tools_in_an_input_item_are_tools(tool):
    first, second = tool.records([codex("shell"), codex("shell", "patch")], "--provider", "openai")
    assert first["tokens"]["tools"] > 300 and first["tokens"]["system_total"] > 1000
    assert second["cache"]["miss_reason"] == "tool_added"
    assert second["cache"]["first_change"]["path"] == "input[0].tools[0].tools[1]"


def test_tools_in_an_input_item_are_sorted_where_they_stand():
    body = stabilize(codex("shell", "patch"), "openai").body
    [namespace] = body["input"][0]["tools"]
    assert [each["name"] for each in (namespace, *namespace["tools"])] == ["functions", "patch", "shell"]
    assert "tools" not in body and stabilize(body, "openai").body == body
    translated = stabilize(codex("shell", "patch"), "anthropic").body
    assert [sorted(each) for each in translated["tools"]] == [["description", "input_schema", "name"]] * 2


def test_gemini_requests_are_profiled(tool):
    bodies = [gemini(0), gemini(1), gemini(2, ("count", "weigh"))]
    records = tool.records([{"url": GEMINI, "body": body} for body in bodies])
    assert [each["cache"]["miss_reason"] for each in records] == ["cold_start", None, "tool_added"]
    assert records[0]["tokens"]["tools"] > 300 and records[0]["tokens"]["system_total"] > 4000


def test_gemini_requests_are_translated_and_never_written():
    body = stabilize(gemini(2), "openai", url=GEMINI).body
    validate(body, "chat")
    calls = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
    assert len(set(calls)) == 2
    assert calls == [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]
    assert body["tools"][0]["function"]["parameters"]["properties"] == {"type": {"type": "string"}}
    with pytest.raises(AuditError, match="no dialect gemini"):
        stabilize(gemini(0), "openai", dialect="gemini")


def test_a_pdf_counts_by_its_pages_even_when_cut_short(capfd):
    def tokens(pdf):
        return pdf_tokens({"source": {"data": base64.b64encode(pdf).decode()}})

    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(7):
        writer.add_blank_page(100, 100)
    writer.write(file)
    whole = file.getvalue()
    assert tokens(whole) == tokens(whole[: whole.rindex(b"\nxref")]) == 7 * tokens(b"no PDF at all")
    assert capfd.readouterr() == ("", "")


def pieces(body):
    options = ReadOptions(Namer(b"key"))
    shard = fingerprint_exchanges(
        [Exchange(Source("capture", 1), "test", orjson.loads(json.dumps(body)))], options
    )
    [[request]] = shard.requests
    return request, shard.links


@pytest.mark.parametrize(
    "body",
    [
        chat("{}"),
        codex("shell"),
        gemini(1),
        Conversation().call().body() | {"system": "Be brief."},
        stabilize(Conversation().call().body(), "bedrock", dialect="converse").body,
    ],
)
def test_every_path_exists_in_its_request(body):
    request, links = pieces(body)
    key = own_path("messages", request.dialect)
    paths = [piece.place for piece in (*request.tools, *request.system)]
    for path in paths + [f"{key}[{message}]{piece.place}" for _, piece, message in links]:
        value = body
        for name, index in re.findall(r"(\w+)|\[(\d+)\]", path):
            assert isinstance(value, dict if name else list), path
            value = value[name or int(index)]


@pytest.mark.parametrize(
    ("before", "after", "is_alike"),
    [
        ("Requests left: 1,204.", "Requests left: 998.", True),
        ("It is Friday, 30 April 2027, 9:59 AM.", "It is Saturday, 1 May 2027, 1:00 PM.", True),
        ("As of Mon Jan 4 (2027-01-04T09)", "As of Tue Feb 2 (2027-02-02T10)", True),
        ("今天是2027年1月4日 星期一", "今天是2027年1月5日 星期二", True),
        ("Write utf8 with python3.11", "Write utf8 with python3.12", False),
        ("Sow in March.", "Sow in May.", False),
        ("Water 3 trays.", "Drain 4 trays.", False),
    ],
)
def test_only_numbers_and_dates_are_overlooked(before, after, is_alike):
    def digests(words):
        body = chat() | {"tools": [{"type": "function", "function": {"name": "a", "description": words}}]}
        body["messages"][0]["content"] = words
        request, _ = pieces(body)
        return [piece.any_numbers for piece in (*request.tools, *request.system)]

    assert [one == other for one, other in zip(digests(before), digests(after), strict=True)] == [
        is_alike
    ] * 2


def test_loose_digests_overlook_line_order_and_no_edit_of_a_schema():
    def piece(description, most):
        schema = {"properties": {"trays": {"maximum": most}}}
        tool = {"name": "count", "description": description, "input_schema": schema}
        return pieces(Conversation().body() | {"tools": [tool]})[0].tools[0]

    first = piece("basil\nthyme", 5)
    assert first.any_line_order == piece("thyme\nbasil", 5).any_line_order
    assert first.any_line_order != piece("thyme\nbasil\nbasil", 5).any_line_order
    assert first.any_numbers != piece("basil\nthyme", 6).any_numbers


@pytest.mark.parametrize("body", [chat("{}", "{}"), Conversation().call().call().body(), gemini(2)])
def test_a_call_and_its_result_share_an_id(body):
    ids = [piece.call_id for _, piece, _ in pieces(body)[1] if piece.form in (Form.CALL, Form.RESULT)]
    assert ids[0] == ids[1] != b"" and ids[2] == ids[3] != b""
