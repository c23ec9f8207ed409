"""The options that several commands share, declared once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

Captures = Annotated[
    list[str],
    typer.Argument(metavar="CAPTURE", help="Files, folders or - for standard input, in any known format."),
]
CapturesOrTranscripts = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CAPTURE]",
        help="Files, folders or - for standard input. Default: Claude Code's transcripts.",
        show_default=False,
    ),
]
GROUPS = (
    "content",
    "session",
    "project",
    "agent",
    "model",
    "client-version",
    "day",
    "cause",
    "route",
    "team",
    "user",
    "key",
    "scope",
)


def option(help: str, *names: str, panel: str | None = None, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **details)


def choice(help: str, choices: Any, metavar: str) -> Any:
    """The choices go in the help text, where they wrap between words."""
    return option(f"{help}: {', '.join(get_args(choices))}.", metavar=metavar)


def _reading(help: str, *names: str, **details: Any) -> Any:
    return option(help, *names, panel="Reading", **details)


def _backend(help: str, *names: str, **details: Any) -> Any:
    return option(help, *names, panel="Backend", **details)


def _filter(help: str, metavar: str) -> Any:
    return option(help, panel="Filters", metavar=metavar)


@dataclass(frozen=True)
class InputOptions:
    output: Annotated[
        Path | None, option("Write here. The extension picks the format.", "-o", "--output", metavar="FILE")
    ] = None
    reveal: Annotated[
        Literal["names", "text"] | None,
        option("Show private names, or also changed lines with secrets masked."),
    ] = None
    config: Annotated[
        Path | None, option("Instead of prefix-audit.toml or pyproject.toml.", metavar="FILE")
    ] = None
    strict: Annotated[bool, _reading("Stop at the first record that cannot be read.", "--strict")] = False
    body_field: Annotated[
        str, _reading("Dotted path of the request body in an unknown log.", metavar="PATH")
    ] = ""


@dataclass(frozen=True)
class AuditOptions(InputOptions):
    allow_name: Annotated[
        list[str] | None, option("Show names that match this glob. Repeatable.", metavar="GLOB")
    ] = None
    provider: Annotated[
        str | None, _backend("Whose cache rules apply. By default, what the capture shows.", metavar="NAME")
    ] = None
    tokenizer: Annotated[
        str | None, _backend("A tokenizer.json, a folder, a hub name or `estimate`.", metavar="NAME")
    ] = None
    chat_template: Annotated[
        Path | None, _backend("A local engine's Jinja template, for exact predictions.", metavar="FILE")
    ] = None
    slots: Annotated[
        int | None, _backend("llama-server's number of slots. Default: 4.", min=1, metavar="N")
    ] = None
    scope: Annotated[str, _backend("A header or field that separates tenants' caches.", metavar="FIELD")] = ""
    route: Annotated[
        str, _backend("A header or field that says which cache served a request.", metavar="FIELD")
    ] = ""
    ignore_usage: Annotated[bool, _reading("Predict as if no usage had been recorded.", "--ignore-usage")] = (
        False
    )
    usage_field: Annotated[str, _reading("Dotted path of the usage object.", metavar="PATH")] = ""
    time_field: Annotated[str, _reading("Dotted path of the request's time.", metavar="PATH")] = ""
    jobs: Annotated[
        int,
        _reading(
            "Processes that read files. Default: one a core.", min=0, envvar="PREFIX_AUDIT_JOBS", metavar="N"
        ),
    ] = 0
    scheduler: Annotated[str, _reading("Read files on this Dask cluster.", metavar="ADDRESS")] = ""
    since: Annotated[
        str, _filter("Report from this time on: 7d, 5h, yesterday or an ISO time (UTC).", "TIME")
    ] = ""
    until: Annotated[str, _filter("Report requests before this time.", "TIME")] = ""
    model: Annotated[str, _filter("Report models that contain this text or match this glob.", "TEXT")] = ""
    session: Annotated[
        str, _filter("Report one session or thread, by its id or the start of its HMAC.", "ID")
    ] = ""
