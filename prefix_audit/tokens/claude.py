"""Count with Claude's vocabulary, once per distinct word.

No token crosses the edge of a word, so a text's count is the sum over its words and the gaps between.
"""

import re
from collections.abc import Callable

_LETTER = r"A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u024f\u0410-\u044f"
# Next to anything else, such as an accent or a control character, the word may go on.
_PLAIN_NEIGHBOUR = r"\t\n -&(-@\[-`{-~"
_WORD = re.compile(rf"(?<![^{_PLAIN_NEIGHBOUR}])([{_LETTER}]+)(?![^{_PLAIN_NEIGHBOUR}'])")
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
        # A gap is counted between two one-token words, since its tokens depend on having neighbours.
        self._words = _Counts(lambda word: token_count(word, version) - frame)
        self._gaps = _Counts(lambda gap: token_count(f"a{gap}a", version) - frame - 2)
        self._starts = _Counts(lambda gap: token_count(f"{gap}a", version) - frame - 1)
        self._ends = _Counts(lambda gap: token_count(f"a{gap}", version) - frame - 1)

    def count(self, text: str) -> int:
        parts = _WORD.split(text)
        if len(parts) == 1:
            return self._words[text] if text else 0
        words = sum(map(self._words.__getitem__, parts[1::2]))
        gaps = sum(map(self._gaps.__getitem__, parts[2:-1:2]))
        return self._starts[parts[0]] + words + gaps + self._ends[parts[-1]]
