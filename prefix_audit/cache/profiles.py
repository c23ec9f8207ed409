"""Provider profiles: what a backend accepts, and how it caches."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json, without
from prefix_audit.models import claude_model
from prefix_audit.tokens.architecture import Architecture

SystemMode = Literal["top_level_system", "messages_system", "instructions", "developer_message"]
DialectName = Literal["anthropic", "chat", "responses", "converse"]
AttributionHandling = Literal["kept", "cch_masked", "line_dropped", "block_dropped"]
Positive = Annotated[int, Meta(gt=0)]
Learnable = Literal[
    "tools_first",
    "block_tokens",
    "attribution",
    "ttl_seconds",
    "cache",
    "routes_share_cache",
    "context_tokens",
]
# Pairs of a profile's field and its value.
Learned = tuple[tuple[str, object], ...]

# Behind a gateway these follow the model. The rest, such as prices and what is accepted, stay the host's.
_CACHE_RULES = (
    "cache",
    "minimum_tokens",
    "block_tokens",
    "ttl_seconds",
    "marked_ttl_seconds",
    "lookback",
    "marks_last_message",
    "stores_whole_units",
    "tools_first",
    "defers_tools",
    "follows_claude_rules",
    "settings_invalidate",
)


class Profile(Struct, frozen=True, eq=False, kw_only=True, forbid_unknown_fields=True):
    name: str
    dialects: Annotated[tuple[DialectName, ...], Meta(min_length=1)] = ("chat",)
    urls: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    # A provider id of genai-prices; "any" looks the model up by its name, and "" means no prices.
    price_source: str = ""
    is_local: bool = False
    is_gateway: bool = False
    # A pattern for the ids of this provider's own models...
    family: str = ""
    # ...whose cache rules hold wherever a profile follows the model.
    follows_model: bool = False
    evidence: Literal["live engine", "recorded usage", "documentation"] = "documentation"
    # The option without which the engine reports no cached tokens.
    counts_option: str = ""
    # The fields that a capture's usage may correct.
    uncertain: tuple[Learnable, ...] = ()

    system_mode: SystemMode = "messages_system"
    allowed_message_roles: tuple[str, ...] = ("user", "assistant", "system")
    supports_system_content_blocks: bool = True
    supports_cache_control: bool = False
    supports_tool_choice: bool = True
    reserved_keywords: tuple[str, ...] = ()
    max_system_tokens: Positive | None = None
    cache_boundary_policy: Literal["anthropic_cache_control", "gateway_prefix_hash", "none"] = "none"
    max_tool_name: Positive | None = None
    anthropic_version: str = ""
    # What lies behind the endpoint is unknown, so `stabilize` does not rely on later system messages.
    rewrites_later_system: bool = False

    attribution: Literal["kept", "stripped", "first_block_stripped", "cch_masked"] = "kept"
    later_system: Literal["in_place", "hoisted", "dropped"] = "in_place"
    tools_first: bool = False
    defers_tools: bool = False
    system_separator: str = ""
    # How it fills a chat template.
    text_separator: str = "\n"
    passes_content_parts: bool = False
    hoists_refused_system: bool = False
    kept_tool_fields: tuple[str, ...] = ()
    adds_strict_to_tools: bool = False
    follows_claude_rules: bool = False
    settings_invalidate: bool = False
    uses_cache_key: bool = False
    uses_user_id: bool = False
    # Whether a request can read what another deployment, account, upstream or host stored.
    routes_share_cache: bool = True

    cache: Literal["breakpoints", "prefix", "slots"] = "prefix"
    minimum_tokens: int = 0
    ttl_seconds: Positive | None = None
    # The lifetime for requests with markers, on a backend that also caches without them.
    marked_ttl_seconds: Positive | None = None
    # How far below the stored prefix a recorded read may fall, where the granularity is unknown.
    reported_within_tokens: int = 0
    max_breakpoints: Positive = 4
    lookback: Positive = 20
    merges_tool_runs: bool = False
    allows_request_marker: bool = True
    marks_last_message: bool = False
    block_tokens: Positive = 1
    capacity_tokens: Positive | None = None
    recomputes_last_token: bool = False
    stores_whole_units: bool = False
    slots: Positive = 4
    slot_similarity: float = 0.1
    saved_prompts: Annotated[int, Meta(ge=0)] = 16
    evicts_whole_leaves: bool = False
    # Past this length the engine drops the oldest messages.
    context_tokens: Positive | None = None
    # Hybrid and sliding-window models resume only where the engine kept their state...
    attention: Literal["full", "hybrid", "sliding"] = "full"
    window_tokens: Positive = 1024
    # ...which is at these places; "unknown" predicts no miss.
    checkpoints: Literal["unknown", "block_ends", "user_turns", "periodic"] = "unknown"
    ubatch_tokens: Positive = 512

    @property
    def needs_checkpoints(self) -> bool:
        return self.attention != "full" and self.checkpoints != "unknown"

    def attribution_handling(self, dialect: str, place: str) -> AttributionHandling:
        """What the backend does to a system block that opens with the attribution line."""
        is_messages_api = dialect == "anthropic"
        if self.attribution == "stripped":
            return "block_dropped" if is_messages_api else "line_dropped"
        if self.attribution == "first_block_stripped" and place == "system[0]":
            return "block_dropped"
        return "cch_masked" if self.attribution == "cch_masked" and is_messages_api else "kept"

    def context_limit(self, asked: int, head_tokens: int) -> int | None:
        """The length at which it truncates. Where tools and system text alone exceed it, it was raised."""
        limit = self.context_tokens and (asked or self.context_tokens)
        return limit if limit and (asked or head_tokens < limit) else None

    @property
    def layer(self) -> str:
        return "local_kv" if self.is_local else "gateway" if self.is_gateway else "provider"


class Providers:
    """The built-in profiles, with the user's own tables laid over them."""

    def __init__(
        self, overrides: Mapping[str, Json] | None = None, architecture: Architecture | None = None
    ) -> None:
        self._tables = tomllib.loads(Path(__file__).with_name("providers.toml").read_text(encoding="utf-8"))
        self._overrides, self._architecture = overrides or {}, architecture
        self._profiles: dict[tuple[str, str, Learned], Profile] = {}
        self.names = list(self._tables | dict(self._overrides))
        for name in self.names:
            self._check(name, {})
            for row in self._table(name)["models"]:
                self._check(name, row)

    def _check(self, name: str, row: Any) -> None:
        try:
            fields = without(self._table(name), "models") | without(row, "match") | {"name": name}
            profile = msgspec.convert(fields, Profile)
            for pattern in (*profile.urls, profile.family, row["match"] if row else ""):
                re.compile(pattern)
        except (msgspec.ValidationError, re.error) as error:
            raise AuditError(f"in the profile of provider {name}: {error}") from None
        except (KeyError, AttributeError, TypeError):
            raise AuditError(f"each row of `models` for provider {name} needs a `match` pattern") from None

    def _table(self, name: str, seen: tuple[str, ...] = ()) -> Json:
        if name not in self.names or name in seen:
            raise AuditError(f"unknown provider {name}", "choose from " + ", ".join(self.names))
        layers = [self._tables.get(name, {}), self._overrides.get(name, {})]
        if parent := (layers[0] | layers[1]).get("extends"):
            layers.insert(0, without(self._table(parent, (*seen, name)), "urls", "aliases", "family"))
        if not all(isinstance(layer.get("models", []), list) for layer in layers):
            raise AuditError(f"`models` for provider {name} must be a list of tables")
        table = {key: value for layer in layers for key, value in layer.items() if key != "extends"}
        return table | {"models": [row for layer in layers for row in layer.get("models", ())]}

    def get(self, name: str, model: str = "", learned: Learned = ()) -> Profile:
        """The profile as it holds for one model. Equal arguments give the same object."""
        key = name, model, learned
        if key not in self._profiles:
            self._profiles[key] = msgspec.convert(self._fields(*key) | {"name": name}, Profile)
        return self._profiles[key]

    def _fields(self, name: str, model: str, learned: Learned) -> Json:
        """Each layer outranks the one before: built in, config.json, the capture's usage, the user."""
        table, own = self._table(name), self._overrides.get(name, {})
        fields = without(table, "models")
        if table.get("follows_claude_rules") and (claude := claude_model(model)):
            roles = ["user", "assistant", *(["system"] if claude.accepts_system_role else [])]
            fields |= {"minimum_tokens": claude.minimum_tokens, "allowed_message_roles": roles}
        if table.get("follows_model") and (maker := self._maker(model)) not in (None, name):
            rules = self.get(maker or name, model)
            fields |= {field: getattr(rules, field) for field in _CACHE_RULES}
        own_rows = own.get("models", [])
        fields |= _matching([row for row in table["models"] if row not in own_rows], model)
        if self._architecture and table.get("is_local"):
            fields |= self._architecture.profile_fields(fields.get("block_tokens", 1))
        own_fields = _matching([without(own, "models", "extends"), *own_rows], model)
        settled = own_fields | dict(learned)
        uncertain = [field for field in fields.get("uncertain", ()) if field not in settled]
        return fields | dict(learned) | {"uncertain": uncertain} | own_fields

    def _maker(self, model: str) -> str | None:
        """The provider whose own model this is."""
        families = ((name, self._table(name).get("family")) for name in self._own_first)
        return next((name for name, each in families if each and re.search(each, model, re.IGNORECASE)), None)

    @property
    def _own_first(self) -> list[str]:
        return sorted(self.names, key=self._tables.__contains__)

    @property
    def all(self) -> list[Profile]:
        """The user's own come first, so that their URLs are tried first."""
        return [self.get(name) for name in self._own_first]


def _matching(rows: list[Json], model: str) -> Json:
    matching = (row for row in rows if re.search(row.get("match", ""), model, re.IGNORECASE))
    return {field: value for row in matching for field, value in without(row, "match").items()}
