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

SystemMode = Literal["top_level_system", "messages_system", "instructions", "developer_message"]
DialectName = Literal["anthropic", "chat", "responses", "converse"]
Positive = Annotated[int, Meta(gt=0)]


class Profile(Struct, frozen=True, eq=False, kw_only=True, forbid_unknown_fields=True):
    name: str
    dialects: Annotated[tuple[DialectName, ...], Meta(min_length=1)] = ("chat",)
    urls: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    # A provider id of genai-prices; "any" looks the model up by its name, and "" means no prices.
    price_source: str = ""
    is_local: bool = False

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
    follows_claude_rules: bool = False
    settings_invalidate: bool = False
    uses_cache_key: bool = False

    cache: Literal["breakpoints", "prefix", "slots"] = "prefix"
    minimum_tokens: int = 0
    ttl_seconds: Positive | None = None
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

    @property
    def layer(self) -> str:
        return "local_kv" if self.is_local else "gateway" if self.name.endswith("-compatible") else "provider"


class Providers:
    """The built-in profiles, with the user's own tables laid over them."""

    def __init__(self, overrides: Mapping[str, Json] | None = None) -> None:
        self._tables = tomllib.loads(Path(__file__).with_name("providers.toml").read_text(encoding="utf-8"))
        self._overrides = overrides or {}
        self._profiles: dict[tuple[str, str, bool], Profile] = {}
        self.names = list(self._tables | dict(self._overrides))
        for name in self.names:
            self._check(name, {})
            for row in self._table(name)["models"]:
                self._check(name, row)

    def _check(self, name: str, row: Any) -> None:
        try:
            fields = without(self._table(name), "models") | without(row, "match") | {"name": name}
            for pattern in (*msgspec.convert(fields, Profile).urls, row["match"] if row else ""):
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
            layers.insert(0, without(self._table(parent, (*seen, name)), "urls", "aliases"))
        if not all(isinstance(layer.get("models", []), list) for layer in layers):
            raise AuditError(f"`models` for provider {name} must be a list of tables")
        table = {key: value for layer in layers for key, value in layer.items() if key != "extends"}
        return table | {"models": [row for layer in layers for row in layer.get("models", ())]}

    def get(self, name: str, model: str = "", strips_attribution: bool = False) -> Profile:
        """The profile as it holds for one model."""
        if profile := self._profiles.get((name, model, strips_attribution)):
            return profile
        table, own = self._table(name), self._overrides.get(name, {})
        fields = without(table, "models")
        if table.get("follows_claude_rules") and (claude := claude_model(model)):
            roles = ["user", "assistant", *(["system"] if claude.accepts_system_role else [])]
            fields |= {"minimum_tokens": claude.minimum_tokens, "allowed_message_roles": roles}
        # What the user set for a provider outranks what is built in for its models.
        own_rows = own.get("models", [])
        built_in_rows = [row for row in table["models"] if row not in own_rows]
        for row in [*built_in_rows, without(own, "models", "extends"), *own_rows]:
            if re.search(row.get("match", ""), model, re.IGNORECASE):
                fields |= without(row, "match")
        fields |= {"attribution": "stripped"} if strips_attribution else {}
        profile = self._profiles[name, model, strips_attribution] = msgspec.convert(
            fields | {"name": name}, Profile
        )
        return profile

    @property
    def all(self) -> list[Profile]:
        """The user's own come first, so that their URLs are tried first."""
        return [self.get(name) for name in sorted(self.names, key=self._tables.__contains__)]
