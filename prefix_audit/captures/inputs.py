"""Find the files that the user's arguments stand for."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from prefix_audit.captures.formats import raw_bodies
from prefix_audit.errors import AuditError
from prefix_audit.privacy.names import Namer

STDIN = "-"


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


def find_inputs(arguments: Sequence[str], namer: Namer) -> list[Input]:
    inputs: dict[str, Input] = {}
    for argument in arguments:
        try:
            for found in _expand(argument, namer):
                inputs.setdefault(os.path.realpath(found.path), found)
        except OSError as error:
            inside = "" if error.filename in (argument, str(Path(argument))) else "something in "
            raise AuditError(f"cannot read {inside}{argument}: {error.strerror}") from None
    return list(inputs.values())


def _natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _fail(error: OSError) -> None:
    raise error


def _expand(argument: str, namer: Namer) -> Iterator[Input]:
    path = Path(argument)
    label = os.fsencode(argument).decode(errors="replace")
    if argument == STDIN:
        yield Input(STDIN, STDIN)
    elif path.name == raw_bodies.INDEX and any(path.parent.glob(f"*{raw_bodies.REQUEST_SUFFIX}")):
        yield from (found for found in _expand(str(path.parent), namer) if found.is_raw_bodies)
    elif not path.is_dir():
        yield Input(argument, label, path.stat().st_size)
    else:
        for folder, subfolders, names in os.walk(path, onerror=_fail):
            subfolders[:] = sorted((name for name in subfolders if name != ".git"), key=_natural_order)
            # Names that begin with ._ are macOS's side files.
            files = [Path(folder, name) for name in sorted(names, key=_natural_order) if name[:2] != "._"]
            if any(name.endswith(raw_bodies.REQUEST_SUFFIX) for name in names):
                yield Input(folder, label, was_typed=False, is_raw_bodies=True)
                files = [file for file in files if not raw_bodies.belongs(file)]
            for file in filter(Path.is_file, files):
                yield Input(str(file), label_inside(file, namer), file.stat().st_size, was_typed=False)


def label_inside(file: Path, namer: Namer) -> str:
    """Paths inside a folder hold project names and session ids."""
    return namer.name(os.fsencode(file).decode(errors="replace"))
