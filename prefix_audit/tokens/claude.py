"""Count with Claude's vocabulary, once per distinct word.

No token crosses the edge of a word, a number or a line break, and what is next to one sees only its
kind. So a text's count is a sum over its words and gaps, each counted beside stand-ins for its neighbours.
"""

import re
from collections.abc import Callable

_LETTER = r"A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u024f\u0410-\u044f"
# Next to anything else, such as an accent or a control character, a word or a number may go on.
_ODD = r"[^\t\n -@\[-`{-~]"
# The "t" of "don't" belongs with its apostrophe.
_NOT_A_SUFFIX = r"(?<!'[stmdrvlSTMDRVL](?=[elEL]?(?![A-Za-z])))"
_WORD = re.compile(rf"([{_LETTER}](?<!{_ODD}.){_NOT_A_SUFFIX}[{_LETTER}]*+)(?!{_ODD})")
_NUMBER_OR_BREAK = re.compile(r"((?<![^\t\n -/:-~])[0-9]++(?![^\t\n -~])|(?<![^!-~])\n[\n ]*+(?![^!-~]))")
_MOST_CACHED = 400_000


class _Counts(dict[str, int]):
    def __init__(self, count: Callable[[str], int]) -> None:
        self.count = count

    def __missing__(self, text: str) -> int:
        if len(self) > _MOST_CACHED:
            self.clear()
        tokens = self[text] = self.count(text)
        return tokens


class ClaudeVocabulary:
    def __init__(self, version: str) -> None:
        from ctok import token_count

        frame = token_count("a", version) - 1
        self._words = _Counts(lambda word: token_count(word, version) - frame)
        self._starts = _Counts(lambda gap: token_count(f"{gap}a", version) - frame - 1)
        self._ends = _Counts(lambda gap: token_count(f"a{gap}", version) - frame - 1)
        self._between_words = _Counts(lambda gap: token_count(f"a{gap}a", version) - frame - 2)
        self._gaps = _Counts(self._count_gap)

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

    def count(self, text: str) -> int:
        parts = _WORD.split(text)
        if len(parts) == 1:
            return self._words[text] if text else 0
        words = sum(map(self._words.__getitem__, parts[1::2]))
        gaps = sum(map(self._gaps.__getitem__, parts[2:-1:2]))
        return self._starts[parts[0]] + words + gaps + self._ends[parts[-1]]
