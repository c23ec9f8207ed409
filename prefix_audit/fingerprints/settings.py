"""Fingerprint the parameters that bear on caching."""

from typing import Any

import orjson
from msgspec import Struct

from prefix_audit.dialects import own_path
from prefix_audit.jsonio import Json, as_object, as_text, dig, digest, sorted_json, without
from prefix_audit.models import claude_model
from prefix_audit.prefix.ir import Request, marker_ttl
from prefix_audit.tokens.counter import Counter, tool_preamble

_PER_REQUEST_FIELDS = ("metadata", "user", "diagnostics", "thread", "previous_response_id", "safeguards")
_RETENTION_SECONDS = {"in_memory": 300, "in-memory": 300, "24h": 1800, "30m": 1800, "12h": 43_200}


class Settings(Struct, frozen=True, cache_hash=True):
    """The request's parameters that bear on caching. Digests are empty for a default."""

    # Pairs of a parameter's path and its digest.
    message_keys: tuple[tuple[str, bytes], ...] = ()
    unverified_keys: tuple[tuple[str, bytes], ...] = ()
    effort: bytes = b""
    effort_path: str = "output_config.effort"
    # A message sets the effort, which outranks the request's own.
    has_effort_message: bool = False
    user_id: bytes = b""
    user_id_path: str = "metadata.user_id"
    # The context length that an Ollama request asks for.
    context_tokens: int = 0
    cache_key: bytes = b""
    cache_salt: bytes = b""
    is_fast: bool = False
    is_thinking: bool = False
    keeps_all_thinking: bool = False
    edits_on_server: bool = False
    request_marker_ttl: int = 0
    has_explicit_markers_only: bool = False
    retention_seconds: int = 0
    has_messages_first: bool = False
    frame_tokens: int = 0
    preamble_tokens: int = 0


def _key(value: Any, *defaults: Any) -> bytes:
    return b"" if not value or value in defaults else digest(sorted_json(value))


def _betas(request: Request, headers: Json) -> list[str]:
    listed = request.extra.get("anthropic_beta") or request.extra.get("betas")
    names = listed if isinstance(listed, list) else as_text(headers.get("anthropic-beta")).split(",")
    return sorted(filter(None, (str(name).strip() for name in names)))


def context_asked(request: Request) -> int:
    tokens = dig(request.extra, "options", "num_ctx")
    return tokens if isinstance(tokens, int) and tokens > 0 else 0


class SettingsReader:
    """A client sends the same few parameters again and again."""

    def __init__(self) -> None:
        self._known: dict[object, Settings] = {}

    def of(
        self, request: Request, body: Json, headers: Json, counter: Counter, has_effort_message: bool
    ) -> Settings:
        parameters = [without(request.extra, *_PER_REQUEST_FIELDS), request.settings, request.marker]
        parameters += (headers.get("anthropic-beta"), dig(request.extra, "metadata", "user_id"))
        key = (
            request.model,
            request.dialect,
            tuple(body),
            digest(orjson.dumps(parameters)),
            has_effort_message,
        )
        if key not in self._known:
            self._known[key] = _fingerprint(request, body, headers, counter, has_effort_message)
        return self._known[key]


def _takes_effort_messages(request: Request) -> bool:
    claude = claude_model(request.model)
    return bool(claude and claude.takes_effort_messages and request.dialect == "anthropic")


def _fingerprint(
    request: Request, body: Json, headers: Json, counter: Counter, has_effort_message: bool
) -> Settings:
    claude = claude_model(request.model)
    settings, extra = request.settings, request.extra
    # `display` only shapes the response.
    thinking = without(as_object(settings.get("thinking")), "display", "block_binding")
    edits = dig(extra, "context_management", "edits")
    edits = [as_object(edit) for edit in edits] if isinstance(edits, list) else []
    keeps_all = [
        as_text(edit.get("type")).startswith("clear_thinking") and edit.get("keep") == "all" for edit in edits
    ]
    retention = dig(extra, "prompt_cache_options", "ttl") or extra.get("prompt_cache_retention")
    fields = [field for field in body if field in ("messages", "system", "tools")]
    message_keys = {
        "thinking": _key(thinking, {"type": "disabled"}),
        "tool_choice": _key(settings.get("tool_choice"), {"type": "auto"}),
        "output_config.format": _key(settings.get("schema")),
        "verbosity": _key(settings.get("verbosity"), "medium"),
    }
    return Settings(
        message_keys=tuple((own_path(path, request.dialect), value) for path, value in message_keys.items()),
        unverified_keys=(
            ("anthropic-beta", _key(_betas(request, headers))),
            ("context_management", _key(edits)),
        ),
        effort=_key(settings.get("effort"), claude.default_effort if claude else "medium"),
        effort_path=own_path("output_config.effort", request.dialect),
        has_effort_message=has_effort_message and _takes_effort_messages(request),
        user_id=_key(extra.get("user_id") or dig(extra, "metadata", "user_id")),
        user_id_path="metadata.user_id" if request.dialect == "anthropic" else "user_id",
        context_tokens=context_asked(request),
        cache_key=_key(extra.get("prompt_cache_key")),
        cache_salt=_key(extra.get("cache_salt")),
        is_fast=extra.get("speed") == "fast",
        is_thinking=thinking.get("type", "disabled") != "disabled",
        keeps_all_thinking=any(keeps_all),
        edits_on_server=not all(keeps_all),
        request_marker_ttl=marker_ttl(request.marker) if request.marker else 0,
        has_explicit_markers_only=dig(extra, "prompt_cache_options", "mode") == "explicit",
        retention_seconds=_RETENTION_SECONDS.get(as_text(retention), 0),
        has_messages_first=len(fields) > 1 and fields[-1] != "messages",
        frame_tokens=counter.request_frame(settings),
        preamble_tokens=tool_preamble(claude, settings),
    )
