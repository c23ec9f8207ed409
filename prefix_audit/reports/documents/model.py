"""The parts of a readable report. Every string in them is plain text, which renderers keep inert."""

from collections.abc import Sequence

from msgspec import Struct


class Heading(Struct):
    text: str


class Line(Struct):
    text: str
    # "", "strong", "dim", "good" or "bad". The words never depend on it.
    tone: str = ""


class Table(Struct):
    # A header that starts with ">" aligns its column right. Empty headers draw no header row.
    headers: Sequence[str]
    # A row of one cell, in a table of several columns, is a remark on the row above.
    rows: Sequence[Sequence[str]]


class Item(Struct):
    """A finding: what, its code, the details, and lines to be shown as they are."""

    title: str
    code: str
    details: Sequence[str]
    verbatim: Sequence[str] = ()


Part = Heading | Line | Table | Item
Document = list[Part]
