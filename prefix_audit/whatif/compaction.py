"""Summarize conversations at a smaller size: less context to carry, for a summary call and a rewrite."""

from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

from prefix_audit.accounts.charges import Charge
from prefix_audit.captures.evidence import ContentKind
from prefix_audit.fingerprints.types import Form
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.types import Judged
from prefix_audit.whatif.fixes import Fix
from prefix_audit.wording import counted

_SIZES = (100_000, 150_000, 200_000, 400_000)
# Claude Code compacts this far before its window ends: transcripts show it at 167,000 of 200,000 tokens.
_RESERVE = 33_000
_BYTES_PER_TOKEN = 4
# Below this gain, a conversation would be summarized again at once.
_SMALLEST_GAIN = 20_000


class Compaction(NamedTuple):
    """The typical one."""

    summary_tokens: int
    # What the context then holds beyond the conversation's first request: the summary, and files read again.
    kept_tokens: int
    # How many of the user's own it is the median of.
    samples: int


# The medians of the compactions in the public transcripts of docs/accuracy.md.
_PUBLIC = Compaction(2_900, 11_400, 0)


def _summary_tokens(turn: Turn) -> int:
    opening = turn.history.tail.ancestor(8)
    pieces = [node.piece for node in opening.below(opening.ancestor(0)) if node.piece.form == Form.SUMMARY]
    stated = sum(each.size for each in turn.request.contents if each.kind == ContentKind.SUMMARY)
    return sum(piece.tokens for piece in pieces) or stated // _BYTES_PER_TOKEN


def opening_sizes(judged: Sequence[Judged]) -> dict[str, int]:
    """Each conversation's smallest request."""
    sizes: dict[str, int] = {}
    for each in judged:
        if each.outcome:
            sizes[each.turn.thread] = min(each.outcome.total, sizes.get(each.turn.thread, each.outcome.total))
    return sizes


def typical_compaction(judged: Sequence[Judged]) -> Compaction:
    openings = opening_sizes(judged)
    after = [
        (each.turn, usage)
        for each in judged
        if each.turn.follows_compaction and (usage := each.request.usage)
    ]
    if not after:
        return _PUBLIC
    # A summary call's output also holds an analysis that is thrown away, but transcripts may count it short.
    calls = [each.request.usage for each in judged if each.turn.is_bare_summary_call]
    sizes = [usage.output or 0 for usage in calls if usage], [_summary_tokens(turn) for turn, _ in after]
    summary = max(median_low(each) for each in sizes if each) or _PUBLIC.summary_tokens
    kept = median_low([usage.total - openings.get(turn.thread, 0) for turn, usage in after])
    return Compaction(summary, max(kept, 0), len(after))


def compaction_fixes(judged: Sequence[Judged], typical: Compaction) -> Iterator[Fix]:
    follow_ups = (each for each in judged if each.turn.previous and each.request.is_claude_code)
    largest = max((each.earlier.total for each in follow_ups if each.earlier), default=0)
    whose = f"{counted(typical.samples, 'compaction')} of yours" if typical.samples else "public transcripts"
    for size in (size for size in _SIZES if size < largest):
        how = (
            f'Set "autoCompactWindow": {size + _RESERVE} in settings.json. '
            f"Summaries are sized from {whose}; "
            "the detail that they lose is not priced."
        )
        title = f"Compact at {size // 1000}k tokens"
        yield Fix(
            f"compact_at_{size // 1000}k",
            title,
            how,
            is_always_tried=True,
            compacts_at=size,
            setting="window",
        )


def _less(charge: Charge, dropped: int, head: int) -> Charge:
    """The same request without its oldest turns, which it read if it hit and wrote if it missed."""
    total, read, write = charge.total - dropped, charge.read or 0, charge.write or 0
    new_read = min(max(read - dropped, min(read, head)), total)
    new_write = max(0, min(write, read + write - dropped - new_read))
    hourly = charge.write_1h * new_write // write if write else 0
    return Charge(total, new_read, new_write, hourly, False)


def _after_summary(charge: Charge, total: int, head: int) -> Charge:
    read = min(head, total, charge.read or 0)
    write = total - read if charge.write else 0
    is_hourly = 2 * charge.write_1h > (charge.write or 0)
    return Charge(total, read, write, write * is_hourly, False)


def compacted(
    judged: Sequence[Judged], charges: Sequence[Charge | None], size: int, typical: Compaction
) -> tuple[list[Charge | None], list[tuple[Judged, Charge]]]:
    """Each request's charge, and the summary calls that it takes. A real compaction stays where it was."""
    openings, after, calls = opening_sizes(judged), list(charges), list[tuple[Judged, Charge]]()
    # For each turn: its real size, and how many of those tokens a summary has replaced.
    states: dict[Turn | None, tuple[int, int]] = {}
    for row in sorted(range(len(judged)), key=lambda row: judged[row].turn.index):
        each, charge = judged[row], charges[row]
        if not (charge and each.outcome and each.request.is_claude_code):
            continue
        turn, head = each.turn, each.outcome.prompt.size(each.outcome.prompt.head.node)
        real, dropped = (0, 0) if turn.follows_compaction else states.get(turn.previous, (0, 0))
        restart = openings.get(turn.thread, 0) + typical.kept_tokens
        dropped = max(0, min(dropped, charge.total - restart))
        if real - dropped >= max(size, restart + _SMALLEST_GAIN) and charge.total >= real:
            # The call takes this request's place in the cache, hit or miss, and stores nothing.
            read = _less(charge, dropped, head).read
            calls.append((each, Charge(charge.total - dropped, read, 0, 0, False)))
            dropped = charge.total - restart
            after[row] = _after_summary(charge, restart, head)
        elif dropped:
            after[row] = _less(charge, dropped, head)
        states[turn] = charge.total, dropped
    return after, calls
