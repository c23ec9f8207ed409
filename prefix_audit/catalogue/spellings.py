"""Take a model id apart, as gateways and clouds spell it."""

import re
from functools import cache, lru_cache

from msgspec import Struct

from prefix_audit.catalogue.data import Model, hosts, spelled_out

# What LiteLLM, OpenRouter and others write before a model, where that is not the catalogue's id of the host.
_ROUTES = {
    "aws": "bedrock bedrock_converse bedrock_mantle amazon-bedrock",
    "azure": "azure_ai",
    "cloudflare": "@cf",
    "fireworks": "fireworks_ai",
    "github-copilot": "github_copilot",
    "google": "gemini vertex vertex_ai vertex_ai_beta google-vertex",
    "moonshotai": "moonshot",
    "together": "together_ai",
    "x-ai": "xai",
    "zai": "z-ai",
    "local": "hosted_vllm vllm ollama ollama_chat lm_studio lmstudio llamafile",
    # These choose an API and say nothing of the host.
    "": "converse invoke responses litellm_proxy models publishers",
}
_HOST_OF_ROUTE = {route: host for host, routes in _ROUTES.items() for route in routes.split()}
_BEDROCK_ID = re.compile(
    r"(?:(global|regional|us|us-gov|eu|apac|au|ca|in|jp)\.)?"
    r"(?:ai21|amazon|anthropic|cohere|deepseek|google|meta|minimax|mistral|moonshot|moonshotai|nvidia|openai"
    r"|qwen|writer|xai|zai)\.(.+?)(?:-v\d(?::\d)?|-\d:\d)?"
)
# A snapshot's date, or a tag that changes neither the model nor its price.
_SUFFIX = re.compile(r"(?:[-@]20\d\d-?\d\d-?\d\d|[-@:]latest|@default|:(?:beta|nitro|floor|exacto))+$")
_VERSION_FIRST = re.compile(r"^claude-(\d(?:-\d)?)-([a-z]+)")
_OLLAMA_SIZE = re.compile(r":\d{1,3}(?:-\d)?b$")


class Spelling(Struct, frozen=True):
    # The id in lower case, then with one leading part fewer each time.
    names: tuple[str, ...]
    # The parts before the model's own name.
    routes: tuple[str, ...]
    # The same for every spelling of one model: no route, region, date or dots.
    core: str
    is_bedrock_id: bool
    # Where a Bedrock inference profile may run: `global`, `us`, `eu`...
    geography: str

    @property
    def host(self) -> str:
        """The host that the spelling gives away, if any."""
        if self.is_bedrock_id or self.names[0].startswith("arn:aws"):
            return "aws"
        named = (route if route in hosts() else _HOST_OF_ROUTE.get(route) for route in self.routes)
        is_vertex_id = self.core.startswith("claude") and "@" in self.names[-1]
        return next(filter(None, named), "google" if is_vertex_id else "")


@lru_cache(maxsize=4096)
def spelling(model: str) -> Spelling:
    # Claude Code marks a long context with [1m]; claude-code-router ends its route with a comma.
    parts = model.lower().removesuffix("[1m]").replace(",", "/").split("/", 8)
    bedrock = _BEDROCK_ID.fullmatch(parts[-1])
    core = _SUFFIX.sub("", (bedrock[2] if bedrock else parts[-1])[:200]).replace(".", "-")
    return Spelling(
        tuple("/".join(parts[start:]) for start in range(len(parts))),
        tuple(parts[:-1]),
        _VERSION_FIRST.sub(r"claude-\2-\1", core) if core.startswith("claude") else core,
        bool(bedrock),
        bedrock[1] or "" if bedrock else "",
    )


@cache
def models_by_core(host: str) -> dict[str, list[Model]]:
    index: dict[str, list[Model]] = {}
    for model in hosts()[host]["models"]:
        for core in {spelling(name).core for name in spelled_out(model)}:
            index.setdefault(core, []).append(model)
    return index


@cache
def _publishers() -> frozenset[str]:
    ids = (model["id"] for host in hosts().values() for model in host["models"])
    return frozenset(part for each in ids for part in each.lower().split("/")[:-1])


@lru_cache(maxsize=4096)
def is_public_model(model: str) -> bool:
    """Whether every word of the id is the catalogue's. Beginning like a public model is not enough."""
    if not model.isascii() or not model.isprintable() or len(model) > 120:
        return False
    spelled = spelling(model)
    core = _OLLAMA_SIZE.sub("", spelled.core)
    return all(
        route in hosts() or route in _HOST_OF_ROUTE or route in _publishers() for route in spelled.routes
    ) and any(core in models_by_core(host) for host in hosts())
