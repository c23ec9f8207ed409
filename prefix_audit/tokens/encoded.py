"""Estimate the tokens of long base64, whose words never repeat and so cannot be cached.

The estimate is linear in the mix of characters and in how many pairs of them are vocabulary pieces.
"""

import re
import string
import sys

from prefix_audit.tokens.claude import ClaudeVocabulary
from prefix_audit.tokens.estimate import ClassCounter

# With less than this in a text, chance alone would put the estimate off by about 1%.
FEWEST_CHARACTERS = 6000
_SHORTEST_RUN = 32
_ALPHABET = string.ascii_letters + string.digits + "+/_-"
_IN_ALPHABET = bytes(chr(byte) in _ALPHABET for byte in range(256))
_RUN = re.compile(f"([{re.escape(_ALPHABET)}]{{{_SHORTEST_RUN},}})")
_NOT_CAPITALS = bytes(byte for byte in range(256) if chr(byte) not in string.ascii_uppercase)
_CASES, _CLASSES = ClassCounter(b"aA"), ClassCounter(b"aA0.", b"aA", b"0a", b"0A", b".a", b".A")

# Tokens for each of `features`, by vocabulary. To refit: python -m tests.measure.refit encoded
WEIGHTS = {
    "3.0": (0.8475, 0.9047, 0.3213, 0.3112, 0.3917, 0.5364, 0.8608, 0.9304, 1.3898, -1.1521, -0.7794),
    "4.7": (0.9758, 0.9957, 0.618, 0.1606, 0.0548, 0.3948, 0.631, 1.047, 0.4859, -1.246, -0.6619),
}


def _is_scrambled(run: str) -> bool:
    """Identifiers and paths have few capitals, and runs of equal bytes make long tokens."""
    (small, capital), size = _CASES.count(run.encode()), len(run)
    is_mixed = capital > size / 4 and small > size / 7
    return is_mixed and run.count("AAAA") + run.count("////") <= size / 2000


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
    """Exact, but for long base64."""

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
        estimated = round(sum(map(float.__mul__, self._weights, self.features(runs)))) if runs else 0
        return self.vocabulary.count(rest) + estimated
