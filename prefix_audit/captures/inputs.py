"""Find the files that the user's arguments stand for."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from prefix_audit.captures.formats import FORMATS
from prefix_audit.errors import AuditError
from prefix_audit.privacy.names import Namer

STDIN = "-"
_LAYOUTS = {name: each.folder for name, each in FORMATS.items() if each.folder}
_SIDE_FILES = re.compile("|".join(each.side_files for each in FORMATS.values() if each.side_files))


class Input(Struct, frozen=True):
    """A file, standard input, or a folder whose files are one capture."""

    path: str
    # What reports call it.
    label: str
    size: int = 0
    was_typed: bool = True
    # The name of the format, where it is such a folder.
    folder_format: str = ""
    # What came through a pipe, kept when the command has to read it twice.
    content: bytes | None = None
    # Where this part of a large file starts and ends.
    span: tuple[int, int] | None = None

    @property
    def is_raw_bodies(self) -> bool:
        return bool(self.folder_format)

    @property
    def is_pipe(self) -> bool:
        return self.path == STDIN or (self.was_typed and not Path(self.path).is_file())


def is_raw_body(path: Path) -> bool:
    """Whether a file's name is that of one part of a capture that fills a folder."""
    return any(layout.is_member(path.name) for layout in _LAYOUTS.values())


def default_folder() -> Path:
    """Where Claude Code keeps its transcripts."""
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser() / "projects"


def _default_inputs(namer: Namer) -> list[Input]:
    # The real path has the user's name in it.
    label = "$CLAUDE_CONFIG_DIR/projects" if os.environ.get("CLAUDE_CONFIG_DIR") else "~/.claude/projects"
    help = "name a capture, or set CLAUDE_CONFIG_DIR to the folder that holds Claude Code's `projects`"
    try:
        inputs = list(_walk(default_folder(), label, namer, set())) if default_folder().is_dir() else []
    except OSError as error:
        raise AuditError(f"cannot read something in {label}: {error.strerror}") from None
    if not inputs:
        raise AuditError(f"no capture was named, and there are no transcripts in {label}", help)
    return inputs


def label_inside(file: Path, namer: Namer) -> str:
    """Paths inside a folder hold project names and session ids."""
    return namer.name(_printable(file))


def find_inputs(arguments: Sequence[str], namer: Namer) -> list[Input]:
    """No argument stands for Claude Code's own transcripts."""
    if not arguments:
        return _default_inputs(namer)
    inputs: dict[Path, Input] = {}
    # A shell's `bodies/*` names thousands of files in one folder, which is looked at once.
    format_of, whole_folders = cache(_folder_format), set()
    for argument in [each for each in arguments if not _is_side_file(Path(each))] or arguments:
        path = Path(argument)
        if path.parent in whole_folders and is_raw_body(path):
            continue
        try:
            for found in _expand(argument, namer, format_of):
                inputs.setdefault(Path(os.path.realpath(found.path)), found)
                if found.folder_format:
                    whole_folders.add(Path(found.path))
        except OSError as error:
            inside = "" if error.filename in (argument, str(path)) else "something in "
            raise AuditError(f"cannot read {inside}{argument}: {error.strerror}") from None
    return [found for path, found in inputs.items() if not (is_raw_body(path) and path.parent in inputs)]


def _is_side_file(path: Path) -> bool:
    return bool(_SIDE_FILES.search(f"/{path.as_posix()}"))


def _folder_format(folder: Path) -> str:
    names = [path.name for path in _listing(folder)]
    found = (
        name for name, layout in _LAYOUTS.items() for each in names if each.endswith(layout.telling_suffix)
    )
    return next(found, "")


def _listing(folder: Path) -> list[Path]:
    # Names that begin with ._ are macOS's side files.
    return [path for path in folder.iterdir() if path.name != ".git" and not path.name.startswith("._")]


def _printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _expand(argument: str, namer: Namer, format_of: Callable[[Path], str]) -> Iterator[Input]:
    path = Path(argument)
    # A request can be read alone; an index or a response stands for its folder.
    stands_alone = any(path.name.endswith(layout.telling_suffix) for layout in _LAYOUTS.values())
    if argument == STDIN:
        yield Input(STDIN, STDIN)
    elif is_raw_body(path) and not stands_alone and (name := format_of(path.parent)):
        yield Input(str(path.parent), _printable(argument), was_typed=False, folder_format=name)
    elif path.is_dir():
        yield from _walk(path, _printable(argument), namer, set())
    else:
        yield Input(argument, _printable(argument), path.stat().st_size)


def _walk(folder: Path, label: str, namer: Namer, visited: set[Path]) -> Iterator[Input]:
    visited.add(folder.resolve())
    paths = _listing(folder)
    if name := _folder_format(folder):
        yield Input(str(folder), label, was_typed=False, folder_format=name)
        paths = [path for path in paths if not is_raw_body(path)]
    for path in sorted(paths, key=lambda path: (path.is_dir(), _natural_order(path.name))):
        if _is_side_file(path):
            continue
        if path.is_dir():
            yield from () if path.resolve() in visited else _walk(path, label, namer, visited)
        elif path.is_file():
            yield Input(str(path), label_inside(path, namer), path.stat().st_size, was_typed=False)
        elif not path.exists():
            yield Input(str(path), label_inside(path, namer), was_typed=False)
