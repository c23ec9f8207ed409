"""typer loads pydantic to convert any value, which is a fifth of a small run. Most need no converting."""

from contextlib import suppress
from functools import partial
from typing import Any, get_type_hints

import msgspec
from typer.core import TyperCommand, TyperGroup


def _converted(parameter: Any, annotation: Any, context: Any, value: Any) -> Any:
    """A value that already has its type is taken as it is. typer sees the rest, and words every error."""
    with suppress(msgspec.ValidationError):
        if value or not parameter.required:
            return msgspec.convert(value, annotation)
    return type(parameter).process_value(parameter, context, value)


def _spare_conversions(command: Any, context: Any) -> None:
    types = get_type_hints(command.callback)
    for each in command.get_params(context):
        # An option that acts through its callback, such as --help, has nothing to do unless it is given.
        annotation = None if each.callback else types[each.name]
        each.process_value = partial(_converted, each, annotation)


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _spare_conversions(self, ctx)
        return super().parse_args(ctx, args)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _spare_conversions(self, ctx)
        return super().parse_args(ctx, args)
