"""The largest size that each part of the prefix reaches."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from prefix_audit.cache.tree import Fold, Node
from prefix_audit.captures.exchange import Source
from prefix_audit.gate.coverage import shows_prefix
from prefix_audit.prefix.segments import MCP, PREFIX_BUCKETS, bucket_of, segment_id
from prefix_audit.privacy.names import Namer
from prefix_audit.results.analysis import Analysis

SERVER = f"{MCP}."


class Size(NamedTuple):
    amount: int
    source: Source


# By bucket, and by `mcp.` and a server's label as reports show it.
Sizes = dict[str, Size]


def hidden_server(name: str, namer: Namer) -> str:
    """A server is the same whatever was revealed or allowed."""
    label = name.removeprefix(SERVER)
    return label[label.index("hmac:") :] if "hmac:" in label else namer.hidden(label)


def _largest(requests: Iterable[tuple[Mapping[str, int], Source]]) -> Sizes:
    largest: Sizes = {}
    for counts, source in requests:
        for name, count in counts.items():
            if name not in largest or count > largest[name].amount:
                largest[name] = Size(count, source)
    return largest


def largest_tokens(analysis: Analysis, counter: str | None = None) -> Sizes:
    """With `counter`, only of the requests that it counted."""

    def requests() -> Iterator[tuple[Mapping[str, int], Source]]:
        for judged, inspection in zip(analysis.ledger.judged, analysis.ledger.inspections, strict=True):
            if inspection and shows_prefix(judged) and counter in (None, judged.request.counter):
                servers = {leaf.id: leaf.tokens for leaf in inspection.accounts.fixed if leaf.kind == MCP}
                yield inspection.accounts.buckets | servers, judged.request.source

    return _largest(requests())


def _with_bytes(before: Counter[str], node: Node) -> Counter[str]:
    piece, bucket = node.piece, bucket_of(node.piece.kind)
    if bucket not in PREFIX_BUCKETS or piece.is_dynamic:
        return before
    names = (bucket, segment_id(MCP, piece.label)) if piece.kind == MCP else (bucket,)
    return before + Counter(dict.fromkeys(names, piece.size_bytes))


def largest_bytes(analysis: Analysis) -> Sizes:
    """No counter, model or usage changes these."""
    on_path = Fold(Counter[str](), _with_bytes)
    nothing = dict.fromkeys(PREFIX_BUCKETS, 0)
    return _largest(
        (
            nothing | dict(on_path[outcome.prompt.head.node] + on_path[outcome.prompt.tail]),
            each.request.source,
        )
        for each in analysis.ledger.judged
        if (outcome := each.whole) and shows_prefix(each)
    )
