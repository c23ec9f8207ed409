"""Summarize conversations at a smaller size: less context to carry, for a summary call and a rewrite."""

from collections.abc import Iterator
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

from prefix_audit.accounts.charges import Charge
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.captures.evidence import ContentKind
from prefix_audit.fingerprints.types import Form
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.types import Judged
from prefix_audit.whatif.fixes import Fix
from prefix_audit.whatif.totals import Recharges
from prefix_audit.wording import counted

_SIZES = (100_000, 150_000, 200_000, 400_000)
# Claude Code compacts this far before its window ends: transcripts show it at 167,000 of 200,000 tokens.
_RESERVE = 33_000
_BYTES_PER_TOKEN = 4
# Below this gain, a conversation would be summarized again at once.
_SMALLEST_GAIN = 20_000
# A real compaction this close to a size shows that the size is set. One turn can overshoot it by this much.
_SAME_SIZE = 15_000


class Compaction(NamedTuple):
    """The typical one."""

    summary_tokens: int
    # What the context then holds beyond the conversation's first request: the summary, and files read again.
    kept_tokens: int
    # How many of the user's own it is the median of.
    samples: int


# The medians of 47 compactions in public transcripts.
_PUBLIC = Compaction(3_000, 11_400, 0)


def _summary_tokens(turn: Turn) -> int:
    opening = turn.history.tail.ancestor(8)
    pieces = [node.piece for node in opening.below(opening.ancestor(0)) if node.piece.form == Form.SUMMARY]
    stated = sum(each.size for each in turn.request.contents if each.kind == ContentKind.SUMMARY)
    return sum(piece.tokens for piece in pieces) or stated // _BYTES_PER_TOKEN


def _less(charge: Charge, dropped: int, head: int) -> Charge:
    """The same request without its oldest turns, which it read if it hit and wrote if it missed."""
    total, read, write = charge.total - dropped, charge.read or 0, charge.write or 0
    new_read = min(max(read - dropped, min(read, head)), total)
    new_write = max(0, min(write, read + write - dropped - new_read))
    hourly = charge.write_1h * new_write // write if write else 0
    return Charge(total, new_read, new_write, hourly)


def _after_summary(charge: Charge, total: int, head: int) -> Charge:
    read = min(head, total, charge.read or 0)
    write = total - read if charge.write else 0
    is_hourly = 2 * charge.write_1h > (charge.write or 0)
    return Charge(total, read, write, write * is_hourly)


class Compactor:
    """For Claude Code's conversations, which have a setting for it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._smallest = ledger, dict[str, int]()
        self._largest = dict[str, int]()
        for each in ledger.audit.judged:
            if each.outcome and each.request.is_claude_code:
                thread, total = each.turn.thread, each.outcome.total
                if total < self._smallest.get(thread, total + 1):
                    self._smallest[thread] = total
                if each.earlier and each.turn.previous and each.earlier.total > self._largest.get(thread, 0):
                    self._largest[thread] = each.earlier.total

    @cached_property
    def typical(self) -> Compaction:
        judged = self._ledger.audit.judged
        after = [
            (each.turn, usage)
            for each in judged
            if each.turn.follows_compaction and (usage := each.request.usage)
        ]
        if not after:
            return _PUBLIC
        # A summary call's output also holds an analysis that is thrown away, but logs may count it short.
        calls = [each.request.usage for each in judged if each.turn.is_bare_summary_call]
        sizes = [usage.output or 0 for usage in calls if usage], [_summary_tokens(turn) for turn, _ in after]
        summary = max(median_low(each) for each in sizes if each) or _PUBLIC.summary_tokens
        kept = median_low([usage.total - self._smallest.get(turn.thread, 0) for turn, usage in after])
        return Compaction(summary, max(kept, 0), len(after))

    def _is_set(self, size: int) -> bool:
        """Whether two real compactions have come at this size since any context outgrew it."""
        matches = 0
        for each in reversed(self._ledger.audit.judged):
            if each.outcome and each.request.is_claude_code:
                if each.outcome.total > size + _SAME_SIZE:
                    return False
                if each.turn.follows_compaction and each.earlier:
                    matches += abs(each.earlier.total - size) <= _SAME_SIZE
                    # One may be a /compact that fell there by chance.
                    if matches == 2:
                        return True
        return False

    def fixes(self) -> Iterator[Fix]:
        for size in (size for size in _SIZES if size < max(self._largest.values(), default=0)):
            samples = self.typical.samples
            whose = f"{counted(samples, 'compaction')} of yours" if samples else "public transcripts"
            how = (
                f'Set "autoCompactWindow": {size + _RESERVE} in settings.json. '
                f"Summaries are sized from {whose}; the detail that they lose is not priced."
            )
            name, title = f"compact_at_{size // 1000}k", f"Compact at {size // 1000}k tokens"
            yield Fix(
                name,
                title,
                how,
                is_always_tried=True,
                compacts_at=size,
                setting="window",
                is_already_on=self._is_set(size),
            )

    def compacted(self, recharges: Recharges, size: int) -> tuple[Recharges, list[tuple[Judged, Charge]]]:
        """On top of other fixes, with the summary calls that it takes. A real compaction stays."""
        judged, after, calls = self._ledger.judged, dict(recharges), list[tuple[Judged, Charge]]()
        threads = {thread for thread, largest in self._largest.items() if largest >= size}
        rows = sorted(
            [(each.turn.index, row) for row, each in enumerate(judged) if each.turn.thread in threads]
        )
        # For each turn: its real size, and how many of those tokens a summary has replaced.
        states: dict[Turn | None, tuple[int, int]] = {}
        for _, row in rows:
            each = judged[row]
            charge, profile = after.get(row) or (self._ledger.charges[row], each.destination.profile)
            if not (charge and each.outcome) or charge.read is None:
                continue
            turn = each.turn
            real, dropped = (0, 0) if turn.follows_compaction else states.get(turn.previous, (0, 0))
            if dropped or real >= size:
                head = each.outcome.prompt.size(each.outcome.prompt.head.node)
                restart = self._smallest[turn.thread] + self.typical.kept_tokens
                dropped = max(0, min(dropped, charge.total - restart))
                smaller = _less(charge, dropped, head)
                if real - dropped >= max(size, restart + _SMALLEST_GAIN) and charge.total >= real:
                    # The call takes this request's place in the cache, hit or miss, and stores nothing.
                    calls.append((each, Charge(smaller.total, smaller.read, 0, 0)))
                    dropped, smaller = charge.total - restart, _after_summary(charge, restart, head)
                after[row] = smaller, profile
            states[turn] = charge.total, dropped
        return after, calls
