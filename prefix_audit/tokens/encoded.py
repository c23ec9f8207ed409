"""Estimate the tokens of long base64, whose words never repeat and so cannot be cached.

The estimate is linear in the mix of characters and in how many pairs of them are vocabulary pieces.
"""

import re
import string
import sys
from functools import lru_cache

from prefix_audit.tokens.claude import ClaudeVocabulary
from prefix_audit.tokens.estimate import TO_CLASSES

# With less than this in a text, chance alone would put the estimate off by about 1%.
FEWEST_CHARACTERS = 6000
_SHORTEST_RUN = 32
_ALPHABET = string.ascii_letters + string.digits + "+/_-"
_IN_ALPHABET = bytes(chr(byte) in _ALPHABET for byte in range(256))
_RUN = re.compile(f"([{re.escape(_ALPHABET)}]{{{_SHORTEST_RUN},}})")
_CLASSES = (b"a", b"A", b"0", b".", b"aA", b"0a", b"0A", b".a", b".A")
_BITS = b"aA0."
_TO_BITS = bytes(1 << _BITS.index(name) if name in _BITS else 0 for name in TO_CLASSES)

# Tokens for each of `features`, by vocabulary. To refit: python -m tests.measure.refit encoded
WEIGHTS = {
    "3.0": (0.8475, 0.9047, 0.3213, 0.3112, 0.3917, 0.5364, 0.8608, 0.9304, 1.3898, -1.1521, -0.7794),
    "4.7": (0.9758, 0.9957, 0.618, 0.1606, 0.0548, 0.3948, 0.631, 1.047, 0.4859, -1.246, -0.6619),
}


class _Classes:
    """Counts as `data.translate(TO_CLASSES).count` does, whose loop scrambled text slows several times.

    The text is one integer with a bit for each class in each byte, so a count is a mask and a sum of bits.
    """

    def __init__(self, data: bytes) -> None:
        self._bits, self._ones = int.from_bytes(data.translate(_TO_BITS)), _ones(len(data).bit_length())
        self._masks: dict[int, int] = {}

    def _mask(self, name: int) -> int:
        if name not in self._masks:
            self._masks[name] = (self._bits >> _BITS.index(name)) & self._ones
        return self._masks[name]

    def count(self, classes: bytes) -> int:
        """Of one class, or of two different ones in a row."""
        last = self._mask(classes[-1])
        return (last & (self._mask(classes[0]) >> 8) if len(classes) > 1 else last).bit_count()


@lru_cache(maxsize=8)
def _ones(power: int) -> int:
    return int.from_bytes(b"\1" * 2**power)


def _is_scrambled(run: str) -> bool:
    """Identifiers and paths have few capitals, and runs of equal bytes make long tokens."""
    classes, size = _Classes(run.encode()), len(run)
    is_mixed = classes.count(b"A") > size / 4 and classes.count(b"a") > size / 7
    return is_mixed and run.count("AAAA") + run.count("////") <= size / 2000


def separate(text: str) -> tuple[str, list[str]]:
    """The text with a letter in place of each run of base64, and the runs. Too few are left in the text."""
    if len(text) < FEWEST_CHARACTERS:
        return text, []
    data = text.encode(errors="replace")
    stretches = data.translate(_IN_ALPHABET).count(b"\1" * _SHORTEST_RUN)
    # Hexadecimal has long runs too, and too few capitals.
    if (
        2 * _SHORTEST_RUN * stretches < FEWEST_CHARACTERS
        or _Classes(data).count(b"A") <= FEWEST_CHARACTERS / 4
    ):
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
        counts = map(_Classes(data).count, _CLASSES)
        return [*counts, sum(map(self._is_piece.__getitem__, pairs)), len(runs)]

    def count(self, text: str) -> int:
        rest, runs = separate(text)
        estimated = round(sum(map(float.__mul__, self._weights, self.features(runs)))) if runs else 0
        return self.vocabulary.count(rest) + estimated
