"""The `prefix-audit` program."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from prefix_audit import __version__
from prefix_audit.cli.check import check
from prefix_audit.cli.diff import diff
from prefix_audit.cli.explain import explain
from prefix_audit.cli.parsing import Command, Group
from prefix_audit.cli.profile import profile, simulate
from prefix_audit.cli.redact import redact
from prefix_audit.cli.stabilize import stabilize
from prefix_audit.files import delete_drafts

app = typer.Typer(
    name="prefix-audit",
    cls=Group,
    no_args_is_help=True,
    # Rich's tracebacks print local variables, which hold prompts.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for each in (profile, diff, check, simulate, stabilize, redact, explain):
    app.command(cls=Command)(each)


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


def _end(number: int, frame: object) -> None:
    """Die of the signal, leaving no unfinished file and no worker behind."""
    from multiprocessing import active_children, parent_process

    signal.signal(number, signal.SIG_DFL)
    try:
        # A forked worker inherits this handler, but the files are not its own.
        if not parent_process():
            delete_drafts()
        for worker in active_children():
            worker.kill()
    finally:
        signal.raise_signal(number)


def main() -> None:
    for number in signal.Signals:
        # Under nohup, SIGHUP is ignored and stays so.
        if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _end)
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
