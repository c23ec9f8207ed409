"""ctok's count of a short text, without the time that ctok takes to index its vocabulary.

ctok marks word edges and capitals in the text, and counts the fewest vocabulary pieces that cover the
result. Its data is used as it is, and so is its marking of all but plain words and gaps.
"""

import re
import string
from importlib.resources import files

import msgspec

_SIGN = f"[{re.escape(string.punctuation)}]"
_PLAIN_GAP = re.compile(rf"(?:{_SIGN}|[0-9 \t\n])+")
# A lone apostrophe opens the word after it.
_BEFORE_SIGNS, _AFTER_SIGNS = re.compile(rf"(?<= )(?={_SIGN})(?!'\Z)"), re.compile(rf"(?<={_SIGN})(?= (?! ))")


class _VocabularyFile(msgspec.Struct):
    meta: dict[str, object]
    # The evidence for each piece is most of the file, and is left unparsed.
    tokens: dict[str, dict[str, msgspec.Raw]]


class Tiler:
    """Has the attributes that ctok's `stream` reads from a model."""

    def __init__(self, version: str) -> None:
        from ctok import constants, engine, main
        from ctok.normalize import nfc, stream

        family = main.FAMILIES[{"3.0": "v3"}.get(version, f"v{version}")]
        file = msgspec.json.decode(
            (files("ctok") / "data" / family.pieces).read_bytes(), type=_VocabularyFile
        )
        meta = file.meta | dict(family.meta)
        self.fold_quotes, self.allcaps_min = meta["fold_quotes"], meta["allcaps_min"]
        self.frame_bow = meta.get("frame_bow", True)
        self._normalize, self._mark, self._literals = nfc, stream, constants.ESCAPED_MARKER_LITERALS
        self.start_of_word, self.end_of_word = constants.BOW_G, constants.EOW_G
        self.capital, self.all_capitals = constants.SHIFT_G, constants.CAPS_G

        byte_pieces = file.tokens.pop("bytes_fallback")
        spelled = "\0".join("\0".join(group) for group in file.tokens.values())
        for atom, glyph in constants.ATOM_TO_GLYPH.items():
            spelled = spelled.replace(atom, glyph)
        self.pieces: frozenset[str] = engine.build_vocab(spelled.split("\0"), file.tokens)
        # The longest piece that opens with each three characters bounds the search.
        self._longest = {piece[:3]: len(piece) for piece in sorted(self.pieces, key=len)}
        self._bytes = engine.ByteFloor(byte_pieces)

    def character(self, character: str) -> int:
        if character in self.pieces:
            return 1
        return int(self._bytes.cost_char(self._literals.get(character, character)))

    def _fewest_pieces(self, marked: str) -> int:
        pieces, longest, size = self.pieces, self._longest, len(marked)
        if marked in pieces:
            return 1
        fewest = [0] + [4 * size] * size
        for start, character in enumerate(marked):
            count = fewest[start] + 1
            if count >= fewest[size]:
                continue
            alone = count if character in pieces else count - 1 + self.character(character)
            if alone < fewest[start + 1]:
                fewest[start + 1] = alone
            last = start + longest.get(marked[start : start + 3], 2)
            for end in range(start + 2, (last if last < size else size) + 1):
                if count < fewest[end] and marked[start:end] in pieces:
                    fewest[end] = count
        return fewest[size]

    def word(self, letters: str) -> int:
        """Unaccented letters are most of what is counted, and marking them takes three rules."""
        if not letters.isascii():
            return self.text(letters)
        case = self.capital if letters.istitle() else ""
        if isinstance(self.allcaps_min, int) and len(letters) >= self.allcaps_min and letters.isupper():
            case = self.all_capitals
        return self._fewest_pieces(
            f"{case}{self.start_of_word}{letters.lower() if case else letters}{self.end_of_word}"
        )

    def gap(self, gap: str) -> int:
        """Between two words. In ASCII, only a sign that touches a space gets an edge."""
        if not _PLAIN_GAP.fullmatch(gap):
            return self.text(f"a{gap}a") - 2
        start, end = self.start_of_word, self.end_of_word
        marked = f"{start}a{end}{_BEFORE_SIGNS.sub(start, _AFTER_SIGNS.sub(end, gap))}{start}a{end}"
        return self._fewest_pieces(marked.replace(f"{end} {start}", end + start)) - 2

    def text(self, text: str) -> int:
        tokens = self._fewest_pieces(self._mark(text, self))
        normal = text if "\n" not in text else self._normalize(text)
        if breaks := len(normal) - len(normal.rstrip("\n")):
            # The message's frame ends in two line breaks, and pays for one token of the run.
            tokens += self._fewest_pieces("\n" * (breaks + 2)) - 1
        return tokens
