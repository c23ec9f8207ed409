"""The CI gate: hold a capture to the default rules, the budgets and a baseline."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from prefix_audit.accounts.frames import TOKEN_COLUMNS
from prefix_audit.captures.exchange import Source
from prefix_audit.codes import CODES
from prefix_audit.config import Budgets
from prefix_audit.errors import AuditError, unknown_name
from prefix_audit.gate.baseline import Baseline, hidden_label, make_baseline, server_tokens
from prefix_audit.privacy.masking import inert
from prefix_audit.results.analysis import Analysis
from prefix_audit.results.summary import Summary
from prefix_audit.wording import counted

REFUSED = "refused"
RULES = {
    REFUSED: "A request was refused",
    "min_score": "The stability score is below its budget",
    "min_hit_rate": "The hit rate is below its budget",
    "max_tokens": "Part of the prefix is over its token budget",
    "growth": "Part of the prefix grew past the baseline",
}
_TOKEN_BUDGETS = ("total_input", *TOKEN_COLUMNS)
# Growth by a few tokens is no news, however small the part.
_SMALLEST_GROWTH = 20


class Violation(Struct):
    rule: str
    message: str
    remedy: str
    source: Source


class Gate(Struct):
    passed: bool
    violations: list[Violation]
    # What could not be checked, and why.
    not_compared: list[str]
    summary: Summary


def _validate(budgets: Budgets) -> None:
    for code in (*budgets.fail_on, *budgets.allow):
        if code not in (*CODES, REFUSED):
            raise unknown_name("code", code, CODES)
    for name in budgets.max_tokens:
        if name not in _TOKEN_BUDGETS and not name.startswith("mcp."):
            raise unknown_name("token budget", name, [*_TOKEN_BUDGETS, "mcp.NAME", "mcp.*"])


class Gatekeeper:
    def __init__(self, analysis: Analysis, budgets: Budgets) -> None:
        _validate(budgets)
        self._analysis, self._budgets, self._summary = analysis, budgets, analysis.summary
        self._first = analysis.ledger.judged[0].request.source
        self._not_compared: list[str] = []
        self._problems = [*self._find_problems(), *self._find_refusals()]

    def _find_problems(self) -> Iterator[tuple[Violation, int]]:
        fail_on, allow = self._budgets.fail_on, self._budgets.allow
        for misses in self._summary.misses:
            is_failure = misses.is_certain or (
                misses.code in fail_on and misses.kind != "conditional" and not misses.likely
            )
            if is_failure and misses.code not in allow:
                at = f" at {misses.path}" if misses.path else ""
                about = "" if misses.recorded == misses.requests else "~"
                lost = f"{counted(misses.requests, 'request')} lost {about}{misses.lost_tokens:,} tokens"
                yield (
                    Violation(misses.code, f"{misses.title}{at}: {lost}.", misses.remedy, misses.source),
                    misses.requests,
                )
        for found in self._summary.findings:
            if (found.severity == "error" or found.code in fail_on) and found.code not in allow:
                message = f"{found.title}, at {found.path} in {counted(found.requests, 'request')}."
                yield Violation(found.code, message, found.remedy, found.source), found.requests

    def _find_refusals(self) -> Iterator[tuple[Violation, int]]:
        """A 400 that no finding explains, and that no retry got past."""
        ledger = self._analysis.ledger
        served = {
            (turn.thread, turn.previous) for turn in ledger.audit.traffic.turns if not turn.request.has_failed
        }
        refused = [
            each.request.source
            for each, inspection in zip(ledger.judged, ledger.inspections, strict=True)
            if each.request.status == 400 and (each.turn.thread, each.turn.previous) not in served
            if not (inspection and any(finding.severity == "error" for finding in inspection.findings))
        ]
        if refused and REFUSED not in self._budgets.allow:
            message = f"{counted(len(refused), 'request')} got a 400 that no retry got past."
            yield (
                Violation(REFUSED, message, "Read the error in the capture's response.", refused[0]),
                len(refused),
            )

    @cached_property
    def baseline(self) -> Baseline:
        counts: Counter[str] = Counter()
        for violation, count in self._problems:
            counts[violation.rule] += count
        return make_baseline(self._analysis, counts)

    def _certain_hit_rate(self) -> float | None:
        """Conditional misses must not fail a build, so Anthropic's read counts where it is larger."""
        read = total = 0
        ledger = self._analysis.ledger
        at_anthropic = ledger.audit.at_anthropic
        for judged, charge in zip(ledger.judged, ledger.charges, strict=True):
            if charge and charge.read is not None:
                there = at_anthropic[judged.turn.index] if at_anthropic and not charge.is_recorded else None
                read += max(charge.read, there.lookup.read if there else 0)
                total += charge.total
        return read / total if total else None

    def _minimums(self) -> Iterator[Violation]:
        scores = [each.certain_score for each in self._analysis.ledger.inspections if each]
        measured = {
            "min_score": ("stability score", sum(scores) / len(scores) if scores else None, ".1f"),
            "min_hit_rate": ("hit rate", self._certain_hit_rate(), ".1%"),
        }
        for rule, (what, value, style) in measured.items():
            if (least := getattr(self._budgets, rule)) is None:
                continue
            if value is None:
                raise AuditError(f"the capture does not show a {what}, so {rule} cannot be checked")
            if value < least:
                message = f"The {what} is {value:{style}}, below the budget of {least:{style}}."
                yield Violation(rule, message, "`prefix-audit profile` shows what lowers it.", self._first)

    def _largest(self, column: str) -> tuple[int, Source]:
        requests = self._analysis.ledger.requests
        if (row := requests[column].arg_max()) is None:
            raise AuditError(
                f"the capture has no request bodies, so the budget for {column} cannot be checked"
            )
        return requests[column][row], self._analysis.ledger.judged[row].request.source

    def _maximums(self) -> Iterator[Violation]:
        servers = server_tokens(self._analysis)
        for name, most in self._budgets.max_tokens.items():
            tokens, source = self._largest("mcp" if name.startswith("mcp.") else name)
            sizes = {name: tokens}
            if name == "mcp.*":
                sizes = {f"mcp.{label}": size for label, size in servers.items()}
            elif name.startswith("mcp."):
                wanted = hidden_label(name.removeprefix("mcp."), self._analysis)
                found = [
                    size for label, size in servers.items() if hidden_label(label, self._analysis) == wanted
                ]
                sizes = {name: found[0]} if found else {}
                if not sizes:
                    self._not_compared.append(f"The capture has no MCP server for the budget {name}.")
            for part, size in sizes.items():
                if size > most:
                    message = f"{part} has {size:,} tokens, over the budget of {most:,}."
                    yield Violation("max_tokens", message, "Shorten it, or raise the budget.", source)

    def _growth(self, baseline: Baseline) -> Iterator[Violation]:
        current = self.baseline
        if current.counter != baseline.counter:
            self._not_compared.append(
                f"Token growth is not checked: the baseline was counted by {inert(baseline.counter)} "
                f"and this run by {current.counter}. Use the same Python and --tokenizer for both."
            )
            return
        pairs = [
            (name, name, baseline.tokens.get(name, 0), tokens) for name, tokens in current.tokens.items()
        ]
        if current.key_id == baseline.key_id:
            for label, tokens in server_tokens(self._analysis).items():
                pairs.append(
                    (
                        f"mcp.{label}",
                        "mcp",
                        baseline.mcp_servers.get(hidden_label(label, self._analysis), 0),
                        tokens,
                    )
                )
        elif current.mcp_servers:
            self._not_compared.append(
                "The baseline was written under another key, so MCP servers are compared only in total."
            )
        for name, column, before, after in pairs:
            if after - before > max(self._budgets.max_growth * before, _SMALLEST_GROWTH):
                message = f"{name} grew from {before:,} to {after:,} tokens."
                yield Violation(
                    "growth",
                    message,
                    "If that is intended, run again with --update-baseline.",
                    self._largest(column)[1],
                )

    def check(self, baseline: Baseline | None) -> Gate:
        counts = self.baseline.problems
        known = baseline.problems if baseline else {}
        violations = [each for each, _ in self._problems if counts[each.rule] > known.get(each.rule, 0)]
        violations += [*self._minimums(), *self._maximums(), *(self._growth(baseline) if baseline else ())]
        return Gate(
            not violations and not self._summary.read.skipped, violations, self._not_compared, self._summary
        )
