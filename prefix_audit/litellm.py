"""The callback for LiteLLM's proxy: `callbacks: prefix_audit.litellm.stabilizer`.

It runs before routing, so the proxy's log, its retries and its fallbacks all see the stabilized request.
"""

import logging
from collections.abc import AsyncIterable, AsyncIterator
from functools import lru_cache
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from prefix_audit.cache.profiles import Providers
from prefix_audit.config import load_config
from prefix_audit.jsonio import Json, as_object, as_text, dig, present
from prefix_audit.prefix.dynamic import checked_patterns
from prefix_audit.stabilizer import stabilize
from prefix_audit.stabilizer.gateway import Deployment, choose_target, restore_names, restored_stream

# For each type of call, its endpoint and the field in which the proxy keeps its own notes.
_CALLS = {
    "anthropic_messages": ("/v1/messages", "litellm_metadata"),
    "completion": ("/v1/chat/completions", "metadata"),
    "acompletion": ("/v1/chat/completions", "metadata"),
    "aresponses": ("/v1/responses", "litellm_metadata"),
}
_PROMPT_FIELDS = ("tools", "tool_choice", "system", "instructions", "messages", "input")
_NAMES_NOTE = "prefix_audit_tool_names"
_log = logging.getLogger(__name__)


def _deployment(parameters: Json) -> Deployment:
    named = as_text(parameters.get("model"))
    provider, _, model = named.partition("/") if "/" in named else ("", "", named)
    provider = provider or ("anthropic" if model.startswith("claude") else "")
    return Deployment(
        as_text(parameters.get("custom_llm_provider")) or provider, model, as_text(parameters.get("api_base"))
    )


def _deployments(model: str) -> tuple[Deployment, ...]:
    from litellm.proxy.proxy_server import llm_router

    listed = llm_router and llm_router.get_model_list(model_name=model)
    return tuple(
        _deployment(each["litellm_params"]) for each in listed or [{"litellm_params": {"model": model}}]
    )


def _original_names(data: Json) -> Json:
    return as_object(dig(data, "litellm_metadata", _NAMES_NOTE) or dig(data, "metadata", _NAMES_NOTE))


class Stabilizer(CustomLogger):  # type: ignore[misc]
    def __init__(self) -> None:
        """A mistake in prefix-audit.toml stops the proxy as it starts."""
        super().__init__()
        config = load_config()
        providers = self._providers = Providers(config.providers)
        named = config.provider and providers.get(config.provider).name
        self._target = lru_cache(lambda deployments: named or choose_target(deployments, providers))
        self._dynamic_lines = checked_patterns(config.dynamic_lines)

    def _stabilize(self, data: Json, endpoint: str, notes_field: str) -> None:
        deployments = _deployments(data["model"])
        prompt = present(**{field: data.get(field) for field in _PROMPT_FIELDS})
        result = stabilize(
            prompt | {"model": deployments[0].model},
            self._target(deployments),
            url=endpoint,
            providers=self._providers,
            dynamic_lines=self._dynamic_lines,
            for_gateway=True,
        )
        # The first change to the request, and the last step that can fail.
        if result.original_tool_names:
            data[notes_field][_NAMES_NOTE] = result.original_tool_names
        for field in prompt:
            del data[field]
        data.update({field: result.body[field] for field in _PROMPT_FIELDS if field in result.body})

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: Json, call_type: str
    ) -> Json:
        # A stored response's later turns rely on where its system text stood.
        is_stored = call_type == "aresponses" and data.get("store") is not False
        if call_type in _CALLS and not is_stored:
            try:
                self._stabilize(data, *_CALLS[call_type])
            except Exception as error:  # Its message might quote the prompt.
                _log.warning("prefix-audit passed a request on unchanged (%s)", type(error).__name__)
        return data

    async def async_post_call_success_hook(self, data: Json, user_api_key_dict: Any, response: Any) -> Any:
        if originals := _original_names(data):
            restore_names(response, originals)
        return response

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: AsyncIterable[Any], request_data: Json
    ) -> AsyncIterator[Any]:
        async for chunk in restored_stream(response, _original_names(request_data)):
            yield chunk


stabilizer = Stabilizer()
