"""Turn the rough sizes of what a request adds into tokens that sum to the growth of its recorded usage."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

from prefix_audit.accounts.content.spans import Sized
from prefix_audit.captures.evidence import ContentKind
from prefix_audit.threads.turn import Turn

_MODELS_OWN = (ContentKind.REPLY, ContentKind.THINKING, ContentKind.TOOL_CALL)
# Between prose and code, for a model whose own requests show no better figure.
_USUAL_BYTES_PER_TOKEN = 3.5
# Text lies between these. A ratio outside them comes from images, or from results that the log shortens.
_TEXT_BYTES_PER_TOKEN = (1.5, 6.0)
# In a smaller turn, the framing of its messages hides the ratio.
_SMALLEST_SAMPLE_BYTES = 2000
# Older clients log a reply's output count before the reply is written. Such a count is far under its size.
_LEAST_OUTPUT_SHARE = 0.7


def total(sized: Iterable[Sized]) -> float:
    return sum([size for _, size in sized])


def bytes_per_token(turns: Iterable[Turn]) -> defaultdict[str, float]:
    """For each model, the median over the large turns that only add to their conversation."""
    samples = defaultdict[str, list[float]](list)
    for turn in turns:
        request, before = turn.request, turn.previous and turn.previous.request.usage
        if request.usage and before and not request.events:
            size, growth = sum(each.size for each in request.contents), request.usage.total - before.total
            if size >= _SMALLEST_SAMPLE_BYTES and growth > 0:
                samples[request.model].append(size / growth)
    return defaultdict(lambda: _USUAL_BYTES_PER_TOKEN, {model: median(its) for model, its in samples.items()})


def text_ratio(measured: float) -> float:
    """Bytes per token for a conversation's opening text, which no growth can correct."""
    lowest, highest = _TEXT_BYTES_PER_TOKEN
    return measured if lowest <= measured <= highest else _USUAL_BYTES_PER_TOKEN


def _scaled(sized: Sequence[Sized], tokens: float) -> list[Sized]:
    rough = total(sized)
    return [(item, tokens * (size / rough if rough else 1 / len(sized))) for item, size in sized]


def fitted(added: Sequence[Sized], growth: float, output: int | None) -> list[Sized]:
    """The reply that opens `added` takes its recorded output, if that leaves enough for the rest."""
    length = next((at for at, (item, _) in enumerate(added) if item.kind not in _MODELS_OWN), 0)
    reply, rest = added[:length], added[length:]
    if reply and output and _LEAST_OUTPUT_SHARE * total(reply) <= output <= growth - total(rest) / 2:
        return _scaled(reply, output) + _scaled(rest, growth - output)
    return _scaled(added, growth)
