"""Rebuild the requests that recent clients log in their transcripts.

An `api-request` row names its system prompt and tools by hash, keeps some messages of an earlier
request and lists the hashes of the rest. A message's hash is SHA-256 of its JSON with sorted keys.
"""

from contextlib import suppress
from hashlib import sha256
from itertools import takewhile
from operator import is_
from typing import Any

import orjson
from msgspec import Struct

from prefix_audit.jsonio import Json, SharedList, as_object, as_text, sorted_json
from prefix_audit.prefix.ir import UNSEEN_TYPE


class Logged(Struct):
    body: Json
    time: Any


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _with_marker(value: Any, path: list[Any], marker: Any) -> Any:
    """A copy with the marker at the path; the original is shared with other requests."""
    if not path:
        return as_object(value) | {"cache_control": marker}
    key = path[0]
    if isinstance(value, dict) and isinstance(key, str) and key in value:
        return value | {key: _with_marker(value[key], path[1:], marker)}
    if isinstance(value, list) and isinstance(key, int) and 0 <= key < len(value):
        return [*value[:key], _with_marker(value[key], path[1:], marker), *value[key + 1 :]]
    return value


class LoggedRequests:
    def __init__(self, lines: list[bytes]) -> None:
        self._rows: dict[str, Json] = {}
        self._histories: dict[str, list[Json]] = {}
        self._shapes: dict[str, Json] = {}
        self._messages: dict[str, Json] = {}
        # Hashed only if a request turns up that may need them.
        self._unhashed: list[Json] = []
        self._since_reply: list[list[Json]] = []
        self._replies: dict[str, Json] = {}
        self._latest = SharedList()
        self._latest.notes = []
        for line in lines:
            with suppress(ValueError, RecursionError):
                self._add(orjson.loads(line))

    def _add(self, row: Json) -> None:
        kind, message = row.get("type"), as_object(row.get("message"))
        if kind == "api-request-shape":
            self._shapes[as_text(row.get("shapeHash"))] = as_object(row.get("shape"))
        elif kind == "api-request-blob":
            self._messages[as_text(row.get("hash"))] = message
        elif kind == "api-request":
            self._add_request(row)
        elif kind == "user":
            self._add_user_row(message.get("content"))
        elif kind == "assistant":
            reply = self._replies.setdefault(as_text(message.get("id")), {"role": "assistant", "content": []})
            reply["content"] = reply["content"] + _as_list(message.get("content"))
            self._unhashed.append(dict(reply))

    def _add_user_row(self, content: Any) -> None:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else _as_list(content)
        self._unhashed.append({"role": "user", "content": blocks})
        self._since_reply.append(blocks)

    def _add_request(self, row: Json) -> None:
        # The results of parallel calls have a row each and are sent as one message.
        joined = {"role": "user", "content": [block for blocks in self._since_reply for block in blocks]}
        self._since_reply.clear()
        for message in [*self._unhashed, joined]:
            self._messages.setdefault(sha256(sorted_json(message)).hexdigest(), message)
        self._unhashed.clear()
        keep = row["keep"] if isinstance(row.get("keep"), int) else 0
        history = self._histories.get(as_text(row.get("base")), [])[:keep]
        if len(history) < keep:
            return
        for name in map(str, _as_list(row.get("tail"))):
            role = "assistant" if history and history[-1].get("role") != "assistant" else "user"
            unseen = {"role": role, "content": [{"type": UNSEEN_TYPE, "id": name}]}
            history.append(self._messages.setdefault(name, unseen))
        self._rows[as_text(row.get("id"))], self._histories[as_text(row.get("id"))] = row, history

    def rebuild(self, request_id: str) -> Logged | None:
        row = self._rows.get(request_id)
        shape = row and self._shapes.get(as_text(row.get("shapeHash")))
        if not row or not shape:
            return None
        body = as_object(row.get("params")) | shape | {"messages": self._histories[request_id]}
        for mark in map(as_object, _as_list(row.get("cacheControl"))):
            body = _with_marker(body, _as_list(mark.get("path")), mark.get("value"))
        messages = SharedList(body["messages"])
        shared = sum(takewhile(bool, map(is_, messages, self._latest)))
        messages.notes, self._latest = self._latest.notes[:shared], messages
        return Logged(body | {"messages": messages}, row.get("timestamp"))
