"""The protocol of every capture format: recognise a record, feed it to a reader, finish the file."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import Exchange, Skipped, Source
from prefix_audit.jsonio import Json

UNRECOGNISED = "no request in it (--body-field names its place)"


class Fields(Struct, frozen=True):
    """Dotted paths into the records of a log that no reader knows."""

    body: str = ""
    usage: str = ""
    time: str = ""
    # False where no option looks into `Exchange.record`, so that a reader may leave it empty.
    keeps_records: bool = True


class Context(Struct):
    source: Source
    decoder: Decoder
    fields: Fields
    # Where the input is, for finding the files beside it. Private: messages name `source.file`.
    path: str = ""


Found = Iterable[Exchange | Skipped]


class Reader:
    """Reads one format's records in one file."""

    def feed(self, record: Json, context: Context) -> Found | None:
        """None means "not my record"; BadRecordError means "mine, and broken"."""
        raise NotImplementedError

    def finish(self) -> Found:
        """What was held back until the end of the file."""
        return ()


class LineReader(Reader):
    """A reader that, once its format is recognised, gets the file's lines before they are parsed."""

    def feed_line(self, line: bytes, number: int) -> bool:
        """Whether it took the line. Any other is parsed, repaired or reported as in every file."""
        raise NotImplementedError


# Each record of a file with its place, and Skipped for one that cannot be parsed.
ReadFile = Callable[[Path], Iterator[tuple[Source, Any]]]


class FolderLayout(Struct, frozen=True, kw_only=True):
    """How one capture is spread over the files of a folder."""

    # A file that ends so shows that its folder is such a capture.
    telling_suffix: str
    is_member: Callable[[str], bool]
    read: Callable[[Path, ReadFile, Decoder], Found]


class Format(Struct, frozen=True, kw_only=True):
    name: str
    # The first record that passes opens a reader, which is then offered the rest of the file too.
    recognise: Callable[[Json], bool] = lambda record: False
    reader: Callable[[], Reader] = Reader
    # Whether a record's meaning depends on others, so that a file must be read whole and in order.
    is_stateful: bool = True
    folder: FolderLayout | None = None
    # Parts a line that is not valid JSON, if this format's writer can leave several records on one.
    split_line: Callable[[bytes], list[bytes]] | None = None
    # A pattern for the paths, written with `/`, of files and folders that lie beside its logs and are none.
    side_files: str = ""
    # True of all its exchanges. A reader adds those that are true of only some.
    blind_spots: frozenset[BlindSpot] = frozenset()
    # The program that writes it, where that is a client other than Claude Code.
    other_client: str = ""
    # What a report says about it.
    note: str = ""
    # How to make this gateway keep a session on one route.
    sticky_setting: str = ""
