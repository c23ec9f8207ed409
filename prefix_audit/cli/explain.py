"""`explain`."""

import textwrap
from difflib import get_close_matches
from typing import Annotated

import typer

from prefix_audit.cli.command import command
from prefix_audit.errors import AuditError


@command
def explain(
    code: Annotated[str | None, typer.Argument(metavar="CODE", help="Without one, all are listed.")] = None,
) -> None:
    """Say what a miss reason or a finding means, and its remedy.

    \b
    prefix-audit explain ttl_expired
    """
    from prefix_audit.codes import CAUSES, FINDINGS, standing

    entries = {name: entry for table in (CAUSES, FINDINGS) for name, entry in table.items()}
    if not code:
        for title, table in (("Miss reasons", CAUSES), ("\nFindings", FINDINGS)):
            typer.echo(title)
            for name, each in table.items():
                typer.echo(
                    textwrap.fill(each.title, 80, initial_indent=f"  {name:29}", subsequent_indent=" " * 31)
                )
        return
    if code not in entries:
        close = get_close_matches(code, entries, 1)
        raise AuditError(
            f"unknown code {code}",
            f"did you mean {close[0]}?" if close else "`prefix-audit explain` lists them",
        )
    entry = entries[code]
    paragraphs = [f"{code}: {entry.title}", f"{entry.meaning} {standing(code)}", f"Fix: {entry.remedy}"]
    typer.echo("\n\n".join(textwrap.fill(each, 80, break_on_hyphens=False) for each in paragraphs))
