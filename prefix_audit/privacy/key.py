"""The HMAC key: from the environment, or made once and kept in the user's configuration folder."""

import os
import secrets
from contextlib import suppress

import orjson
from platformdirs import user_config_path

from prefix_audit.errors import AuditError
from prefix_audit.files import write_atomically
from prefix_audit.jsonio import pretty_json

KEY_VARIABLE = "PREFIX_AUDIT_KEY"
KEY_FILE_VERSION = 1


def load_key() -> tuple[bytes, bool]:
    """The key, and whether later runs will have the same one."""
    if given := os.environ.get(KEY_VARIABLE):
        return os.fsencode(given), True
    path = user_config_path("prefix-audit") / "key.json"
    fresh = secrets.token_hex(32)
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            content = pretty_json({"version": KEY_FILE_VERSION, "key": fresh})
            write_atomically(path, [content], private=True, replace=False)
        content = path.read_bytes()
    except (OSError, AuditError):
        return fresh.encode(), False
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        stored = orjson.loads(content)
        if stored["version"] == KEY_FILE_VERSION and stored["key"]:
            return stored["key"].encode(), True
    raise AuditError(
        "key.json in prefix-audit's configuration folder is damaged or from a later release",
        f"restore it, set {KEY_VARIABLE}, or delete it to start a new key",
    )
