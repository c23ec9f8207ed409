"""What a gateway does to requests, and what that costs."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct, structs

from prefix_audit import tolerances
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.captures.exchange import Source
from prefix_audit.diff.alterations import KINDS, Parts, alterations
from prefix_audit.ingest.arrival import Arrival, Sent
from prefix_audit.ingest.copies import without_copies
from prefix_audit.ingest.sides import latest_words, vantage
from prefix_audit.pipeline import Audit
from prefix_audit.pricing.prices import Prices
from prefix_audit.replay.run import NO_FIXES, replay_with
from prefix_audit.results.analysis import Comparison
from prefix_audit.verdicts.types import Judged
from prefix_audit.whatif.recharge import recharged
from prefix_audit.whatif.totals import Recharges, Repricer

# No client does these between two requests that end alike, so they need no ids or times to show a gateway.
_ONLY_BY_GATEWAYS = {"translated", "markers_dropped", "system_messages_hoisted"}


class Alteration(Struct):
    code: str
    title: str
    requests: int
    # The first that it shows in, on the client's side and upstream.
    client: Source
    upstream: Source


class GatewayMisses(Struct):
    code: str
    requests: int
    lost_tokens: int
    lost_usd: float | None


class OneExchange(Struct):
    # That of the upstream side.
    provider: str
    alterations: list[Alteration]
    # What the next request cannot read because of them, and what sending that again costs.
    tokens_at_risk: int
    usd_at_risk: float | None


class AllExchanges(Struct):
    # How many exchanges were recorded on both sides, and on one alone.
    paired: int
    unpaired: int
    alterations: list[Alteration]
    # The misses that the gateway introduced, by its routing too.
    misses: list[GatewayMisses]
    # The input's cost less that of a replay of the client's own requests on the same routes.
    alterations_usd: float | None


class TwoSides(Comparison):
    gateway: AllExchanges

    @property
    def has_change(self) -> bool:
        return bool(self.gateway.alterations or self.gateway.misses)


def _tallied(pairs: Sequence[tuple[Sent, Sent]]) -> list[Alteration]:
    found: dict[str, Alteration] = {}
    for sent, passed in pairs:
        for code in alterations(Parts(sent), Parts(passed)):
            first = Alteration(code, KINDS[code].title, 0, sent.request.source, passed.request.source)
            found.setdefault(code, first).requests += 1
    return [found[code] for code in KINDS if code in found]


def one_exchange(pair: Sequence[Judged], prices: Prices) -> OneExchange | None:
    """None unless the two are one exchange, seen on the two sides of a gateway."""
    arrivals = [Arrival(each.request, each.turn.history, each.turn.time) for each in pair]
    joined = [each for its in without_copies([[each] for each in arrivals]) for each in its]
    is_paired = len(joined) == 1 and pair[0].request.origin != pair[1].request.origin
    is_reversed = is_paired and joined[0].client_side and joined[0].request.source == pair[0].request.source
    client, upstream = reversed(pair) if is_reversed else pair
    sides = Sent(client.request, client.turn.history), Sent(upstream.request, upstream.turn.history)
    found = _tallied([sides])
    codes = {each.code for each in found}
    are_alike = len({latest_words(each.history.tail) for each in sides}) == 1
    is_untimed = any(each.request.started is None for each in sides)
    if not (is_paired or (is_untimed and are_alike and codes & _ONLY_BY_GATEWAYS)):
        return None
    (sent, passed), profile = map(Parts, sides), upstream.destination.profile
    needs_markers = profile.cache == "breakpoints" and not profile.marks_last_message
    is_unmarked = "markers_dropped" in codes and needs_markers
    unmarked = min(passed.tokens, sent.marked_tokens) - passed.marked_tokens if is_unmarked else 0
    hoisted = passed.history_tokens if "system_messages_hoisted" in codes else 0
    tokens, usd = max(0, unmarked, hoisted), None
    if rates := prices.rates(upstream.request, profile, passed.tokens):
        uncached, read, write, _ = rates.for_input
        usd = round(tokens * ((uncached if unmarked >= hoisted else write) - read) / 1e6, 6)
    return OneExchange(upstream.destination.provider, found, tokens, usd)


def _misses(ledger: Ledger) -> list[GatewayMisses]:
    losses: defaultdict[str, list[tuple[int, float | None]]] = defaultdict(list)
    for each, usd in zip(ledger.judged, ledger.costs["lost_usd"], strict=True):
        if (verdict := each.verdict) and verdict.reason and verdict.introduced_by == "gateway":
            losses[verdict.reason].append((verdict.lost_tokens, usd))
    misses = []
    for code, its in losses.items():
        priced = [usd for _, usd in its if usd is not None]
        usd = round(sum(priced), 6) if len(priced) == len(its) else None
        misses.append(GatewayMisses(code, len(its), sum(tokens for tokens, _ in its), usd))
    return sorted(misses, key=lambda each: -each.lost_tokens)


def _alterations_usd(ledger: Ledger) -> float | None:
    audit, totals = ledger.audit, Repricer(ledger)
    if ledger.unreproduced_share > tolerances.UNREPRODUCED_INPUT:
        return None
    traffic = audit.traffic
    paths = tuple(turn.client_side or path for turn, path in zip(traffic.turns, traffic.paths, strict=True))
    # A chat template renders only what was sent upstream.
    as_sent = structs.replace(traffic, paths=paths, render=lambda destinations, fixes: {})
    outcomes, recharges = replay_with(NO_FIXES, as_sent, audit.destinations, audit.outcomes), Recharges()
    for row, (each, charge) in enumerate(zip(ledger.judged, ledger.charges, strict=True)):
        verdict, after = each.verdict, outcomes[each.turn.index]
        if verdict and charge and after:
            is_cured = verdict.introduced_by == "gateway" and verdict.reason != "route_changed"
            cured = [verdict.reason] if verdict.reason and is_cured else []
            recharges[row] = recharged(each, charge, after, cured), after.profile
    was, now = totals.as_captured.replayed(), (totals.as_captured + totals.difference(recharges)).replayed()
    if was.input_usd is None or now.input_usd is None or was.unpriced_requests:
        return None
    return round(was.input_usd - now.input_usd, 6)


def could_be_two_sides(one: Audit, other: Audit) -> bool:
    """Whether reading the two together is worth its time."""
    mine, theirs = ({vantage(each.request) for each in audit.judged} for audit in (one, other))
    return mine != theirs and one.namer.key_id == other.namer.key_id


def all_exchanges(ledger: Ledger) -> AllExchanges | None:
    """`ledger` covers both captures. None unless they are the two sides of a gateway."""
    turns = [each.turn for each in ledger.judged]
    pairs = [(turn.client_side, Sent(turn.request, turn.history)) for turn in turns if turn.client_side]
    if not pairs:
        return None
    found = _tallied(pairs)
    usd = _alterations_usd(ledger) if found else 0.0
    return AllExchanges(len(pairs), len(turns) - len(pairs), found, _misses(ledger), usd)
