"""The baseline file: a capture's prefix sizes and known problems, for later captures to be held to."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from prefix_audit.errors import AuditError
from prefix_audit.files import write_atomically
from prefix_audit.gate.sizes import SERVER, hidden_server, largest_bytes
from prefix_audit.jsonio import dig
from prefix_audit.results.analysis import Analysis

VERSION = 2
_Counts = dict[str, Annotated[int, Meta(ge=0)]]


class _Stored(Struct, tag_field="version", forbid_unknown_fields=True):
    key_id: str
    # Avoidable misses, findings and refusals, by code.
    problems: _Counts


class Baseline(_Stored, tag=VERSION):
    """Each size is the largest of any request."""

    bytes: _Counts
    mcp_server_bytes: _Counts


class TokenBaseline(_Stored, tag=1):
    # The names of the counters, and "recorded usage" if every request had it, joined by " + ".
    counter: str
    tokens: _Counts
    mcp_servers: _Counts


AnyBaseline = Baseline | TokenBaseline


def make_baseline(analysis: Analysis, problems: dict[str, int]) -> Baseline:
    namer, sizes = analysis.audit.namer, largest_bytes(analysis).items()
    return Baseline(
        namer.key_id,
        problems,
        {name: size.amount for name, size in sizes if not name.startswith(SERVER)},
        {hidden_server(name, namer): size.amount for name, size in sizes if name.startswith(SERVER)},
    )


def save_baseline(baseline: Baseline, path: Path) -> None:
    write_atomically(path, [msgspec.json.format(msgspec.json.encode(baseline, order="sorted")), b"\n"])


def load_baseline(path: Path) -> AnyBaseline:
    try:
        stored = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        if isinstance(version := dig(stored, "version"), int) and version > VERSION:
            raise AuditError(f"{path} is a baseline of version {version}", "upgrade prefix-audit to read it")
        baseline: AnyBaseline = msgspec.convert(stored, AnyBaseline)
    except OSError as error:
        raise AuditError(f"cannot read {path}: {error.strerror}", "--update-baseline writes one") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise AuditError(
            f"{path} is not a baseline, or is damaged", "restore it, or delete it and use --update-baseline"
        ) from None
    return baseline
