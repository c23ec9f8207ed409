"""Size the parts of a conversation in a common unit: bytes of UTF-8, which follow tokens in any script."""

from typing import Any

from prefix_audit.jsonio import exact_json

# A screenshot is about 1,500 tokens, whatever the length of its encoding.
IMAGE_SIZE = 5500


def text_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def value_size(value: Any) -> int:
    if isinstance(value, str):
        return text_size(value)
    return len(exact_json(value)) if value else 0
