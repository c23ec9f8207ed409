"""Stabilize requests inside a gateway, and give the tools in its replies their own names again."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

from prefix_audit.cache.profiles import Providers
from prefix_audit.jsonio import exact_json
from prefix_audit.models import claude_model

_NAME_FIELD = re.compile(rb'(?<!\\)("name": ?)"([\w-]+)"')


class Deployment(NamedTuple):
    # The gateway's own word for the provider.
    provider: str
    model: str
    url: str = ""


def _own_target(deployment: Deployment, providers: Providers) -> str | None:
    profiles = providers.all
    found = next(
        (each for each in profiles if any(re.search(url, deployment.url) for url in each.urls)), None
    )
    if not found:
        found = next((each for each in profiles if deployment.provider in (each.name, *each.aliases)), None)
        # A provider's API at an address that is not its own is somebody else's server.
        if found and deployment.url and found.urls and not found.is_local:
            return None
    if not found or (found.follows_claude_rules and not claude_model(deployment.model)):
        return None
    return found.name


def choose_target(deployments: Sequence[Deployment], providers: Providers) -> str:
    """The provider of the deployments that may serve a request, or a profile that suits them all."""
    first, *others = {_own_target(each, providers) for each in deployments}
    if first and not others:
        return first
    is_claude = all(claude_model(each.model) for each in deployments)
    return "anthropic-compatible" if is_claude else "openai-compatible"


def restore_names(reply: Any, originals: Mapping[str, str]) -> None:
    """Rename in place, in a reply or a streamed event that is parsed JSON or an SDK's models."""
    if isinstance(reply, list):
        for item in reply:
            restore_names(item, originals)
    elif isinstance(reply, dict) or hasattr(reply, "model_fields_set"):
        for key, value in dict(reply).items():
            if key != "name" or not isinstance(value, str) or value not in originals:
                restore_names(value, originals)
            elif isinstance(reply, dict):
                reply[key] = originals[value]
            else:
                reply.name = originals[value]


def _restored_lines(lines: bytes, originals: Mapping[str, str]) -> bytes:
    def restored(field: re.Match[bytes]) -> bytes:
        name = field[2].decode()
        return field[1] + exact_json(originals.get(name, name))

    return _NAME_FIELD.sub(restored, lines)


async def restored_stream(chunks: AsyncIterable[Any], originals: Mapping[str, str]) -> AsyncIterator[Any]:
    """A chunk of bytes may end inside a name, so an unfinished line waits for the next one."""
    pending = b""
    async for chunk in chunks:
        if not originals:
            yield chunk
        elif isinstance(chunk, bytes):
            lines, line_feed, pending = (pending + chunk).rpartition(b"\n")
            if line_feed:
                yield _restored_lines(lines + line_feed, originals)
        elif isinstance(chunk, str):
            yield _restored_lines(chunk.encode(), originals).decode()
        else:
            restore_names(chunk, originals)
            yield chunk
    if pending:
        yield _restored_lines(pending, originals)
