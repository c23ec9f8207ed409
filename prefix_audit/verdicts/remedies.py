"""Word a remedy for whoever sent the request, and for the backend that it went to."""

from collections.abc import Callable

from prefix_audit import codes
from prefix_audit.captures.formats import FORMATS
from prefix_audit.dialects import own_path
from prefix_audit.prefix.ir import ONE_HOUR
from prefix_audit.verdicts.types import Judged

# Claude Code has a setting for these parameters. Any other comes from a gateway.
_CLAUDE_CODE_PARAMETERS = ("thinking", "output_config", "speed", "cache_control")
_CLOUDS = ("bedrock", "bedrock-mantle", "vertex", "foundry")
_OPENAI_APIS = ("chat", "responses")
_UPGRADE = (
    "The client's version changed within the session. Upgrade between sessions (DISABLE_AUTOUPDATER=1)."
)
_Condition = Callable[[Judged], object]


def marker_name(judged: Judged) -> str:
    """OpenAI's models have a marker of their own, in both of its APIs."""
    dialect, is_openai = judged.request.dialect, judged.destination.profile.marks_last_message
    return own_path("cache_control", "responses" if is_openai and dialect in _OPENAI_APIS else dialect)


def _path(judged: Judged) -> str:
    verdict = judged.verdict
    return verdict.first_change.path if verdict and verdict.first_change else ""


def _at(*providers: str) -> _Condition:
    return lambda judged: judged.destination.provider in providers


def _changed(path: str) -> _Condition:
    return lambda judged: _path(judged) == path


def _is_local(judged: Judged) -> bool:
    return judged.destination.profile.is_local


def _has_claude_rules(judged: Judged) -> bool:
    return judged.destination.profile.follows_claude_rules


def _was_upgraded(judged: Judged) -> bool:
    earlier = judged.turn.compared
    versions = {judged.request.client_version, earlier and earlier.request.client_version}
    return judged.request.is_claude_code and len(versions - {None}) > 1


def _lifetime(judged: Judged) -> int:
    """What the request before the pause asked for."""
    prompt = judged.earlier.prompt if judged.earlier else None
    return (prompt.last_marker_ttl or prompt.ttl_seconds or 0) if prompt else 0


def _has_short_retention(judged: Judged) -> bool:
    asked = judged.request.settings.retention_seconds
    return 0 < asked < (judged.destination.profile.ttl_seconds or 0)


# For each code, the cases that its usual remedy does not fit. The first that holds is used.
_CASES: dict[str, tuple[tuple[_Condition, str], ...]] = {
    "dynamic_attribution_block": (
        (
            _at(*_CLOUDS),
            "Set CLAUDE_CODE_ATTRIBUTION_HEADER=0 for Claude Code. This cloud reads the block, so a gateway "
            "should not strip it.",
        ),
    ),
    "system_changed": ((_was_upgraded, _UPGRADE),),
    "tool_changed": ((_was_upgraded, _UPGRADE),),
    "thinking_dropped": (
        (
            _is_local,
            "Send earlier reasoning back unchanged. Many chat templates drop it at each new prompt; where "
            "one has a switch to keep it, set that in `chat_template_kwargs`.",
        ),
        (lambda judged: not _has_claude_rules(judged), "Send earlier reasoning back unchanged."),
    ),
    "parameter_changed": (
        (_changed("images"), "A first image can rewrite the cached messages, so attach images early."),
        (_changed("anthropic-beta"), "Send the same `anthropic-beta` header throughout a conversation."),
        (
            _changed("options.num_ctx"),
            "Ollama loads the model again for each new `options.num_ctx`. Have every client send the same "
            "value, or leave it out and set OLLAMA_CONTEXT_LENGTH.",
        ),
        (
            lambda judged: _path(judged) == "tool_choice" and judged.request.dialect in _OPENAI_APIS,
            "Keep `tool_choice` and `parallel_tool_calls` the same throughout a conversation.",
        ),
    ),
    "ttl_expired": (
        (_has_short_retention, 'Set `prompt_cache_retention` to "24h", if your data policy allows it.'),
        (
            lambda judged: not _has_claude_rules(judged) or _lifetime(judged) >= ONE_HOUR,
            "Come back sooner, or summarize the conversation before a long pause.",
        ),
    ),
    "no_checkpoint": (
        (
            _at("llama.cpp"),
            "Only append to a conversation, and send earlier replies back unchanged. Recent builds of "
            "llama-server save more checkpoints; for a sliding-window model, --swa-full needs none.",
        ),
    ),
    "evicted": (
        (
            _is_local,
            "Give the engine more memory for its cache; `prefix-audit simulate` shows how much is enough.",
        ),
    ),
    "provider_side": (
        (
            _is_local,
            "Check whether the engine restarted or ran out of memory; `prefix-audit simulate` shows which "
            "size fits these reads. A hybrid or sliding-window model resumes only from a checkpoint: give "
            "--tokenizer its folder, so that this is modelled.",
        ),
        (
            lambda judged: _at("openai")(judged) and not judged.request.settings.cache_key,
            "Send a `prompt_cache_key` for each conversation, which steers its requests to one machine.",
        ),
        (
            _at("xai"),
            "Send the same `x-grok-conv-id` header throughout a conversation, to stay on one server.",
        ),
        (
            _at("gemini"),
            "Gemini's implicit cache promises no hit. An explicit cache does, and bills storage.",
        ),
        (
            _at("openrouter"),
            "Some of OpenRouter's upstreams cache little or nothing. Find them with --by route, and list "
            "them in `provider.ignore`.",
        ),
    ),
}


def remedy_for(code: str, judged: Judged) -> str:
    request, verdict, path = judged.request, judged.verdict, _path(judged)
    if text := next((text for holds, text in _CASES.get(code, ()) if holds(judged)), ""):
        return text
    if code == "route_changed" and request.gateway and (setting := FORMATS[request.gateway].sticky_setting):
        return setting
    is_clients = request.is_claude_code and not (verdict and verdict.introduced_by == "gateway")
    if code == "parameter_changed":
        is_clients = is_clients and path.startswith(_CLAUDE_CODE_PARAMETERS)
        path = path.replace("cache_control", marker_name(judged))
    return codes.remedy(code, is_claude_code=is_clients, marker=marker_name(judged), parameter=path)
