"""Count with Claude's vocabulary, once per distinct word.

No token crosses the edge of a word, a number, a line break or a Chinese character, and what is next to one
sees only its kind. So a text's count is a sum over its words and gaps, each counted beside stand-ins for
its neighbours.
"""

import re
import string
from collections.abc import Callable
from typing import TypeVar

from prefix_audit.tokens.tiling import Tiler

_LETTER = r"A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u024f\u0410-\u044f"
# Next to anything else, such as an accent or a control character, a word or a number may go on.
_ODD = r"[^\t\n -@\[-`{-~]"
# The "t" of "don't" belongs with its apostrophe.
_NOT_A_SUFFIX = r"(?<!'[stmdrvlSTMDRVL](?=[elEL]?(?![A-Za-z])))"
_WORD = re.compile(rf"([{_LETTER}](?<!{_ODD}.){_NOT_A_SUFFIX}[{_LETTER}]*+)(?!{_ODD})")
_NUMBER_OR_BREAK = re.compile(r"((?<![^\t\n -/:-~])[0-9]++(?![^\t\n -~])|(?<![^!-~])\n[\n ]*+(?![^!-~]))")
_CHINESE, _CHINESE_STAND_IN = r"([\u4e00-\u9fff]+)", "一"
_MOST_CACHED = 400_000

# Every run of up to three digits is a token, so one digit is as good as another.
_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
# ASCII text is cut by `bytes.split`, at a third of a pattern's cost. What it must not take for an edge
# (white space in a gap, the letters of a suffix) is hidden by setting its high bit.
_LETTERS, _SPACES = string.ascii_letters.encode(), b" \t\n"
_HIDE = bytes(byte | 128 for byte in range(256))
_SHOW = bytes(byte & 127 for byte in range(256))
_ONLY_WORDS = bytes(byte if byte in _LETTERS else 32 for byte in range(256))
_ONLY_GAPS = bytes(32 if byte in _LETTERS else _HIDE[_TO_ZEROS[byte]] for byte in range(256))
_PLAIN = bytes(range(32, 127)) + _SPACES
_SUFFIX = re.compile(rb"'(?:[stmd]|ll|re|ve)(?![A-Za-z])")

_Key = TypeVar("_Key", str, bytes, int)


class _Counts(dict[_Key, int]):
    def __init__(self, count: Callable[[_Key], int]) -> None:
        self.count: Callable[[_Key], int] = count

    def __missing__(self, text: _Key) -> int:
        if len(self) > _MOST_CACHED:
            self.clear()
        tokens = self[text] = self.count(text)
        return tokens


class ClaudeVocabulary:
    def __init__(self, version: str) -> None:
        self.tiler = tiler = Tiler(version)
        self._words = _Counts[str](tiler.word)
        self._wholes = _Counts[str](tiler.text)
        self._starts = _Counts[str](lambda gap: tiler.text(f"{gap}a") - 1)
        self._ends = _Counts[str](lambda gap: tiler.text(f"a{gap}") - 1)
        self._between_words = _Counts[str](tiler.gap)
        self._gaps = _Counts[str](self._count_gap)
        self._plain_words = _Counts[bytes](lambda word: tiler.word(word.decode()))
        self._plain_gaps = _Counts[bytes](lambda gap: self._count_gap(gap.translate(_SHOW).decode()))
        self._characters = _Counts[int](lambda code: tiler.character(chr(code)))
        one = _CHINESE_STAND_IN
        self._between_chinese = _Counts[str](
            lambda gap: self._count_words(f"{one}{gap}{one}") - self._wholes[one] - tiler.character(one)
        )

    def _count_gap(self, gap: str) -> int:
        """Gaps are too varied to cache whole, so they are cut again at numbers and line breaks."""
        parts, count = _NUMBER_OR_BREAK.split(gap), self._between_words
        tokens, before = 0, ""
        for text, unit in zip(parts[::2], parts[1::2], strict=False):
            stand_in = "0" if unit[0] != "\n" else "\n " if unit[-1] == " " else "\n"
            # The stand-in is counted with the text on each side of it, and both copies are taken off.
            tokens += count[before + text + stand_in] + count[unit] - 2 * count[stand_in]
            before = stand_in
        return tokens + count[before + parts[-1]]

    def _count_plain(self, data: bytes) -> int:
        data = _SUFFIX.sub(lambda suffix: suffix[0].translate(_HIDE), data)
        words = data.translate(_ONLY_WORDS).split()
        if not words:
            return self._wholes[data.translate(_SHOW).decode()]
        gaps = data.translate(_ONLY_GAPS).split()
        last = b"" if data[-1] in _LETTERS else gaps.pop()
        first = b"" if data[0] in _LETTERS else gaps.pop(0)
        return (
            self._starts[first.translate(_SHOW).decode()]
            + sum(map(self._plain_words.__getitem__, words))
            + sum(map(self._plain_gaps.__getitem__, gaps))
            + self._ends[last.translate(_SHOW).decode()]
        )

    def _count_words(self, text: str) -> int:
        data = text.encode(errors="surrogatepass").translate(_TO_ZEROS)
        if not data.translate(None, _PLAIN):
            return self._count_plain(data)
        parts = _WORD.split(data.decode(errors="surrogatepass"))
        if len(parts) == 1:
            return self._wholes[parts[0]]
        words = sum(map(self._words.__getitem__, parts[1::2]))
        gaps = sum(map(self._gaps.__getitem__, parts[2:-1:2]))
        return self._starts[parts[0]] + words + gaps + self._ends[parts[-1]]

    def count(self, text: str) -> int:
        """The same as ctok's count, less the message's frame."""
        parts = [text] if text.isascii() else re.split(_CHINESE, text)
        if len(parts) == 1:
            return self._count_words(text) if text else 0
        # As numbers, the characters are looked up without a string being made for each.
        one, codes = _CHINESE_STAND_IN, memoryview("".join(parts[1::2]).encode("utf-16")).cast("H")[1:]
        return (
            self._count_words(f"{parts[0]}{one}{parts[-1]}")
            - self._characters[ord(one)]
            + sum(map(self._characters.__getitem__, codes))
            + sum(map(self._between_chinese.__getitem__, parts[2:-1:2]))
        )
