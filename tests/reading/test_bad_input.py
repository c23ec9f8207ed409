"""Bad input gets a clear message: no traceback, no hang and no captured text."""

import gzip
import json
import resource
import signal
import subprocess
import time

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixtures.traffic import Conversation, as_lines, text
from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.splice import Splicer
from prefix_audit.jsonio import SharedList
from prefix_audit.stabilizer import stabilize
from tests.reading import test_formats as formats
from tests.support import FIXTURES, PROGRAM, run_process

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.floats()
    | st.sampled_from(["", "seedling", "text", "user", "\ud83d"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "text", "role", "content", "seedling"]), inner, max_size=3)
    ),
    max_leaves=5,
)
COMMANDS = [
    ["profile"],
    ["profile", "--format", "json"],
    ["check"],
    ["simulate"],
    ["stabilize", "--to", "openai"],
    ["stabilize", "--to", "bedrock", "--dialect", "converse"],
    ["stabilize", "--to", "anthropic"],
    ["diff"],
]


def small_traffic():
    conversation = Conversation()
    conversation.tools, conversation.system[2] = (
        conversation.tools[4:6],
        text("Tend the seedling.", marked=True),
    )
    conversation.settings |= {
        "thinking": {"type": "adaptive"},
        "tool_choice": {"type": "auto"},
        "context_management": {"edits": [{"type": "x"}]},
    }
    return [conversation.request(usage=(3, 2000, 0)), conversation.call().request(usage=(3, 400, 2000))]


def seeds():
    exchanges = small_traffic()
    parts = [(each["request"]["body"], each["response"]["body"], 1e9) for each in exchanges]
    yield exchanges
    yield from ([wrap(*each) for each in parts] for wrap in (*formats.WRAPPERS.values(), formats.har_entry))
    for provider, dialect in (("openai", "chat"), ("openai", "responses"), ("bedrock", "converse")):
        yield [stabilize(body, provider, dialect=dialect).body for body, _, _ in parts]
    yield [
        {
            "call_type": "acompletion",
            "startTime": 1e9,
            "model": "m",
            "messages": body["messages"],
            "response": reply,
        }
        for body, reply, _ in parts
    ]
    yield formats.transcript([(0, 5000, 0, {}), (10, 100, 5000, {})])


SEEDS = [json.dumps(each) for each in seeds()]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


def survives(tool, content, command):
    path = tool.write(content, "mutated.jsonl")
    arguments = [f"{path}:1", f"{path}:2"] if command == ["diff"] else [path]
    result = tool.run(
        command[0],
        *arguments,
        *command[1:],
        *([] if "--to" in command else ["--tokenizer", "estimate"]),
        code=None,
    )
    assert result.exit_code in (0, 1, 2)
    # A model's name is shown, and so is all that `stabilize` writes.
    shown = result.stderr if command[0] == "stabilize" else result.output
    assert "seedling" not in shown or b'"seedling"' in content


@given(st.sampled_from(SEEDS), st.sampled_from(COMMANDS), st.data())
def test_any_value_in_any_place_is_survived(tool, seed, command, data):
    records = json.loads(seed)
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = data.draw(st.sampled_from(list(places(records))))
        holder[key] = data.draw(JSON)
    survives(tool, "".join(json.dumps(each) + "\n" for each in records).encode(), command)


@given(
    st.sampled_from(SEEDS), st.sampled_from(COMMANDS), st.sampled_from(["lines", "array", "gzip"]), st.data()
)
def test_damaged_and_truncated_bytes_are_survived(tool, seed, command, form, data):
    content = (seed if form == "array" else as_lines(json.loads(seed))).encode()
    content = gzip.compress(content, mtime=0) if form == "gzip" else content
    start = data.draw(st.integers(0, len(content)))
    rest = content[start + data.draw(st.sampled_from([0, 1, 50, len(content)])) :]
    survives(tool, content[:start] + data.draw(st.binary(max_size=3)) + rest, command)


TRICKY_TEXT = st.lists(
    st.sampled_from(['"messages":[{', '"tools": [{', "]", "},{", '"', "\\", "é", " ", "a"]), max_size=4
).map("".join)
ITEMS = st.dictionaries(
    st.sampled_from(["role", "messages", "tools", "input"]),
    TRICKY_TEXT | st.integers(0, 12) | st.just([{"a": 1}]),
    max_size=2,
)


@given(st.lists(ITEMS, min_size=1, max_size=6), st.data())
def test_the_parsing_shortcut_is_exact(items, data):
    splicer = Splicer()
    for _ in range(6):
        history = items[: data.draw(st.integers(0, len(items)))] + data.draw(st.lists(ITEMS, max_size=2))
        fields = {
            "messages": history,
            "tools": items[:2],
            "system": data.draw(TRICKY_TEXT),
            data.draw(TRICKY_TEXT): items,
        }
        body = dict(data.draw(st.permutations(list(fields.items()))))
        record = data.draw(st.sampled_from([body, {"request": {"body": body}}, {"list": [body]}]))
        style = data.draw(
            st.sampled_from([{"separators": (",", ":"), "ensure_ascii": False}, {}, {"indent": 1}])
        )
        line = json.dumps(record, **style).encode()
        line = line[: data.draw(st.sampled_from([None, None, -1, -9]))]
        try:
            spliced = splicer.loads(line)
        except ValueError:
            continue
        assert orjson.dumps(spliced) == orjson.dumps(orjson.loads(line))


