"""What wraps every command: its shared options, and the one error handler."""

import dataclasses
import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import typer

from prefix_audit.errors import AuditError
from prefix_audit.privacy import samples
from prefix_audit.privacy.masking import inert

EXIT_FAILED, EXIT_UNUSABLE, EXIT_INTERRUPTED = 1, 2, 130


def say(label: str, message: str) -> None:
    # Nobody may be listening, and that must not change the result.
    with suppress(BrokenPipeError):
        typer.echo(f"{label}: {inert(message)}" if label else message, err=True)


def _report(error: Exception) -> None:
    if isinstance(error, AuditError):
        say("error", error.message)
        if error.help:
            say("  help", error.help)
    elif isinstance(error, MemoryError):
        say("error", "out of memory")
    elif isinstance(error, OSError) and error.strerror:
        say("error", error.strerror)
    else:
        # Its message and its frames' values may quote the capture, so only its place is shown.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        say(
            "error",
            f"internal {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno} (a bug)",
        )


def command(function: Callable[..., int | None]) -> Callable[..., None]:
    """A parameter named `shared` stands for every field of its dataclass. The result is the exit code."""
    own = dict(inspect.signature(function).parameters)
    shared = own.pop("shared").annotation if "shared" in own else None
    fields = dataclasses.fields(shared) if shared else ()

    @wraps(function)
    def run(**arguments: Any) -> None:
        if shared:
            arguments["shared"] = shared(**{field.name: arguments.pop(field.name) for field in fields})
        try:
            samples.delete_expired()
            code = function(**arguments)
        except KeyboardInterrupt:
            code = EXIT_INTERRUPTED
        except Exception as error:
            _report(error)
            code = EXIT_UNUSABLE
        raise typer.Exit(code or 0)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *own.values(),
        *(
            inspect.Parameter(each.name, keyword, default=each.default, annotation=each.type)
            for each in fields
        ),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
