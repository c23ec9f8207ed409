"""Write made-up captures of any size, for benchmarks."""

import json
import random
import sysconfig
from functools import cache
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


def _conversation(number, turns, result_bytes, head, has_usage):
    rng, stored = random.Random(number), 0
    history, last = "", text(f"Look into ticket {number}.")
    for turn in range(turns):
        newest = _compact({"role": "user", "content": [last | {"cache_control": MARKER}]})
        body = f'{{"model":"claude-opus-5-5","max_tokens":32000,"messages":[{history}{newest}],{head}}}'
        size = len(body) // 3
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
        response = _compact({"status_code": 200, "body": reply})
        yield f'{{"request":{_compact(request)[:-1]},"body":{body}}},"response":{response}}}\n'
        call = {"type": "tool_use", "id": f"toolu_{number}_{turn}", "name": "Read", "input": {}}
        for role, block in (("user", last), ("assistant", call)):
            history += _compact({"role": role, "content": [block]}) + ","
        last = {"type": "tool_result", "tool_use_id": call["id"], "content": _snippet(rng, result_bytes)}
        stored = size


def write_capture(path, conversations, turns, result_bytes, *, is_small=False, has_usage=True):
    talk = Conversation()
    head = {"system": talk.system, "tools": talk.tools}
    if is_small:
        head = {"system": [text(prose("small", 24), marked=True)], "tools": [tool("Read", 1)]}
    with path.open("w", encoding="utf-8") as file:
        # Ten conversations run at a time.
        for first in range(0, conversations, 10):
            numbers = range(first, min(first + 10, conversations))
            running = [
                _conversation(each, turns, result_bytes, _compact(head)[1:-1], has_usage) for each in numbers
            ]
            for lines in zip(*running, strict=True):
                file.writelines(lines)


def write_transcripts(folder, sessions, turns=300):
    folder.mkdir()
    for session in range(sessions):
        rng, stored = random.Random(session), 0
        with (folder / f"{session}.jsonl").open("w", encoding="utf-8") as file:
            for turn in range(turns):
                row = {"sessionId": f"s{session}", "version": "2.1.114", "timestamp": START + turn * 10}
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
                    "id": f"msg_{session}_{turn}",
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


# Each takes a path and a scale; the bytes grow in step with the scale.
SHAPES = {
    "team": lambda path, scale: write_capture(path, round(10 * scale), 176, 3000),
    "team-without-usage": lambda path, scale: write_capture(
        path, round(10 * scale), 176, 3000, has_usage=False
    ),
    "many": lambda path, scale: write_capture(path, round(10_000 * scale), 10, 100, is_small=True),
    "long": lambda path, scale: write_capture(path, 1, round(5000 * scale**0.5), 40),
    "transcripts": lambda path, scale: write_transcripts(path, round(260 * scale)),
}