@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {}, {"sort_keys": True}, {"indent": 2}])
def test_the_shortcut_holds_for_any_spacing_and_key_order(style):
    conversation, decoder = Conversation().call(), Decoder()
    first, second = (
        decoder.loads(json.dumps(body, **style).encode())
        for body in (conversation.body(), conversation.call().body())
    )
    assert isinstance(second["messages"], SharedList)
    assert second["messages"][2] is first["messages"][2]
    assert second["tools"] is first["tools"]


def test_records_are_the_same_without_the_shortcut(tool, monkeypatch):
    with_shortcut = tool.records(FIXTURES / "captures.jsonl")
    monkeypatch.setattr(Splicer, "loads", lambda self, record, parse: parse(record))
    assert tool.records(FIXTURES / "captures.jsonl") == with_shortcut


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"{seedling\n", "not valid JSON"),
        (b'{"model":"m","messages":[{"role":"user","content":"seedl', "cut off"),
        (b'{"model":"m","messages":[{"role":"user","content":"caf\xe9"}]}\n', "not UTF-8"),
        (b'{"model":"m","messages":["seedling"]}\n', "not an object"),
        (b'{"seedling":1}\n', "no request in it"),
        (b'{"request":{"method":"POST","url":"/v1/messages","body":null}}\n', "body was not recorded"),
        (
            b'{"model":"m","messages":[{"role":"user","content":[{"x":'
            + b"[" * 300
            + b"]" * 300
            + b"}]}]}\n",
            "nested deeper",
        ),
        (b'{"a":' * 100_000 + b"\n", "nested deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_skipped_with_its_place_and_reason(tool, line, reason):
    tool.write(as_lines(small_traffic()).encode() + line, "a.jsonl")
    result = tool.run("profile", "a.jsonl")
    assert result.stderr.startswith("warning: a.jsonl:3: skipped: ")
    assert reason in result.stderr
    assert result.stdout.startswith("2 requests in 1 thread, on 2027-01-04\nSkipped 1 record")
    assert "seedl" not in result.output
    assert "a.jsonl:3" in tool.run("profile", "a.jsonl", "--strict", code=2).stderr


def test_a_cut_off_archive_keeps_its_whole_lines(tool):
    summary = tool.summary(gzip.compress((FIXTURES / "captures.jsonl").read_bytes())[:-200])
    assert summary["totals"]["requests"] >= 17
    assert "cut off" in summary["read"]["first_skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"hello\n", "not valid JSON"), ("{}".encode("utf-16"), "UTF-16")],
)
def test_a_file_with_no_usable_request_exits_2(tool, content, cause):
    assert cause in tool.run("profile", tool.write(content), code=2).stderr


def test_a_missing_file_exits_2(tool):
    assert "cannot read nowhere.jsonl" in tool.run("profile", "nowhere.jsonl", code=2).stderr


@pytest.mark.parametrize(
    ("opening", "filler"), [(b'{"a":"', b"a"), (b'[{"a":"', b"a"), (b"", b"\n"), (b"", b'{"a":1}\n{"a":2}\n')]
)
def test_a_compression_bomb_is_refused_within_a_memory_cap(tool, opening, filler):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    # Ten gigabytes once unpacked.
    bomb = tool.write(
        gzip.compress(opening) + gzip.compress(filler * (10**7 // len(filler))) * 1000, "bomb.gz"
    )
    result = run_process("profile", bomb, preexec_fn=cap)
    assert result.returncode == 2
    assert b"limit" in result.stderr


def test_an_output_never_replaces_an_input(tool):
    path = tool.write(small_traffic(), "a.jsonl")
    (tool.folder / "link.jsonl").symlink_to(path)
    for arguments in (["profile", path, "-o", "link.jsonl"], ["stabilize", ".", "--to", "vllm", "-o", path]):
        assert "is one of the inputs" in tool.run(*arguments, code=2).stderr
    assert path.read_text() == as_lines(small_traffic())


def test_a_failed_run_leaves_the_old_output_whole(tool):
    tool.write("old", "out.jsonl")
    tool.run(
        "stabilize",
        tool.write(as_lines(small_traffic()) + "{\n"),
        "--to",
        "vllm",
        "--strict",
        "-o",
        "out.jsonl",
        code=2,
    )
    assert (tool.folder / "out.jsonl").read_text() == "old"
    assert not list(tool.folder.glob(".*.tmp"))


def test_a_closed_pipe_ends_quietly():
    arguments = [*PROGRAM, "stabilize", FIXTURES / "captures.jsonl", "--to", "anthropic"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_ctrl_c_ends_quietly():
    def default_handler():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*PROGRAM, "profile", "-"], **pipes, preexec_fn=default_handler) as process:
        # More than a pipe holds, so the write returns only once the command is reading.
        process.stdin.write((FIXTURES / "captures.jsonl").read_bytes())
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"")


def test_records_skipped_on_one_line_get_one_warning(tool):
    spans = [{"name": "raw_gen_ai_request", "parentSpanId": each, "attributes": []} for each in "ab"]
    batch = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
    result = tool.run("profile", tool.write([Conversation().request(), batch]))
    assert "Skipped 2 records" in result.stdout and result.stderr.count("warning") == 1
