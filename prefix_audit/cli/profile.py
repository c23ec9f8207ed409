"""`profile` and `simulate`."""

import dataclasses
import sys
from typing import Annotated, Literal, get_args

from prefix_audit.cli.command import command, say
from prefix_audit.cli.options import GROUPS, AuditOptions, CapturesOrTranscripts, choice, option
from prefix_audit.errors import AuditError
from prefix_audit.privacy import samples as sample_store

ProfileFormat = Literal[
    "table", "json", "jsonl", "telemetry", "html", "markdown", "csv", "parquet", "prometheus"
]
ReadableFormat = Literal["table", "json", "markdown"]


@command
def profile(
    captures: CapturesOrTranscripts = None,
    *,
    format: Annotated[ProfileFormat | None, choice("One of", ProfileFormat, "FORMAT")] = None,
    turns: Annotated[bool, option("List every request.", "--turns")] = False,
    everything: Annotated[bool, option("List every cause, finding, fix and group.", "--all")] = False,
    by: Annotated[
        str | None,
        option(f"Add totals for each {', '.join(GROUPS)}, or any header or dotted field.", metavar="GROUP"),
    ] = None,
    table: Annotated[
        Literal["requests", "segments"], option("What csv and parquet hold. Default: requests.")
    ] = "requests",
    samples: Annotated[
        float | None,
        option(
            "Keep the changed lines privately for this many hours.",
            min=0,
            max=sample_store.LONGEST_HOURS,
            metavar="HOURS",
        ),
    ] = None,
    shared: AuditOptions,
) -> None:
    """Show the bill, where the tokens go, each cache miss and what to change.

    \b
    prefix-audit profile --since 7d --by project
    prefix-audit profile captures.jsonl
    prefix-audit profile logs/ --provider vllm -o report.html
    """
    from prefix_audit.cli.output import choose_format
    from prefix_audit.cli.session import Session

    chosen = choose_format(format, shared.output, get_args(ProfileFormat))
    if chosen in ("parquet", "html") and not shared.output and sys.stdout.isatty():
        raise AuditError(f"{chosen} is not for a terminal", f"add -o report.{chosen}")
    if chosen == "telemetry":
        # Telemetry goes to long-term storage, so only the allowlist names anything in it.
        shared = dataclasses.replace(shared, reveal=None)
    session = Session(shared, chosen, by if by and by not in GROUPS else "")
    analysis = session.profile(session.inputs(captures or (), are_read_twice=samples is not None), by)
    session.report("profile", analysis, lists_turns=turns, lists_everything=everything, table=table)
    if samples is not None:
        found = [
            {"code": each.code, "source": str(each.source), "path": each.path, "lines": lines}
            for each, lines in analysis.changed_lines()
        ]
        say("samples", f"{len(found)} kept for {samples:g} hours in {sample_store.save(found, samples)}")


@command
def simulate(
    captures: CapturesOrTranscripts = None,
    *,
    on: Annotated[
        list[str] | None, option("Also replay on this provider. Repeatable.", metavar="PROVIDER")
    ] = None,
    format: Annotated[ReadableFormat | None, option("Default: table.")] = None,
    shared: AuditOptions,
) -> None:
    """Replay the same traffic with each fix, ranked by saving.

    \b
    prefix-audit simulate captures.jsonl
    prefix-audit simulate captures.jsonl --on vllm --on bedrock
    """
    from prefix_audit.cli.output import choose_format
    from prefix_audit.cli.session import Session

    session = Session(shared, choose_format(format, shared.output, get_args(ReadableFormat)))
    others = [session.providers.get(name).name for name in on or ()]
    session.report("simulate", session.profile(session.inputs(captures or ())).simulate(others))
