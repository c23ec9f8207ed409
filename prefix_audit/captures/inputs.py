"""Find the files that the user's arguments stand for."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from prefix_audit.errors import AuditError
from prefix_audit.privacy.names import Namer

STDIN = "-"
# Claude Code's raw bodies are one capture spread over a folder.
INDEX, REQUEST_SUFFIX, RESPONSE_SUFFIX = "index.jsonl", ".request.json", ".response.json"


class Input(Struct, frozen=True):
    """A file, standard input, or a folder of raw bodies."""

    path: str
    # What reports call it.
    label: str
    size: int = 0
    was_typed: bool = True
    is_raw_bodies: bool = False
    # What came through a pipe, kept when the command has to read it twice.
    content: bytes | None = None
    # Where this part of a large file starts and ends.
    span: tuple[int, int] | None = None

    @property
    def is_pipe(self) -> bool:
        return self.path == STDIN or not (self.is_raw_bodies or Path(self.path).is_file())


def is_raw_body(path: Path) -> bool:
    return path.name == INDEX or path.name.endswith((REQUEST_SUFFIX, RESPONSE_SUFFIX))


def label_inside(file: Path, namer: Namer) -> str:
    """Paths inside a folder hold project names and session ids."""
    return namer.name(_printable(file))


def find_inputs(arguments: Sequence[str], namer: Namer) -> list[Input]:
    inputs: dict[Path, Input] = {}
    for argument in arguments:
        try:
            for found in _expand(argument, namer):
                inputs.setdefault(Path(found.path).resolve(), found)
        except OSError as error:
            inside = "" if error.filename in (argument, str(Path(argument))) else "something in "
            raise AuditError(f"cannot read {inside}{argument}: {error.strerror}") from None
    # A shell's `bodies/*` names the folder's index and its files.
    return [found for path, found in inputs.items() if not (is_raw_body(path) and path.parent in inputs)]


def _printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _expand(argument: str, namer: Namer) -> Iterator[Input]:
    path = Path(argument)
    is_part = path.name == INDEX or path.name.endswith(RESPONSE_SUFFIX)
    if argument == STDIN:
        yield Input(STDIN, STDIN)
    elif is_part and any(path.parent.glob(f"*{REQUEST_SUFFIX}")):
        yield Input(str(path.parent), _printable(argument), was_typed=False, is_raw_bodies=True)
    elif path.is_dir():
        yield from _walk(path, _printable(argument), namer, set())
    else:
        yield Input(argument, _printable(argument), path.stat().st_size)


def _walk(folder: Path, label: str, namer: Namer, visited: set[Path]) -> Iterator[Input]:
    visited.add(folder.resolve())
    # Names that begin with ._ are macOS's side files.
    paths = [path for path in folder.iterdir() if path.name != ".git" and not path.name.startswith("._")]
    if any(path.name.endswith(REQUEST_SUFFIX) for path in paths):
        yield Input(str(folder), label, was_typed=False, is_raw_bodies=True)
        paths = [path for path in paths if not is_raw_body(path)]
    for path in sorted(paths, key=lambda path: (path.is_dir(), _natural_order(path.name))):
        if path.is_dir():
            yield from () if path.resolve() in visited else _walk(path, label, namer, visited)
        elif path.is_file() or (path.suffix == ".jsonl" and not path.exists()):
            yield Input(str(path), label_inside(path, namer), path.stat().st_size, was_typed=False)
