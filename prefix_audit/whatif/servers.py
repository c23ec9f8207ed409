"""Drop the MCP servers that are never called. Whole requests are replayed without them, like any fix."""

from collections.abc import Collection, Iterator
from itertools import accumulate, pairwise

from msgspec import structs

from prefix_audit.accounts.charges import Charge
from prefix_audit.accounts.content.contexts import Contexts
from prefix_audit.accounts.content.spans import Selection
from prefix_audit.accounts.content.unused import unused_servers
from prefix_audit.cache.view import Fixes
from prefix_audit.captures.evidence import ContentKind
from prefix_audit.pipeline import Audit
from prefix_audit.threads.turn import Turn
from prefix_audit.whatif.fixes import Fix
from prefix_audit.wording import counted


def server_fixes(audit: Audit) -> Iterator[Fix]:
    if servers := unused_servers(audit):
        how = (
            f"No call in {counted(len(audit.judged), 'request')}. Remove those that you do not need; "
            "`prefix-audit profile --by content --reveal names` lists them."
        )
        fixes = Fixes(dropped_servers=servers)
        yield Fix("drop_unused_servers", "Drop MCP servers never called", how, fixes, is_always_tried=True)


class ServerDropper:
    """For requests without a body: takes the servers' text out of the part of the bill that paid for it."""

    def __init__(self, audit: Audit, servers: Collection[str]) -> None:
        threads = {
            turn.thread
            for turn in audit.traffic.turns
            if not turn.is_whole and any(each.name in servers for each in turn.request.contents)
        }
        self._contexts = Contexts(audit.judged, threads)
        self._dropped = Selection(
            self._contexts.spans, lambda item: item.kind is ContentKind.MCP_SERVER and item.name in servers
        )

    def without(self, turn: Turn, charge: Charge) -> Charge:
        if turn.is_whole or not (context := self._contexts.of.get(turn)):
            return charge
        read, write = charge.read or 0, charge.write or 0
        edges = (0, *accumulate((read, charge.write_1h, write - charge.write_1h)), charge.total)
        before = [round(self._dropped.tokens_before(context, edge)) for edge in edges]
        from_read, from_hourly, from_short, _ = (end - start for start, end in pairwise(before))
        return structs.replace(
            charge,
            total=charge.total - before[-1],
            read=charge.read and read - from_read,
            write=charge.write and write - from_hourly - from_short,
            write_1h=charge.write_1h - from_hourly,
        )
