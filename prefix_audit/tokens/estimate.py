"""Estimate tokens from a text's mix of characters, where no vocabulary is at hand."""

import string
from collections.abc import Iterator
from operator import mul

_CLASSES = {
    **dict.fromkeys(string.ascii_lowercase, "a"),
    **dict.fromkeys(string.ascii_uppercase, "A"),
    **dict.fromkeys(string.digits, "0"),
    **dict.fromkeys("\t\r\n", "\n"),
    " ": " ",
}
TO_CLASSES = bytes(ord(_CLASSES.get(chr(byte), "u" if byte > 127 else ".")) for byte in range(256))
_FEATURES = (b"a", b"A", b"0", b".", b"\n", b"u", b" a", b".a")

# Tokens per feature: a non-negative least-squares fit to ctok on prompts, tools, code and Chinese prose.
# To refit these and the share below: python -m tests.measure.refit estimate CAPTURE...
WEIGHTS_TO_4_6 = (0.108, 0.699, 1.002, 0.291, 1.256, 0.421, 0.608, 1.665)
WEIGHTS_FROM_4_7 = (0.211, 1.255, 0.979, 0.425, 1.404, 0.432, 0.563, 1.577)
# GLM, GPT and Gemini report about this share of the older Claude count.
OTHERS_SHARE = 0.87
WEIGHTS_OTHER = tuple(OTHERS_SHARE * weight for weight in WEIGHTS_TO_4_6)


def features(text: str) -> Iterator[int]:
    return map(text.encode().translate(TO_CLASSES).count, _FEATURES)


def estimate_tokens(text: str, weights: tuple[float, ...]) -> int:
    return round(sum(map(mul, weights, features(text)))) or int(bool(text))
