"""Turn one record into JSON values, or say why that cannot be done."""

import json
import re
from contextlib import suppress
from typing import Any

import orjson

from prefix_audit.captures.framing import CUT_OFF, TOO_DEEP
from prefix_audit.captures.splice import Splicer
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import parse_exactly

_SMALLEST_SPLICED_BYTES = 8192
_SURROGATE, _ESCAPED_SURROGATE = re.compile(r"[\ud800-\udfff]"), re.compile(rb"\\u[dD][89a-fA-F]")
_PROMPT_KEYS = ("messages", "input", "contents", "system", "instructions", "systemInstruction", "tools")
_BODY_KEYS = ("body", "request_body", "request", "postData")

Path = tuple[str | int, ...]


class Decoder:
    """`is_exact` keeps integers of any size, for requests that are written out again. It is slower."""

    def __init__(self, *, is_exact: bool = False) -> None:
        self._is_exact, self._splicer = is_exact, Splicer()
        self._lenient = json.JSONDecoder(parse_int=_exact_int if is_exact else _int_as_orjson_reads_it)
        self._repaired: list[Path] = []

    def loads(self, record: bytes) -> Any:
        if len(record) >= _SMALLEST_SPLICED_BYTES and not self._is_exact:
            with suppress(ValueError, RecursionError):
                return self._splicer.loads(record, self._loads_whole)
        return self._loads_whole(record)

    def _loads_whole(self, record: bytes) -> Any:
        try:
            return parse_exactly(record) if self._is_exact else orjson.loads(record)
        except (ValueError, RecursionError):
            return self._loads_leniently(record)

    def embedded(self, value: Any) -> Any:
        """A body that a log holds as a JSON string is parsed; any other value is returned as it is."""
        if isinstance(value, str) and value.lstrip().startswith("{"):
            try:
                return self.loads(value.encode())
            except BadRecordError:
                raise BadRecordError("its request body is truncated or not valid JSON") from None
        return value

    def take_invalid_unicode(self) -> str:
        """The place in the request of the first half surrogate pair since the last call."""
        if not self._repaired:
            return ""
        paths, self._repaired = self._repaired, []
        for path in paths:
            start = next((at for at, key in enumerate(path) if key in _PROMPT_KEYS), None)
            if "response" in path[:start]:
                continue
            if start is not None:
                return _public_path(path[start:])
            if path and (path[-1] in _BODY_KEYS or "postData" in path):
                return "body"
        return ""

    def _loads_leniently(self, record: bytes) -> Any:
        """JavaScript writes half surrogate pairs and Python writes NaN. orjson takes neither."""
        try:
            value = self._lenient.decode(record.decode())
            return self._repair(value, ()) if _ESCAPED_SURROGATE.search(record) else value
        except UnicodeDecodeError as error:
            is_cut = error.reason == "unexpected end of data"
            raise BadRecordError(CUT_OFF if is_cut else "not UTF-8 text") from None
        except RecursionError:
            raise BadRecordError(TOO_DEEP) from None
        except json.JSONDecodeError as error:
            if error.msg == "Extra data" and record.lstrip().startswith(b"{"):
                raise BadRecordError(
                    "more than one JSON value on a line; end each with a line feed"
                ) from None
            is_cut = record.lstrip().startswith(b"{") and not record.endswith(b"\n")
            raise BadRecordError(CUT_OFF if is_cut else "not valid JSON") from None

    def _repair(self, value: Any, path: Path) -> Any:
        if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
            self._repaired.append(path)
            return _SURROGATE.sub("\ufffd", value)
        if isinstance(value, list):
            return [self._repair(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {self._repair(key, path): self._repair(item, (*path, key)) for key, item in value.items()}
        return value


def _int_as_orjson_reads_it(digits: str) -> int | float:
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else float(digits)


def _exact_int(digits: str) -> int:
    try:
        return int(digits)
    except ValueError:
        raise BadRecordError("an integer has more digits than Python can write again") from None


def _public_path(path: Path) -> str:
    """Keys below a content block are the user's own."""
    shown = str(path[0])
    for key in path[1:4]:
        if isinstance(key, str) and key not in ("content", "parts"):
            break
        shown += f"[{key}]" if isinstance(key, int) else f".{key}"
    return shown
