"""What a gateway does to requests, in a diff of its two sides."""

from prefix_audit.codes import CAUSES
from prefix_audit.diff.gateway import AllExchanges, OneExchange
from prefix_audit.reports.documents.model import Document, Heading, Item, Line, Table
from prefix_audit.reports.documents.phrases import UNKNOWN, dollars, tokens
from prefix_audit.wording import counted

_HEADING = Heading("What the gateway does")
_NOTHING = Line("It changes nothing that the two records show and the cache depends on.", "good")


def one_exchange(found: OneExchange) -> Document:
    parts: Document = [_HEADING, Line("These are the two sides of one exchange.")]
    parts += [Item(each.title, each.code, []) for each in found.alterations] or [_NOTHING]
    if found.tokens_at_risk:
        cost = "" if found.usd_at_risk is None else f", {dollars(found.usd_at_risk, is_exact=False)}"
        is_unmarked = any(each.code == "markers_dropped" for each in found.alterations)
        when = "The next request" if is_unmarked else "Each request that adds a system message"
        parts.append(Line(f"{when} loses up to ~{found.tokens_at_risk:,} cached tokens{cost}.", "bad"))
    elif found.alterations:
        parts.append(Line("These cost misses only where they vary: a diff of the whole captures shows that."))
    return parts


def _cost(usd: float | None) -> str:
    if usd is None:
        return "What these changes cost is unknown."
    if not round(usd, 3):
        return "Replayed without these changes, the traffic costs the same."
    amount = dollars(abs(usd), is_exact=False)
    return f"Replayed without these changes, the traffic costs {amount} {'less' if usd > 0 else 'more'}."


def all_exchanges(found: AllExchanges) -> Document:
    alone = f", and {found.unpaired:,} on one only" if found.unpaired else ""
    parts: Document = [_HEADING, Line(f"{counted(found.paired, 'exchange')} seen on both sides{alone}.")]
    parts += [
        Item(
            each.title,
            each.code,
            [f"{counted(each.requests, 'request')}; see {each.client} and {each.upstream}"],
        )
        for each in found.alterations
    ]
    parts.append(Line(_cost(found.alterations_usd)) if found.alterations else _NOTHING)
    rows = [
        (
            CAUSES[each.code].title,
            each.code,
            tokens(each.requests),
            tokens(each.lost_tokens, is_exact=False),
            UNKNOWN if each.lost_usd is None else dollars(each.lost_usd, is_exact=False),
        )
        for each in found.misses
    ]
    table = Table(["", "", ">requests", ">lost tokens", ">cost"], rows)
    return [*parts, Heading("Misses that the gateway introduced"), table if rows else Line("None.", "good")]
