"""`explain`."""

import textwrap
from typing import Annotated

import typer

from prefix_audit.cli.command import command
from prefix_audit.errors import unknown_name


@command
def explain(
    code: Annotated[str | None, typer.Argument(metavar="CODE", help="Without one, all are listed.")] = None,
) -> None:
    """Say what a miss reason or a finding means, and its remedy.

    \b
    prefix-audit explain ttl_expired
    """
    from prefix_audit.codes import CAUSES, CODES, FINDINGS, remedies, standing

    if not code:
        for title, table in (("Miss reasons", CAUSES), ("\nFindings", FINDINGS)):
            typer.echo(title)
            for name, each in table.items():
                typer.echo(
                    textwrap.fill(each.title, 80, initial_indent=f"  {name:29}", subsequent_indent=" " * 31)
                )
        return
    if code not in CODES:
        raise unknown_name("code", code, CODES, "`prefix-audit explain` lists them")
    entry = CODES[code]
    paragraphs = [f"{code}: {entry.title}", f"{entry.meaning} {standing(code)}", f"Fix: {remedies(code)}"]
    typer.echo("\n\n".join(textwrap.fill(each, 80, break_on_hyphens=False) for each in paragraphs))
