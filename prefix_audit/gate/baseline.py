"""The baseline file: a capture's prefix sizes and known problems, for later captures to be held to."""

from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from prefix_audit.errors import AuditError
from prefix_audit.files import write_atomically
from prefix_audit.jsonio import dig
from prefix_audit.prefix.segments import MCP, PREFIX_BUCKETS
from prefix_audit.results.analysis import Analysis

VERSION = 1


class Baseline(Struct, forbid_unknown_fields=True):
    version: int
    key_id: str
    # Token figures are compared only under the same counter.
    counter: str
    # The largest of any request.
    tokens: dict[str, int]
    mcp_servers: dict[str, int]
    # Avoidable misses and refusals, by code.
    problems: dict[str, int]


def server_tokens(analysis: Analysis) -> dict[str, int]:
    """Each MCP server at its largest, by the label that reports show."""
    sizes: dict[str, int] = {}
    for leaves in {
        id(each.accounts.fixed): each.accounts.fixed for each in analysis.ledger.inspections if each
    }.values():
        sizes |= {
            leaf.label: max(leaf.tokens, sizes.get(leaf.label, 0)) for leaf in leaves if leaf.kind == MCP
        }
    return sizes


def hidden_label(label: str, analysis: Analysis) -> str:
    """A baseline reads the same whatever was revealed or allowed when it was written."""
    return label[label.index("hmac:") :] if "hmac:" in label else analysis.audit.namer.hidden(label)


def make_baseline(analysis: Analysis, problems: Counter[str]) -> Baseline:
    summary = analysis.summary
    counters = [*summary.totals.counters, *(["recorded usage"] if summary.totals.tokens_are_recorded else [])]
    return Baseline(
        VERSION,
        summary.key_id,
        " + ".join(counters),
        {bucket.name: bucket.max_tokens for bucket in summary.buckets if bucket.name in PREFIX_BUCKETS},
        {hidden_label(label, analysis): tokens for label, tokens in server_tokens(analysis).items()},
        dict(problems),
    )


def save_baseline(baseline: Baseline, path: Path) -> None:
    write_atomically(path, [msgspec.json.format(msgspec.json.encode(baseline, order="sorted")), b"\n"])


def load_baseline(path: Path) -> Baseline:
    try:
        stored = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        if isinstance(version := dig(stored, "version"), int) and version > VERSION:
            raise AuditError(f"{path} is a baseline of version {version}", "upgrade prefix-audit to read it")
        return msgspec.convert(stored, Baseline)
    except OSError as error:
        raise AuditError(f"cannot read {path}: {error.strerror}", "--update-baseline writes one") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise AuditError(
            f"{path} is not a baseline, or is damaged", "restore it, or delete it and use --update-baseline"
        ) from None
