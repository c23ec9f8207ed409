"""Real transcripts, against totals that an independent tool agrees with."""

import statistics

from prefix_audit.captures.exchange import Exchange
from tests.support import SHARED, needs_shared
from tests.test_transcripts import items

pytestmark = needs_shared


def test_the_whole_bill(tool):
    totals = tool.json("profile", SHARED / "transcripts")["summary"]["totals"]
    assert (totals["requests"], round(totals["cost_usd"], 2)) == (12_034, 870.93)


def test_the_sizes_of_contents_follow_the_growth_of_usage():
    found = items(*sorted((SHARED / "transcripts" / "spotter").glob("*.xz")))
    assert all(isinstance(each, Exchange) for each in found)
    totals = {each.reply.id: each.reply.usage.total for each in found}
    ratios = [
        sum(content.size for content in each.contents) / growth
        for each in found
        if each.parent_id and (growth := totals[each.reply.id] - totals[each.parent_id]) > 1000
    ]
    # Code and English take two to four bytes a token.
    lower, _, upper = statistics.quantiles(ratios)
    assert 2 < lower < upper < 4
