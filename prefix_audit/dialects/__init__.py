"""One module per wire API: parse to the IR and render from it."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from prefix_audit.dialects import anthropic, chat, converse, gemini, responses
from prefix_audit.dialects.base import Dialect
from prefix_audit.jsonio import Json, dig
from prefix_audit.models import claude_model

DIALECTS: dict[str, Dialect] = {
    module.NAME: module.DIALECT for module in (anthropic, chat, responses, converse, gemini)
}

# Where the other APIs keep what Anthropic Messages has at these paths.
_PATHS = {
    "output_config.effort": {
        chat.NAME: "reasoning_effort",
        responses.NAME: "reasoning.effort",
        converse.NAME: "additionalModelRequestFields.output_config.effort",
    },
    "output_config.format": {
        chat.NAME: "response_format",
        responses.NAME: "text.format",
        converse.NAME: "outputConfig.textFormat",
        gemini.NAME: "generationConfig",
    },
    "thinking": {converse.NAME: "additionalModelRequestFields.thinking"},
    "tool_choice": {converse.NAME: "toolConfig.toolChoice", gemini.NAME: "toolConfig"},
    "verbosity": {responses.NAME: "text.verbosity"},
    "cache_control": {converse.NAME: "cachePoint", responses.NAME: "prompt_cache_breakpoint"},
    "model": {converse.NAME: "modelId"},
    "tools": {converse.NAME: "toolConfig.tools"},
    "messages": {responses.NAME: "input", gemini.NAME: "contents"},
}
_ENDPOINT = re.compile(
    r"(?:(?P<chat>/chat(?:/completions)?)|(?P<responses>/responses)|(?P<converse>/converse(?:-stream)?)"
    r"|(?P<gemini>:(?:streamG|g)enerateContent)|(?P<anthropic>/messages|:(?:streamR|r)awPredict))/?(?:\?|$)"
)
_URL_MODEL = re.compile(r"/model/(.+)/(?:invoke|converse)|/models/([^/:]+):|/deployments/([^/]+)/")
_ANTHROPIC_FIELDS = ("system", "anthropic_version", "stop_sequences", "output_config", "thread")
_CHAT_FIELDS = (
    "max_completion_tokens",
    "stream_options",
    "response_format",
    "reasoning_effort",
    "prompt_cache_key",
)


def is_request_body(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "messages" in value:
        return isinstance(value["messages"], list)
    if gemini.is_request_body(value):
        return True
    is_embedding = "encoding_format" in value or "embed" in str(value.get("model"))
    return isinstance(value.get("input"), list | str) and "model" in value and not is_embedding


def own_path(path: str, dialect: str) -> str:
    """A top-level field or setting of Anthropic Messages, as the dialect spells it."""
    return _PATHS.get(path, {}).get(dialect, path)


def url_model(url: str) -> str:
    found = _URL_MODEL.search(url)
    return unquote(found[found.lastindex or 0]) if found else ""


def is_inference_url(url: str) -> bool:
    return bool(_ENDPOINT.search(url)) or "/invoke" in url


@lru_cache(maxsize=256)
def _endpoint(url: str) -> str | None:
    return found.lastgroup if (found := _ENDPOINT.search(url)) else None


def detect(body: Json, url: str = "") -> Dialect:
    """The dialect of a request body: by its endpoint, else by the fields that only one API has."""
    if "messages" not in body:
        return gemini.DIALECT if gemini.is_request_body(body) else responses.DIALECT
    if (endpoint := _endpoint(url)) and endpoint not in (responses.NAME, gemini.NAME):
        return DIALECTS[endpoint]
    messages = body["messages"]
    content = dig(messages[0], "content") if messages else None
    first = content[0] if isinstance(content, list) and content else None
    if "toolConfig" in body or "inferenceConfig" in body or (isinstance(first, dict) and "type" not in first):
        return converse.DIALECT
    tool = body["tools"][0] if isinstance(body.get("tools"), list) and body["tools"] else None
    if any(field in body for field in _ANTHROPIC_FIELDS) or dig(tool, "input_schema"):
        return anthropic.DIALECT
    if dig(tool, "function") or any(field in body for field in _CHAT_FIELDS):
        return chat.DIALECT
    if any(dig(each, "role") in ("tool", "developer") or dig(each, "tool_calls") for each in messages):
        return chat.DIALECT
    opens_with_system = bool(messages) and dig(messages[0], "role") == "system"
    # Messages demands max_tokens, and has no routes such as "anthropic/" in its model names.
    if opens_with_system and ("max_tokens" not in body or "/" in str(body.get("model"))):
        return chat.DIALECT
    is_claude = claude_model(str(body.get("model")))
    return (
        anthropic.DIALECT if is_claude or ("max_tokens" in body and not opens_with_system) else chat.DIALECT
    )
