"""The `prefix-audit` program."""

import gc
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from prefix_audit import __version__
from prefix_audit.cli.check import check
from prefix_audit.cli.diff import diff
from prefix_audit.cli.explain import explain
from prefix_audit.cli.profile import profile, simulate
from prefix_audit.cli.stabilize import stabilize

app = typer.Typer(
    name="prefix-audit",
    no_args_is_help=True,
    # Rich's tracebacks print local variables, which hold prompts.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for each in (profile, diff, check, simulate, stabilize, explain):
    app.command()(each)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"prefix-audit {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find where an LLM capture's tokens go and what broke its prompt cache, without showing the prompt.

    \b
    prefix-audit profile captures.jsonl
    prefix-audit diff turn1.json turn2.json
    """


def main() -> None:
    # Nearly everything lives until exit, so the collector would only walk it again and again.
    gc.disable()
    try:
        app(prog_name="prefix-audit")
    except SystemExit as exit:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
        # Every file is closed by now, and freeing the objects one by one takes a tenth of a second.
        os._exit(exit.code if isinstance(exit.code, int) else bool(exit.code))
