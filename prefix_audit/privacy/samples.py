"""Debug samples: the changed lines behind a miss, kept privately and for a short time.

Every run imports this module, `--help` too, so it imports libraries only where it uses them.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from prefix_audit.errors import AuditError
from prefix_audit.files import write_atomically

VERSION = 1
LONGEST_HOURS = 168


def folder() -> Path:
    from platformdirs import user_state_path

    return user_state_path("prefix-audit") / "samples"


def save(samples: Iterable[object], hours: float) -> Path:
    from prefix_audit.jsonio import pretty_json

    now = datetime.now(UTC)
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise AuditError(f"cannot make the folder for samples: {error.strerror}") from None
    path = folder() / f"{now:%Y%m%dT%H%M%S}-{os.urandom(3).hex()}.json"
    content = {
        "version": VERSION,
        "expires_at": now + timedelta(hours=hours),
        "redaction": "redacted_sample",
        "samples": list(samples),
    }
    write_atomically(path, [pretty_json(content)], private=True)
    return path


def _has_expired(path: Path, now: datetime) -> bool:
    if now.timestamp() - path.stat().st_mtime > LONGEST_HOURS * 3600:
        return True
    with suppress(ValueError, KeyError, TypeError):
        return datetime.fromisoformat(json.loads(path.read_bytes())["expires_at"]) <= now
    return True


def delete_expired() -> None:
    with suppress(OSError):
        for path in folder().glob("*.json"):
            with suppress(OSError):
                if _has_expired(path, datetime.now(UTC)):
                    path.unlink()
