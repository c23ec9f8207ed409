"""Draw a document for a terminal or a plain text file."""

import sys
from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from prefix_audit.privacy.masking import inert
from prefix_audit.reports.documents.model import Document, Heading, Item, Line, Table
from prefix_audit.reports.options import ReportOptions

_STYLES = {"": "", "strong": "bold", "dim": "dim", "good": "bold green", "bad": "bold red"}
_PLAIN_WIDTH, _WIDEST = 80, 100
_ASCII = str.maketrans({"█": "#", "▏": "|", "…": "...", "·": "."})


def _print_table(console: Console, table: Table) -> None:
    """Padded here, since rich's own tables take seconds for a long listing."""
    headers = [header.removeprefix(">") for header in table.headers]
    rows = [headers] * any(headers) + [[inert(cell) for cell in row] for row in table.rows]
    widths = [
        max(map(cell_len, column))
        for column in zip(*(row for row in rows if len(row) == len(headers)), strict=True)
    ]

    def padded(row: list[str]) -> str:
        if len(row) < len(headers):
            return row[0]
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = zip(row, gaps, table.headers, strict=True)
        return "  ".join(
            gap + cell if header.startswith(">") else cell + gap for cell, gap, header in cells
        ).rstrip()

    if any(headers):
        console.out(padded(rows.pop(0)), style="dim")
    if rows:
        console.out("\n".join(map(padded, rows)))


def _item_parts(item: Item) -> Iterator[RenderableType]:
    title = Grid.grid(expand=True, padding=(0, 2))
    title.add_column(ratio=1, overflow="fold")
    title.add_column(justify="right", no_wrap=True)
    title.add_row(Text(inert(item.title), "bold"), Text(item.code, "cyan"))
    yield title
    yield from (Padding(Text(inert(detail)), (0, 0, 0, 3), expand=False) for detail in item.details)


def render(document: Document, options: ReportOptions) -> list[bytes]:
    console = Console(highlight=False, force_terminal=None if options.is_stdout else False)
    console.width = min(console.width, _WIDEST) if console.is_terminal else _PLAIN_WIDTH
    with console.capture() as capture:
        for part in document:
            if isinstance(part, Heading):
                console.print(Text(f"\n{part.text}" if part.text else "", "bold"))
            elif isinstance(part, Line):
                console.print(Text(inert(part.text), _STYLES[part.tone]))
            elif isinstance(part, Table):
                _print_table(console, part)
            else:
                for renderable in _item_parts(part):
                    console.print(renderable)
                for line in part.verbatim:
                    # Not wrapped, so that a command can be copied.
                    console.out(f"   {inert(line)}", style={"+": "green", "-": "red"}.get(line[:1], "dim"))
    text = "".join(line.rstrip() + "\n" for line in capture.get().strip("\n").split("\n"))
    encoding = (options.is_stdout and sys.stdout.encoding) or "utf-8"
    return [
        (text if encoding.lower().startswith("utf") else text.translate(_ASCII)).encode(encoding, "replace")
    ]
