"""`check`."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from prefix_audit.cli.command import EXIT_FAILED, EXIT_UNUSABLE, command, say
from prefix_audit.cli.options import AuditOptions, Captures, choice, option
from prefix_audit.errors import AuditError

CheckFormat = Literal["table", "json", "sarif", "junit", "github", "markdown"]


def _budget(help: str, *names: str, **details: Any) -> Any:
    return option(help, *names, panel="Budgets", **details)


def _token_budgets(pairs: list[str]) -> dict[str, int]:
    split = [pair.rpartition("=") for pair in pairs]
    if not all(name and count.isdecimal() for name, _, count in split):
        raise AuditError("--max-tokens takes NAME=COUNT", "for example tools=12000 or mcp.github=3000")
    return {name: int(count) for name, _, count in split}


def _codes(values: list[str] | None) -> list[str]:
    return [code.strip() for value in values or () for code in value.split(",")]


@command
def check(
    captures: Captures,
    *,
    format: Annotated[CheckFormat | None, choice("One of", CheckFormat, "FORMAT")] = None,
    min_score: Annotated[
        float | None, _budget("Lowest mean stability score.", min=0, max=100, metavar="0-100")
    ] = None,
    min_hit_rate: Annotated[
        float | None, _budget("Lowest share of input read from cache.", min=0, max=1, metavar="0-1")
    ] = None,
    max_tokens: Annotated[
        list[str] | None, _budget("Most tokens in a bucket or mcp.SERVER. Repeatable.", metavar="NAME=N")
    ] = None,
    fail_on: Annotated[
        list[str] | None, _budget("Also fail on this cause or finding. Repeatable.", metavar="CODE")
    ] = None,
    allow: Annotated[
        list[str] | None, _budget("Never fail on this cause or finding. Repeatable.", metavar="CODE")
    ] = None,
    baseline: Annotated[
        Path | None, _budget("Fail on growth and on problems that this file lacks.", metavar="FILE")
    ] = None,
    update_baseline: Annotated[
        bool, _budget("Write the baseline from this capture.", "--update-baseline")
    ] = False,
    max_growth: Annotated[
        float | None, _budget("Growth allowed over the baseline. Default: 0.05.", min=0, metavar="SHARE")
    ] = None,
    shared: AuditOptions,
) -> int:
    """Fail a build on avoidable misses, refused requests or a broken budget.

    \b
    prefix-audit check captures.jsonl
    prefix-audit check captures.jsonl --max-tokens tools=12000 --min-score 95
    prefix-audit check captures.jsonl --baseline prefix-baseline.json
    """
    from msgspec import structs

    from prefix_audit.cli.output import choose_format
    from prefix_audit.cli.session import Session
    from prefix_audit.jsonio import present

    session = Session(shared, choose_format(format, shared.output, get_args(CheckFormat)))
    budgets = session.config.check
    budgets = structs.replace(
        budgets,
        **present(min_score=min_score, min_hit_rate=min_hit_rate, max_growth=max_growth),
        max_tokens=budgets.max_tokens | _token_budgets(max_tokens or []),
        fail_on=[*budgets.fail_on, *_codes(fail_on)],
        allow=[*budgets.allow, *_codes(allow)],
    )
    path = baseline or (Path(budgets.baseline) if budgets.baseline else None)
    if update_baseline and not path:
        raise AuditError("--update-baseline needs --baseline FILE")
    if path and shared.output and path.resolve() == shared.output.resolve():
        raise AuditError(
            f"{path} is the baseline, and would be overwritten", "write the report somewhere else"
        )
    if max_growth is not None and not path:
        raise AuditError("--max-growth needs --baseline FILE")
    inputs = session.inputs(captures, are_read_twice=bool(path))
    analysis = session.profile(inputs)

    from prefix_audit.gate.baseline import load_baseline, make_baseline, save_baseline
    from prefix_audit.gate.budgets import validate
    from prefix_audit.gate.gatekeeper import count_problems, run_gate

    validate(budgets)
    # Loaded even to be updated: anything but a baseline of a known version is not ours to replace.
    stored = load_baseline(path) if path and (path.exists() or not update_baseline) else None
    updated = make_baseline(analysis, count_problems(analysis, budgets)) if update_baseline else None
    gate = run_gate(analysis, budgets, updated or stored)
    for gap in gate.unchecked:
        say("error", f"{gap.source}: {gap.message}")
    if path and updated and gate.is_complete:
        save_baseline(updated, path)
        say("baseline", f"wrote {path}")
    elif updated:
        say("error", "the capture could not be checked in full, so the baseline is not updated")
    session.report("check", gate)
    return 0 if gate.passed else EXIT_FAILED if gate.is_complete else EXIT_UNUSABLE
