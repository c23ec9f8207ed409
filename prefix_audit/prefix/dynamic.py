"""Values that differ from run to run. They are looked for in system text only."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, compress, pairwise, repeat

from prefix_audit.errors import AuditError

ATTRIBUTION_NAME = "x-anthropic-billing-header"
ATTRIBUTION = re.compile(rf"{ATTRIBUTION_NAME}:(?:(?: ?\w+=[^;\s]*;?)+ *|[^\n]*)\n?")
_CCH = re.compile(r"(?<=cch=)[^;\s]{5}")

_TEMP_ROOT = r"(?:(?<![\w.])(?:/private)?(?:/var)?/(?:tmp|folders)/|\\(?:Temp|TEMP)\\)"
_CLOCK = r"\d\d?:\d\d(?::\d\d)?(?: ?[AP]M)?"
_VALUE = re.compile(
    "|".join(
        [
            rf"(?P<path>{_TEMP_ROOT}[^\s\"'`)>,;]*[\w/])",
            r"(?P<uuid>\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b)",
            r"(?P<time>\b\d{4}[-/]\d\d[-/]\d\d[T ,]{1,2}\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
            rf"|\b[A-Z][a-z]{{2,8}},? \d\d?,? \d{{4}},? (?:at )?{_CLOCK}"
            # A bare time of day may be opening hours, so it needs a word that says it is the present one.
            rf"|(?i:\b(?:current (?:local )?time|the time is|time:|timestamp|now)[^\n\d]{{0,12}}){_CLOCK}"
            r"|(?<![\w.])1[6-9]\d{8}(?:\d{3}|\.\d+)?\b)",
            r"(?P<session>\b(?:session|sess|trace|req)[_-](?=[A-Za-z]*\d)[A-Za-z0-9]{6,}\b"
            r"|(?i:\b(?:session|trace|request|run)[ _-]?id\b[:= ]+)(?=[\w-]*\d)[\w-]{4,})",
        ]
    )
)
# A fixed folder under /tmp is as stable as any other; these parts show that one was generated.
_GENERATED_PATH = re.compile(r"\d|/tmp[./]?\w{6,}$|/folders/|[a-z][A-Z]")
_RANDOM_ID = re.compile(
    r"(?<![\w-])(?:(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8,64}"
    r"|(?=\w*\d\w*\d)(?=\w*[a-z])(?=\w*[A-Z])[A-Za-z0-9]{20,64})(?![\w-])"
)
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|(?:Nov|Dec)(?:ember)?)\b"
)
# Digits in a word, as in utf8 or v2.1, name a thing. "May" and "Sun" are dates only beside a number.
_NUMBER_OR_DATE = re.compile(
    r"(?=[0-9ADFJMNOSTW\u5468\u661f])(?:"
    r"(?<![A-Za-z0-9_])(?<![0-9][.,])[0-9]+(?:[.,T][0-9]+)*(?:st|nd|rd|th| ?[AP]M\b)?"
    rf"|(?<=[0-9][ -]){_MONTH}|\b{_MONTH}(?=\.?,? [0-9])"
    r"|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    rf"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?=,? (?:[0-9]|{_MONTH}))"
    r"|(?:\u661f\u671f|\u5468)[\u4e00\u4e8c\u4e09\u56db\u4e94\u516d\u65e5\u5929])"
)
_CODE = re.compile(r"^[ \t]*```.*?^[ \t]*```|<example>.*?</example>", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?;] +|[\u3002\uff1b]")
_LONGEST_LINE = 300


@lru_cache(maxsize=8192)
def _matches_in(pattern: re.Pattern[str], line: str) -> bool:
    return bool(pattern.search(line))


def _outside_code(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """No match spans lines. The patterns are slow, and a prompt that changes keeps nearly all its lines."""
    lines = text.split("\n")
    found = list(map(_matches_in, repeat(pattern), lines))
    if not any(found):
        return
    has_code = "```" in text or "<example>" in text
    edges = [
        0,
        *(edge for code in (_CODE.finditer(text) if has_code else ()) for edge in code.span()),
        len(text),
    ]
    starts = accumulate([len(line) + 1 for line in lines], initial=0)
    for start, end in compress(pairwise(starts), found):
        # The stretches of prose that reach into this line.
        for at in range((bisect_right(edges, start) - 1) & ~1, bisect_right(edges, end), 2):
            yield from pattern.finditer(text, max(start, edges[at]), min(end, edges[at + 1]))


def mask_values(text: str) -> str:
    """Placeholders are for hashing; a rendered request keeps every value."""
    kept, start = [], 0
    for match in _outside_code(_VALUE, text):
        kept += [text[start : match.start()], f"<{match.lastgroup}>"]
        start = match.end()
    return "".join(kept) + text[start:]


def mask_numbers(text: str) -> str:
    """Equal for texts that differ only in numbers, dates and spacing."""
    return _NUMBER_OR_DATE.sub("0", " ".join(text.split()))


def mask_cch(attribution: str) -> str:
    return _CCH.sub("fffff", attribution)


def has_random_id(text: str) -> bool:
    return any(_outside_code(_RANDOM_ID, mask_values(text)))


def checked_patterns(patterns: Sequence[str]) -> tuple[str, ...]:
    """The user's patterns for dynamic lines. An error gives the number, as one may quote the prompt."""
    checked = (patterns,) if isinstance(patterns, str) else tuple(patterns)
    for number, pattern in enumerate(checked, 1):
        try:
            matches_everything = re.search(pattern, "")
        except re.error as error:
            raise AuditError(
                f"dynamic line pattern {number} is not a regular expression: {error.msg}"
            ) from None
        if matches_everything:
            raise AuditError(f"dynamic line pattern {number} matches an empty line", "name some of its words")
    return checked


def named_spans(text: str, patterns: tuple[str, ...]) -> Iterator[tuple[int, int, bool]]:
    """The lines that the user has called dynamic, in the form of `dynamic_spans`."""
    for line in re.finditer(r"([^\r\n]+)\r?\n?", text):
        if any(re.search(pattern, line[1].rstrip()) for pattern in patterns):
            yield line.start(), line.end(), True


def dynamic_spans(text: str) -> Iterator[tuple[int, int, bool]]:
    """The lines that hold such a value, and whether it is a generated one.

    Where a line is a whole paragraph, the span is one sentence.
    """
    done = 0
    for match in _outside_code(_VALUE, text):
        if match.start() < done:
            continue
        start = max(done, text.rfind("\n", done, match.start()) + 1)
        end = text.find("\n", match.end()) + 1 or len(text)
        if end - start > _LONGEST_LINE:
            start = max([start, *(stop.end() for stop in _SENTENCE_END.finditer(text, start, match.start()))])
            stop = _SENTENCE_END.search(text, match.end(), end)
            end = stop.end() if stop else end
        values = _VALUE.finditer(text, start, end)
        yield start, end, any(not each["path"] or _GENERATED_PATH.search(each["path"]) for each in values)
        done = end
