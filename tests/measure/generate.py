"""Write made-up captures of any size, for benchmarks."""

import base64
import json
import random
import sysconfig
from datetime import UTC, datetime
from functools import cache, partial
from itertools import accumulate
from pathlib import Path

from fixtures.traffic import ANTHROPIC, MARKER, START, Conversation, prose, text, tool


def _compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@cache
def _source_code():
    """Tool results need a real vocabulary, or counting them would be too easy."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(path.read_text(encoding="utf-8", errors="replace") for path in files)


def _snippet(rng, size):
    start = rng.randrange(len(_source_code()) - size)
    return _source_code()[start : start + size]


def _chinese(rng, size):
    """3,000 characters, each as frequent as in prose, in clauses of about ten."""
    alphabet = [*"\uff0c\u3002", *(chr(0x4E00 + 7 * rank) for rank in range(3000))]
    weights = list(accumulate([0.4, 0.2, *(1 / (rank + 5) for rank in range(3000))]))
    return "".join(rng.choices(alphabet, cum_weights=weights, k=size // 3))


def _hashes(rng, size):
    return "".join(f"{rng.randbytes(32).hex()}  tray.py\n" for _ in range(size // 74))


RESULTS = {
    "code": _snippet,
    "chinese": _chinese,
    "base64": lambda rng, size: base64.b64encode(rng.randbytes(size * 3 // 4)).decode(),
    "hashes": _hashes,
}


def _conversation(number, turns, result, head, has_usage, fault):
    rng, stored = random.Random(number), 0
    history, last = [], text(f"Look into ticket {number}.")
    for turn in range(turns):
        newest = _compact({"role": "user", "content": [last | {"cache_control": MARKER}]})
        messages, tools = [*history, newest], head["tools"]
        system = head["system"]
        if fault == "timestamp":
            system = system.replace("Claude Code.", f"Claude Code.\\nTimestamp: {START + turn * 10}")
        elif fault == "first-message":
            messages[0] = messages[0].replace("Look into", f"Turn {turn}: look into")
        elif fault == "sliding":
            messages = messages[-121:]
        elif fault == "reshuffled":
            tools = rng.sample(tools, len(tools))
        prompt = f'"messages":[{",".join(messages)}],"system":{system},"tools":[{",".join(tools)}]'
        body = f'{{"model":"claude-opus-5-5","max_tokens":32000,{prompt}}}'
        size = len(body) // 3
        if fault in ("timestamp", "first-message", "reshuffled") or (fault == "sliding" and turn > 60):
            stored = 0
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": size - stored,
            "cache_read_input_tokens": stored,
        }
        reply = {"id": f"msg_{number:08}{turn:08}"} | (
            {"usage": usage | {"output_tokens": 50}} if has_usage else {}
        )
        request = {
            "timestamp": START + turn * 10 + rng.random(),
            "url": ANTHROPIC,
            "headers": {"x-claude-code-session-id": f"s{number}"},
        }
        wrapper = {"cost": float("nan")} if fault == "nan" else {}
        response = _compact({"status_code": 200, "body": reply} | wrapper)
        yield f'{{"request":{_compact(request)[:-1]},"body":{body}}},"response":{response}}}\n'
        call = {"type": "tool_use", "id": f"toolu_{number}_{turn}", "name": "Read", "input": {}}
        for role, block in (("user", last), ("assistant", call)):
            history.append(_compact({"role": role, "content": [block]}))
        last = {"type": "tool_result", "tool_use_id": call["id"], "content": result(rng)}
        stored = size


def write_capture(
    path,
    conversations,
    turns,
    result_bytes,
    *,
    is_small=False,
    has_usage=True,
    tools=0,
    fault="",
    kind="code",
):
    result = partial(RESULTS[kind], size=result_bytes)
    conversation = Conversation()
    head = {"system": conversation.system, "tools": conversation.tools}
    if is_small:
        head = {"system": [text(prose("small", 24), marked=True)], "tools": [tool("Read", 1)]}
    if tools:
        head["tools"] = [tool(f"mcp__s{each // 20}__tool{each}", 1, ("id",)) for each in range(tools)]
    head = {"system": _compact(head["system"]), "tools": list(map(_compact, head["tools"]))}
    with path.open("w", encoding="utf-8") as file:
        # Ten conversations run at a time.
        for first in range(0, conversations, 10):
            numbers = range(first, min(first + 10, conversations))
            running = [_conversation(each, turns, result, head, has_usage, fault) for each in numbers]
            for lines in zip(*running, strict=True):
                file.writelines(lines)


def write_transcripts(folder, sessions, turns=300):
    folder.mkdir()
    for session in range(sessions):
        rng, stored = random.Random(session), 0
        with (folder / f"{session}.jsonl").open("w", encoding="utf-8") as file:
            for turn in range(turns):
                time = datetime.fromtimestamp(START + turn * 10, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
                row = {"sessionId": f"s{session}", "version": "2.1.114", "timestamp": time}
                result = {
                    "role": "user",
                    "content": [{"type": "tool_result", "content": _snippet(rng, 6000)}],
                }
                usage = {
                    "input_tokens": 3,
                    "cache_creation_input_tokens": 2000,
                    "cache_read_input_tokens": stored,
                }
                reply = {
                    "id": f"msg_{session:012x}{turn:012x}",
                    "model": "claude-opus-5-5",
                    "content": [text("Done.")],
                    "usage": usage,
                }
                rows = [
                    {
                        "type": "user",
                        "uuid": f"u{turn}",
                        "parentUuid": f"a{turn - 1}",
                        "message": result,
                        "toolUseResult": result,
                    },
                    {"type": "assistant", "uuid": f"a{turn}", "parentUuid": f"u{turn}", "message": reply},
                ]
                file.writelines(_compact(row | each) + "\n" for each in rows)
                stored += 2000


def write_raw_bodies(folder, pairs):
    capture = folder.with_suffix(".lines")
    write_capture(capture, pairs // 10, 10, 3000)
    folder.mkdir()
    with capture.open("rb") as lines, (folder / "index.jsonl").open("w") as index:
        for number, exchange in enumerate(map(json.loads, lines)):
            row = {"timestamp": exchange["request"]["timestamp"]}
            for side in ("request", "response"):
                row[f"{side}_file"] = f"{number}.{side}.json"
                (folder / row[f"{side}_file"]).write_text(_compact(exchange[side]["body"]), encoding="utf-8")
            print(_compact(row), file=index)
    capture.unlink()


def _traffic(conversations, turns, result_bytes, **options):
    return lambda path, scale: write_capture(
        path, max(1, round(conversations * scale)), turns, result_bytes, **options
    )


# Each takes a path and a scale; the bytes grow in step with the scale.
SHAPES = {
    "team": _traffic(10, 176, 3000),
    "team-without-usage": _traffic(10, 176, 3000, has_usage=False),
    **{
        fault: _traffic(10, 176, 3000, fault=fault)
        for fault in ("timestamp", "first-message", "sliding", "nan")
    },
    "tools": _traffic(20, 50, 100, tools=1000),
    "reshuffled": _traffic(20, 50, 100, tools=1000, fault="reshuffled"),
    **{
        kind: _traffic(2000, 2, 50_000, is_small=True, has_usage=False, kind=kind)
        for kind in ("chinese", "base64", "hashes")
    },
    "many": _traffic(10_000, 10, 100, is_small=True),
    "few": lambda path, scale: write_capture(path, 1, 11, 3000, has_usage=False),
    "long": lambda path, scale: write_capture(path, 1, round(5000 * scale**0.5), 40),
    "raw-bodies": lambda path, scale: write_raw_bodies(path, round(3000 * scale)),
    "transcripts": lambda path, scale: write_transcripts(path, round(260 * scale)),
}
