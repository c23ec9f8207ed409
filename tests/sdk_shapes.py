"""Validate request bodies against the providers' own SDK types."""

from collections.abc import Iterator
from functools import cache

import botocore.session
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from botocore.validate import validate_parameters
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import ConfigDict, TypeAdapter

_TYPES = {
    "anthropic": MessageCreateParamsBase,
    "chat": CompletionCreateParamsBase,
    "responses": ResponseCreateParamsBase,
}


@cache
def _validator(dialect):
    if dialect == "converse":
        shape = (
            botocore.session.get_session()
            .get_service_model("bedrock-runtime")
            .operation_model("Converse")
            .input_shape
        )
        return lambda body: validate_parameters(body, shape)
    adapter = TypeAdapter(list[_TYPES[dialect]], config=ConfigDict(arbitrary_types_allowed=True))
    return lambda body: _exhaust(adapter.validate_python([body]))


def _exhaust(value):
    """pydantic checks an Iterable field only as it is consumed."""
    for item in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list | Iterator) else ()
    ):
        _exhaust(item)


def validate(body, dialect):
    _validator(dialect)(body)
