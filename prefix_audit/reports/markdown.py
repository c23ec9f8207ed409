"""Draw a document as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator

from prefix_audit.privacy.masking import inert
from prefix_audit.reports.documents.model import Document, Heading, Line, Part, Table
from prefix_audit.reports.options import ReportOptions

# Also what GitHub turns into a link, a mention or a formula by itself.
_ACTIVE = re.compile(r"[\\`*\[\]|~$#!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;"})
_AUTOLINK = re.compile(r"(?<=:)(?=//)|(?<=www)(?=\.)")


def _text(text: str) -> str:
    return _AUTOLINK.sub("&#8203;", _ACTIVE.sub(r"\\\g<0>", inert(text)).translate(_ENTITIES))


def _blocks(part: Part) -> Iterator[str]:
    if isinstance(part, Heading):
        yield from [f"### {_text(part.text)}"] * bool(part.text)
    elif isinstance(part, Line):
        yield f"**{_text(part.text)}**" if part.tone in ("strong", "good", "bad") else _text(part.text)
    elif isinstance(part, Table):
        rule = ["--:" if header.startswith(">") else "---" for header in part.headers]
        rows = [
            [header.removeprefix(">") for header in part.headers],
            rule,
            *(map(_text, row) for row in part.rows),
        ]
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    else:
        yield "\n".join(
            [f"**{_text(part.title)}** `{part.code}`", "", *(f"- {_text(each)}" for each in part.details)]
        )
        if code := "\n".join(map(inert, part.verbatim)):
            fence = "`" * (3 + max(map(len, re.findall("`+", code)), default=0))
            yield f"{fence}diff\n{code}\n{fence}"


def render(document: Document, options: ReportOptions) -> list[bytes]:
    return [("\n\n".join(block.rstrip() for part in document for block in _blocks(part)) + "\n").encode()]
