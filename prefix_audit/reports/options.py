"""How the user wants a report."""

from msgspec import Struct


class ReportOptions(Struct, frozen=True):
    # Whether it goes to standard output, which may be a terminal.
    is_stdout: bool = False
    lists_turns: bool = False
    lists_everything: bool = False
    table: str = "requests"
    reveal: str = "none"
    # What the user typed, for the commands that a report suggests.
    typed_files: tuple[str, ...] = ()
