"""Write files whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path

from prefix_audit.errors import AuditError

_drafts: set[Path] = set()


def delete_drafts() -> None:
    """For a process that is being ended: an unfinished file may hold prompts."""
    for draft in _drafts:
        draft.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """A device, a named pipe or the file behind /dev/stdout: appended to, and never renamed over."""
    is_descriptor = any(map(path.match, ("/dev/std*", "/dev/fd/*", "/proc/*/fd/*")))
    return path.exists() and (is_descriptor or not path.is_file())


def write_atomically(
    path: Path, chunks: Iterable[bytes], *, private: bool = False, replace: bool = True
) -> None:
    """With `replace` off, a file that another process has just made is left as it is."""
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.writelines(chunks)
            return
        target = path.resolve()
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
        mode = 0o600 if private else target.stat().st_mode & 0o777 if target.exists() else 0o666
        _drafts.add(draft)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                stream.writelines(chunks)
            if replace:
                draft.replace(target)
            else:
                target.hardlink_to(draft)
        finally:
            draft.unlink(missing_ok=True)
            _drafts.remove(draft)
    except (FileExistsError, BrokenPipeError):
        return
    except OSError as error:
        raise AuditError(f"cannot write {path}: {error.strerror}") from None
