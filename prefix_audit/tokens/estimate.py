"""Estimate tokens from a text's mix of characters, where no vocabulary is at hand."""

import string
from functools import lru_cache
from operator import mul

_CLASSES = {
    **dict.fromkeys(string.ascii_lowercase, "a"),
    **dict.fromkeys(string.ascii_uppercase, "A"),
    **dict.fromkeys(string.digits, "0"),
    **dict.fromkeys("\t\r\n", "\n"),
    " ": " ",
}
TO_CLASSES = bytes(ord(_CLASSES.get(chr(byte), "u" if byte > 127 else ".")) for byte in range(256))
_BITS = b"aA0.\nu "
_TO_BITS = bytes(1 << _BITS.index(name) for name in TO_CLASSES)


@lru_cache(maxsize=16)
def _ones(power: int) -> int:
    return int.from_bytes(b"\1" * 2**power)


class ClassCounter:
    """Counts classes of character, and then pairs of two different classes, as `bytes.count` would.

    That mispredicts a branch at every turn. Here the text is one integer, with a bit for each class in each
    byte, so a count is a mask and a sum of bits.
    """

    def __init__(self, classes: bytes, *pairs: bytes) -> None:
        self._classes = list(map(_BITS.index, classes))
        self._pairs = [(8 + _BITS.index(first), _BITS.index(second)) for first, second in pairs]

    def count(self, data: bytes) -> list[int]:
        bits, ones = int.from_bytes(data.translate(_TO_BITS)), _ones(len(data).bit_length())
        return [(bits >> bit & ones).bit_count() for bit in self._classes] + [
            (bits >> first & bits >> second & ones).bit_count() for first, second in self._pairs
        ]


_FEATURES = ClassCounter(b"aA0.\nu", b" a", b".a")

# Tokens per feature: a non-negative least-squares fit to ctok on prompts, tools, code and Chinese prose.
# To refit these and the share below: python -m tests.measure.refit estimate CAPTURE...
WEIGHTS_TO_4_6 = (0.108, 0.699, 1.002, 0.291, 1.256, 0.421, 0.608, 1.665)
WEIGHTS_FROM_4_7 = (0.211, 1.255, 0.979, 0.425, 1.404, 0.432, 0.563, 1.577)
# GLM, GPT and Gemini report about this share of the older Claude count.
OTHERS_SHARE = 0.87
WEIGHTS_OTHER = tuple(OTHERS_SHARE * weight for weight in WEIGHTS_TO_4_6)


def features(text: str) -> list[int]:
    return _FEATURES.count(text.encode())


def estimate_tokens(text: str, weights: tuple[float, ...]) -> int:
    return round(sum(map(mul, weights, features(text)))) or int(bool(text))
