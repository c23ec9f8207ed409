"""`stabilize`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

from prefix_audit.cli.command import command, say
from prefix_audit.cli.options import AuditOptions, Captures, InputOptions, option
from prefix_audit.errors import AuditError

SystemMode = Literal["top_level_system", "messages_system", "instructions", "developer_message"]


@command
def stabilize(
    captures: Captures,
    *,
    to: Annotated[str, option("The provider to write for.", metavar="PROVIDER")],
    dialect: Annotated[
        Literal["anthropic", "chat", "responses", "converse"] | None,
        option("Where the provider has several. Default: the request's own, else the first."),
    ] = None,
    attribution: Annotated[
        Literal["strip", "normalize", "preserve_as_metadata"],
        option("What becomes of the attribution block. Default: strip."),
    ] = "strip",
    system_mode: Annotated[
        SystemMode | None, option("Where the system prompt goes. Default: the provider's way.")
    ] = None,
    model: Annotated[str | None, option("The model to name in each request.", metavar="NAME")] = None,
    dynamic_line: Annotated[
        list[str] | None,
        option("Also move the lines of system text that match. Repeatable.", metavar="REGEX"),
    ] = None,
    audit: Annotated[
        Path | None,
        option("Where audit records go. Default: beside -o, else standard error.", metavar="FILE"),
    ] = None,
    shared: InputOptions,
) -> None:
    """Write the requests, stabilized and rendered for a provider, one a line.

    \b
    The output is the prompts themselves: keep it as private as the capture.
    prefix-audit stabilize captures.jsonl --to llama.cpp -o stable.jsonl
    prefix-audit stabilize turn1.json --to openai --dialect responses
    """
    import orjson

    from prefix_audit import stabilizer
    from prefix_audit.captures.exchange import Exchange
    from prefix_audit.cli.output import Output, audit_beside, warn_of_skipped
    from prefix_audit.cli.session import Session
    from prefix_audit.cli.signatures import is_kind
    from prefix_audit.files import is_stream
    from prefix_audit.stabilizer.rewrite import Rewriter
    from prefix_audit.wording import counted

    session = Session(AuditOptions(**dataclasses.asdict(shared), provider=to), "requests")
    bodies = session.output = Output(session.options, "requests", audit)
    file = bodies.destination
    beside = audit_beside(file) if file and not is_stream(file) else None
    audit = audit or beside
    records = Output(dataclasses.replace(session.options, output=audit), "audit")
    if audit and (audit.resolve() == file.resolve() if file else not records.destination):
        raise AuditError("the audit records and the requests would go to the same file")
    inputs = bodies.without_own_file(session.inputs(captures))
    if audit:
        records.protect(inputs)

    dynamic_lines = [*session.config.dynamic_lines, *(dynamic_line or ())]

    def rewrite(exchange: Exchange) -> stabilizer.Stabilized:
        return stabilizer.stabilize(
            exchange.body or {},
            to,
            dialect=dialect,
            attribution=attribution,
            system_mode=system_mode,
            model=model,
            dynamic_lines=dynamic_lines,
            url=exchange.url,
            providers=session.providers,
        )

    rewriter = Rewriter(session.setup.read, rewrite, keeps_fields=attribution == "preserve_as_metadata")
    bodies.write(rewriter.lines(inputs), private=True)
    warn_of_skipped(rewriter.tally)
    for warning, count in rewriter.warnings.items():
        say("warning", f"{counted(count, 'request')}: {warning}")
    if left_out := rewriter.left_out():
        say("left out", left_out)
    if beside and beside != audit and beside.is_file() and is_kind(beside, "audit"):
        # It describes the requests that were just replaced.
        beside.unlink()
    if audit:
        records.write((orjson.dumps(record) + b"\n" for record in rewriter.audit_records), private=True)
        say("audit", f"wrote {audit}")
    for record in () if audit else rewriter.audit_records:
        if record["attribution"]:
            say("", orjson.dumps(record).decode())
