"""How much of a capture a check rests on. One that misses most of the requests is no check."""

from collections.abc import Callable, Iterator, Sequence

from prefix_audit.gate.result import Gap, Observation
from prefix_audit.results.analysis import Analysis
from prefix_audit.verdicts.types import Judged
from prefix_audit.wording import counted

WHOLE_REQUESTS = "Capture whole requests, as docs/capturing.md shows."


def shows_prefix(judged: Judged) -> bool:
    """Whether the log holds all of the request's tools and text."""
    return judged.whole is not None and not judged.request.omits_system


def coverage(
    judged: Sequence[Judged], is_covered: Callable[[Judged], bool], lack: str, remedy: str = WHOLE_REQUESTS
) -> Iterator[Observation]:
    """`lack` is a sentence with a place for the count of requests that are left out."""
    if left_out := [each for each in judged if not is_covered(each)]:
        message = lack.format(f"{len(left_out):,} of {counted(len(judged), 'request')}")
        yield Gap(message, remedy, left_out[0].request.source) if 2 * len(left_out) > len(judged) else message


def served(analysis: Analysis) -> list[Judged]:
    """A failed attempt has no usage, and a log often drops its body. It counts where there is no other."""
    judged = analysis.ledger.judged
    return [each for each in judged if not each.request.has_failed] or list(judged)


def prefix_coverage(analysis: Analysis, check: str) -> Iterator[Observation]:
    lack = f"{check} leaves out {{}}, whose tools and text the log does not hold in full."
    return coverage(served(analysis), shows_prefix, lack)


def unretried(analysis: Analysis) -> list[Judged]:
    """The failed attempts that no retry got past."""
    turns = analysis.audit.traffic.turns
    passed = {(turn.thread, turn.previous) for turn in turns if not turn.request.has_failed}
    failed = (each for each in analysis.ledger.judged if each.request.has_failed)
    return [each for each in failed if (each.turn.thread, each.turn.previous) not in passed]


def _is_judged(judged: Judged) -> bool:
    verdict = judged.verdict
    if not verdict or verdict.reason == "unknown":
        return False
    # A predicted hit says nothing of a system prompt that the log leaves out.
    return verdict.actual_hit is not None or not judged.request.omits_system


def verdict_coverage(analysis: Analysis) -> Iterator[Observation]:
    # Attempts at one request count once.
    failed = {each.turn.history.tail if each.request.has_body else each: each for each in unretried(analysis)}
    others = [each for each in analysis.ledger.judged if not each.request.has_failed]
    judged = [*others, *failed.values()] or analysis.ledger.judged
    if not others:
        remedy = "Read the errors in the capture's responses, and record it again."
        yield Gap("No request was served.", remedy, judged[0].request.source)
        return
    lack = "Whether the cache works cannot be told for {}: failed, or logged only in part."
    yield from coverage(judged, _is_judged, lack)


def period_coverage(analysis: Analysis) -> Iterator[Observation]:
    if untimed := analysis.filters.untimed(analysis.audit):
        yield Gap(
            f"--since and --until cannot place {counted(untimed, 'request')} without a time.",
            "Name the time with --time-field, or check the whole capture.",
            next(each.request.source for each in analysis.audit.judged if each.request.started is None),
        )
