"""Choose the price list of a request's host, and find its model there."""

import re

from msgspec import Struct

from prefix_audit.catalogue.data import Model, host_at, hosts, maker_of, matches, model_named
from prefix_audit.catalogue.spellings import Spelling, models_by_core, spelling

ANY_HOST = "any"
# As a route, such a name may mean only "speaks that API": LiteLLM calls any compatible server `openai/`.
_API_NAMES = ("anthropic", "openai")
# One profile serves two hosts with a list each, and the URL tells them apart.
_SISTER_HOSTS = {("zai", "zhipuai"), ("openai", "azure")}
# Nobody else can run these, so their maker's price holds behind any gateway.
_CLOSED_MODEL = re.compile(r"claude|gpt-(?!oss)|o\d|gemini|grok")


class Listing(Struct, frozen=True):
    host: str
    model: Model
    core: str
    # The same model in its maker's list, which knows what a reseller's leaves out.
    original: Model | None


def find_listing(source: str, origin: str, asked_for: str, served_by: str) -> Listing | None:
    """`source` is the profile's `price_source`. The reply names the model, and often not the way to it."""
    asked, served = spelling(asked_for), spelling(served_by or asked_for)
    if asked.core.startswith(served.core + ":"):
        # OpenRouter prices variants such as `:free` apart, and leaves them out of its reply.
        served = asked
    routed = next((each.host for each in (asked, served) if each.host not in ("", *_API_NAMES)), "")
    host = _host(source, host_at(origin + "/") if origin else "", routed, served)
    if host not in hosts():
        return None
    lists = (host, *(hosts()[host].get("fallback_model_providers") or ()))
    geography = served.geography or asked.geography
    model = next(filter(None, (_model_in(each, served, geography) for each in lists)), None)
    maker = maker_of(served.core)
    original = _model_in(maker, served, "") if maker else None
    return Listing(host, model, served.core, original) if model else None


def _host(source: str, addressed: str, routed: str, served: Spelling) -> str:
    if source in _API_NAMES and routed and not addressed:
        return routed
    if source != ANY_HOST and (source, addressed) not in _SISTER_HOSTS:
        aliases = (name for name, host in hosts().items() if matches(host.get("provider_match"), source))
        return source if source in hosts() else next(aliases, "")
    if addressed or routed:
        return addressed or routed
    maker = maker_of(served.names[-1])
    if _CLOSED_MODEL.match(served.core):
        return maker
    # Anybody can run an open model. Only the maker's own id for it suggests the maker's own API.
    is_makers_id = maker and maker != "openai" and not served.routes and served.core in models_by_core(maker)
    return maker if is_makers_id else ""


def _model_in(host: str, served: Spelling, geography: str) -> Model | None:
    if host != "aws" or served.is_bedrock_id:
        for name in served.names:
            if model := model_named(host, name):
                return model
    candidates = models_by_core(host).get(served.core, [])
    if host == "aws":
        # Bedrock lists a model twice: for global inference profiles, and dearer for all others.
        is_global = geography == "global"
        candidates = [model for model in candidates if model["id"].startswith("global.") == is_global]
    # Of several snapshots, the undated entry has the shortest id.
    return min(candidates, key=lambda model: len(model["id"]), default=None)
