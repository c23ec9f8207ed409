"""How often a rebuild follows each client event: python -m tests.measure.events TRANSCRIPTS...

It counts the follow-ups whose predecessor's entry was still alive, with no compaction or change of model.
"""

import sys
from collections import Counter

from prefix_audit.cli.options import AuditOptions
from prefix_audit.cli.session import Session
from prefix_audit.verdicts.events import TRIGGERS, events_before


def main(paths):
    session = Session(AuditOptions(), "table")
    seen, rebuilt = Counter(), Counter()
    for each in session.profile(session.inputs(paths)).ledger.judged:
        turn = each.turn
        is_warm = turn.previous and each.verdict and each.outcome.entry_state in ("alive", "short_lived")
        if is_warm and not (turn.follows_compaction or each.changes or turn.is_whole):
            events = events_before(turn, turn.previous, each.outcome, each.earlier)
            # An event that names no cause counts only where none that does came with it.
            for event in events.intersection(TRIGGERS) or events or {"nothing"}:
                seen[event] += 1
                rebuilt[event] += bool(each.verdict.reason)
    print("| After | Rebuilds | Likely cause |\n| --- | --- | --- |")
    for event in sorted(
        seen, key=lambda event: (event not in TRIGGERS, -rebuilt[event] / seen[event], event)
    ):
        cause = f"`{TRIGGERS[event][0]}`" if event in TRIGGERS else "none"
        print(f"| `{event}` | {rebuilt[event]:,} of {seen[event]:,} | {cause} |")


if __name__ == "__main__":
    main(sys.argv[1:])
