"""Estimate the tokens of long base64 of random or compressed bytes, whose words cannot be cached.

The estimate is linear in the mix of characters and in how many pairs of them are vocabulary pieces.
"""

import re
import string
import sys
from math import sqrt

from prefix_audit.tokens.claude import ClaudeVocabulary
from prefix_audit.tokens.estimate import ClassCounter

# With less than this in a text, chance alone would put the estimate off by about 1%.
FEWEST_CHARACTERS = 8000
_SHORTEST_RUN = 32
_ALPHABET = string.ascii_letters + string.digits + "+/_-"
_IN_ALPHABET = bytes(chr(byte) in _ALPHABET for byte in range(256))
_RUN = re.compile(f"([{re.escape(_ALPHABET)}]{{{_SHORTEST_RUN},}})")
_NOT_CAPITALS = bytes(byte for byte in range(256) if chr(byte) not in string.ascii_uppercase)
_CASES, _CLASSES = ClassCounter(b"aA"), ClassCounter(b"aA0.", b"aA", b"0a", b"0A", b".a", b".A")
# Of small letters, capitals, digits and signs in the alphabet.
_SHARES = (26 / 64, 26 / 64, 10 / 64, 2 / 64)

# Tokens for each of `features`, by vocabulary. To refit: python -m tests.measure.refit encoded
WEIGHTS = {
    "3.0": (0.745, 0.8716, 0.5361, 1.3125, 0.2329, 0.5913, 0.6698, 0.1814, -0.0682, -0.4408, -0.8752),
    "4.7": (0.8526, 0.948, 0.4934, 1.2399, 0.1057, 0.7271, 0.9182, 0.0747, 0.1418, -0.5799, -0.8206),
}


def _is_scrambled(run: str) -> bool:
    """Identifiers and paths have few capitals, and runs of equal bytes make long tokens."""
    (small, capital), size = _CASES.count(run.encode()), len(run)
    is_mixed = capital > size / 4 and small > size / 7
    return is_mixed and run.count("AAAA") + run.count("////") <= size / 2000


def is_random(features: list[int]) -> bool:
    """Base64 of text has a mix of its own, for which the estimate would be off by several percent."""
    size = sum(features[: len(_SHARES)])
    return all(
        abs(count - share * size) <= 4 * sqrt(share * size) + share * size / 100
        for count, share in zip(features, _SHARES, strict=False)
    )


def separate(text: str) -> tuple[str, list[str]]:
    """The text with a letter in place of each run of base64, and the runs. Too few are left in the text."""
    if len(text) < FEWEST_CHARACTERS:
        return text, []
    data = text.encode(errors="replace")
    # Hexadecimal has long runs too, and too few capitals.
    if len(data.translate(None, _NOT_CAPITALS)) <= FEWEST_CHARACTERS / 4:
        return text, []
    if 2 * _SHORTEST_RUN * data.translate(_IN_ALPHABET).count(b"\1" * _SHORTEST_RUN) < FEWEST_CHARACTERS:
        return text, []
    parts, runs = _RUN.split(text), []
    for at in range(1, len(parts), 2):
        if _is_scrambled(parts[at]):
            runs.append(parts[at])
            parts[at] = "a"
    return ("".join(parts), runs) if sum(map(len, runs)) >= FEWEST_CHARACTERS else (text, [])


class EncodedTextCounter:
    """Exact, but for long base64 that looks random."""

    def __init__(self, version: str) -> None:
        self.vocabulary = ClaudeVocabulary(version)
        self._weights = WEIGHTS[min(version, "4.7")]
        self._is_piece = [0] * 2**16
        for pair in (first + second for first in _ALPHABET for second in _ALPHABET):
            self._is_piece[int.from_bytes(pair.encode(), sys.byteorder)] = (
                pair in self.vocabulary.tiler.pieces
            )

    def features(self, runs: list[str]) -> list[int]:
        data = "".join(runs).encode()
        pairs = memoryview(data)[: len(data) & ~1].cast("H")
        return [*_CLASSES.count(data), sum(map(self._is_piece.__getitem__, pairs)), len(runs)]

    def count(self, text: str) -> int:
        rest, runs = separate(text)
        if not (runs and is_random(features := self.features(runs))):
            return self.vocabulary.count(text)
        return self.vocabulary.count(rest) + round(sum(map(float.__mul__, self._weights, features)))
