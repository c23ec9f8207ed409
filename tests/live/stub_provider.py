"""A provider on loopback that caches marked prefixes, and always calls the last tool that it is offered."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _blocks(body):
    """Each block as the cache sees it, and whether it is marked."""
    listed = [("tool", each) for each in body.get("tools", [])]
    for role, content in [
        ("system", body.get("system", [])),
        *((m["role"], m["content"]) for m in body["messages"]),
    ]:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        listed += [(role, each) for each in blocks]
    for role, block in listed:
        shown = {key: value for key, value in sorted(block.items()) if key != "cache_control"}
        yield role + json.dumps(shown), "cache_control" in block


def _usage(body, stored):
    """A token is four characters. A marker stores its prefix, and any stored prefix can be read."""
    prefix, read, marked = "", 0, []
    for text, is_marked in _blocks(body):
        prefix += text
        read = len(prefix) // 4 if prefix in stored else read
        marked += [prefix] if is_marked and len(prefix) // 4 >= 512 else []
    stored.update(marked)
    written = max(len(marked[-1]) // 4 - read, 0) if marked else 0
    return {
        "input_tokens": len(prefix) // 4 - read - written,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": 1,
    }


def _messages(body, number, stored):
    call = {"type": "tool_use", "id": "toolu_1", "name": body["tools"][-1]["name"], "input": {}}
    reply = {"id": f"msg_{number:024}", "type": "message", "role": "assistant", "model": body["model"]}
    reply |= {"content": [call], "stop_reason": "tool_use", "usage": _usage(body, stored)}
    return reply, [
        {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": call},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]


def _chat(body, number, stored):
    function = {"name": body["tools"][-1]["function"]["name"], "arguments": "{}"}
    calls = [{"index": 0, "id": "call_1", "type": "function", "function": function}]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    reply = {"id": f"chatcmpl-{number:024}", "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
    whole = {"object": "chat.completion", "usage": usage}
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
    deltas = [{"index": 0, "delta": message}, {"index": 0, "delta": {}, "finish_reason": "tool_calls"}]
    return reply | whole, [reply | {"object": "chat.completion.chunk", "choices": [each]} for each in deltas]


def _responses(body, number, stored):
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": body["tools"][-1]["name"]}
    call |= {"arguments": "{}", "status": "completed"}
    reply = {"id": f"resp_{number:024}", "object": "response", "created_at": 1, "model": body["model"]}
    reply |= {"status": "completed", "output": [call]}
    reply["usage"] = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}
    return reply, [
        {"type": "response.output_item.added", "output_index": 0, "item": call},
        {"type": "response.output_item.done", "output_index": 0, "item": call},
        {"type": "response.completed", "response": reply},
    ]


_ENDPOINTS = {"messages": _messages, "completions": _chat, "responses": _responses}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.received.append(body)
        answer = _ENDPOINTS[self.path.partition("?")[0].rpartition("/")[2]]
        reply, events = answer(body, len(self.server.received), self.server.stored)
        text, kind = json.dumps(reply), "application/json"
        if body.get("stream"):
            names = [f"event: {each['type']}\n" if "type" in each else "" for each in events]
            text = "".join(
                f"{name}data: {json.dumps(each)}\n\n" for name, each in zip(names, events, strict=True)
            )
            text, kind = text + "data: [DONE]\n\n" * (answer is _chat), "text/event-stream"
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def stub_provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.received, server.stored = [], set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
