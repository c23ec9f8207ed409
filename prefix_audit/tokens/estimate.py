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
def _masks(power: int) -> list[int]:
    """For each class, its bit in each of 2**power bytes."""
    return [int.from_bytes(bytes([1 << bit]) * 2**power) for bit in range(len(_BITS))]


class ClassCounter:
    """Counts classes of character, and then pairs of two different classes, as `bytes.count` would.

    That mispredicts a branch at every turn. Here the text is one integer, with a bit for each class in each
    byte, so a count is a mask and a sum of bits.
    """

    def __init__(self, classes: bytes, *pairs: bytes) -> None:
        self._classes = list(map(_BITS.index, classes))
        # Each is the shift that puts the first's bit on the second's in the next byte, and the second.
        self._pairs = [
            (8 + _BITS.index(one) - _BITS.index(other), _BITS.index(other)) for one, other in pairs
        ]

    def count(self, data: bytes) -> list[int]:
        bits = int.from_bytes(data.translate(_TO_BITS))
        of_class = [bits & mask for mask in _masks(len(data).bit_length())]
        counts = [of_class[bit].bit_count() for bit in self._classes]
        return counts + [(bits >> shift & of_class[bit]).bit_count() for shift, bit in self._pairs]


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
