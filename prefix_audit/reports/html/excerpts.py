"""What fingerprints cannot tell about a change, from a second reading of its two requests.

That is a tool's changed fields, a parameter's two values and, under `--reveal text` alone, the changed lines.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from prefix_audit.accounts.layout import Accountant
from prefix_audit.cache.tree import Node
from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.diff.segments import Compared, SegmentDiffer
from prefix_audit.fingerprints.types import Form
from prefix_audit.ingest.reread import reread
from prefix_audit.jsonio import Json, as_object, dig, sorted_json
from prefix_audit.pipeline import Audit
from prefix_audit.privacy.names import Namer
from prefix_audit.results.texts import Texts, diff_lines
from prefix_audit.verdicts.types import Change, Judged

# These bound the page's size. It says what they leave out.
_MOST_CHANGES, _MOST_EXCERPTS, _MOST_LINES, _LONGEST_LINE = 8, 2000, 400, 900
# The providers' own words. Any other value may be a salt, an id or a schema, and is always hidden.
_PUBLIC_VALUES = (
    "adaptive any auto disabled enabled fast high low max medium minimal none required standard xhigh"
)


class Excerpt(Struct, frozen=True, omit_defaults=True):
    fields: tuple[str, ...] = ()
    values: tuple[str, str] | None = None
    lines: tuple[str, ...] = ()


def listed_changes(judged: Judged) -> tuple[list[Change], int]:
    """The verdict's own first, and how many more there are."""
    first = judged.verdict and judged.verdict.first_change
    others = [
        each for each in judged.changes if not first or (each.code, each.path) != (first.code, first.path)
    ]
    changes = [first, *others] if first else others
    return changes[:_MOST_CHANGES], len(changes[_MOST_CHANGES:])


def excerpt_key(change: Change, judged: Judged) -> object:
    """Misses that share a change share its excerpt."""
    if change.code == "parameter_changed" and judged.turn.compared:
        return change.path, judged.turn.compared.request.settings, judged.request.settings
    return change.code, *(node and node.piece.wire for node in (change.was, change.now))


def _is_wanted(change: Change, namer: Namer) -> bool:
    has_lines = bool(change.was or change.now) and change.code not in ("tool_order_changed", "compaction")
    return change.code in ("parameter_changed", "tool_changed") or (has_lines and namer.reveal == "text")


def _shown(body: Json | None, path: str, namer: Namer) -> str:
    value = dig(body, *path.split("."))
    if value is None:
        return "not set"
    if isinstance(value, int) and path == "options.num_ctx":
        return f"{value:,} tokens"
    fields = as_object(value)
    word, budget = fields.get("type", value), fields.get("budget_tokens")
    if word in _PUBLIC_VALUES.split():
        return f"{word}, {budget:,} tokens" if isinstance(budget, int) else str(word)
    return namer.hidden(sorted_json(value).decode())


def _changed_fields(change: Change, judged: Judged, old: Texts, new: Texts, namer: Namer) -> tuple[str, ...]:
    assert judged.earlier and judged.outcome
    layout, before, after = Accountant().layout, judged.earlier.prompt, judged.outcome.prompt
    tools = SegmentDiffer(
        Compared(before, layout(before), old), Compared(after, layout(after), new), namer
    ).tools()
    changed = change.now and namer.hmac(change.now.piece.canonical)
    facts = next((each.metadata for each in tools if each.after_hmac == changed), {})
    return tuple(f"{each['change']}: {each['path']}" for each in facts.get("fields", ()))


def _text(texts: Texts, node: Node | None) -> str:
    """A tool's description is compared line by line, though JSON holds it on one."""
    return texts.of(node).replace("\\n", "\n") if node and node.piece.form == Form.TOOL else texts.of(node)


def _excerpt(change: Change, judged: Judged, before: Exchange, after: Exchange, namer: Namer) -> Excerpt:
    if change.code == "parameter_changed":
        was, now = (_shown(each.body, change.path, namer) for each in (before, after))
        return Excerpt(values=(was, now) if was != now else None)
    old, new = Texts(before), Texts(after)
    fields = _changed_fields(change, judged, old, new, namer) if change.code == "tool_changed" else ()
    if namer.reveal != "text":
        return Excerpt(fields)
    texts = _text(old, change.was), _text(new, change.now)
    return Excerpt(fields, lines=tuple(diff_lines(*texts, most=_MOST_LINES, longest=_LONGEST_LINE).shown))


def _pairs(audit: Audit, pairs: set[tuple[Source, Source]]) -> Iterator[tuple[Exchange, Exchange]]:
    """Each request is held only until its last pair has been read."""
    pairs_of = defaultdict(set)
    for pair in pairs:
        for source in pair:
            pairs_of[source].add(pair)
    inputs = [each for each in audit.inputs if each.content is not None or not each.is_pipe]
    held: dict[Source, Exchange] = {}
    for exchange in reread(inputs, audit.setup.read, set(pairs_of)):
        held[exchange.source] = exchange
        for pair in [each for each in pairs_of[exchange.source] if set(each) <= held.keys()]:
            yield held[pair[0]], held[pair[1]]
            for source in pair:
                pairs_of[source].discard(pair)
                if not pairs_of[source]:
                    del held[source]


def read_excerpts(audit: Audit, judged: Sequence[Judged]) -> dict[object, Excerpt]:
    """By `excerpt_key`, for the costliest misses first."""
    misses = [each for each in judged if each.verdict and each.verdict.reason and each.is_comparable]
    misses.sort(key=lambda each: -each.verdict.lost_tokens if each.verdict else 0)
    # Where a line of a log holds several requests, its number does not say which one is meant.
    requests_at = Counter(each.request.source for each in audit.judged)
    wanted: defaultdict[tuple[Source, Source], dict[object, tuple[Change, Judged]]] = defaultdict(dict)
    seen: set[object] = set()
    for miss in misses:
        assert miss.turn.compared
        pair = miss.turn.compared.request.source, miss.request.source
        for change in listed_changes(miss)[0]:
            if not _is_wanted(change, audit.namer) or (key := excerpt_key(change, miss)) in seen:
                continue
            if len(seen) < _MOST_EXCERPTS and all(requests_at[each] == 1 for each in pair):
                seen.add(key)
                wanted[pair][key] = change, miss
    return {
        key: _excerpt(change, miss, before, after, audit.namer)
        for before, after in _pairs(audit, set(wanted))
        if before.body and after.body
        for key, (change, miss) in wanted[before.source, after.source].items()
    }
