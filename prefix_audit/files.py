"""Write files whole or not at all."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from prefix_audit.errors import AuditError


def write_atomically(
    path: Path, chunks: Iterable[bytes], *, private: bool = False, replace: bool = True
) -> None:
    """With `replace` off, a file that another process has just made is left as it is."""
    try:
        if path.exists() and (not path.is_file() or path.match("/dev/std*") or path.match("/dev/fd/*")):
            # A device, a named pipe or the file behind /dev/stdout must not be renamed over.
            with path.open("ab") as stream:
                stream.writelines(chunks)
            return
        target = path.resolve()
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
        mode = 0o600 if private else target.stat().st_mode & 0o777 if target.exists() else 0o666
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                stream.writelines(chunks)
            if replace:
                draft.replace(target)
            else:
                target.hardlink_to(draft)
        finally:
            draft.unlink(missing_ok=True)
    except (FileExistsError, BrokenPipeError):
        return
    except OSError as error:
        raise AuditError(f"cannot write {path}: {error.strerror}") from None
