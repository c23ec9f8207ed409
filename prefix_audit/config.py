"""The configuration file: prefix-audit.toml, or [tool.prefix-audit] in pyproject.toml."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json, dig
from prefix_audit.pricing.prices import Rates

FILE_NAME = "prefix-audit.toml"


class Budgets(Struct, forbid_unknown_fields=True):
    min_score: Annotated[float, Meta(ge=0, le=100)] | None = None
    min_hit_rate: Annotated[float, Meta(ge=0, le=1)] | None = None
    # By bucket, or by `mcp.NAME`.
    max_tokens: dict[str, Annotated[int, Meta(ge=0)]] = {}
    fail_on: list[str] = []
    allow: list[str] = []
    baseline: str | None = None
    max_growth: Annotated[float, Meta(ge=0)] = 0.05


class Config(Struct, forbid_unknown_fields=True):
    provider: str | None = None
    tokenizer: str | None = None
    chat_template: str | None = None
    scope: str = ""
    allow_names: list[str] = []
    # Patterns for further lines of system text or tools that `stabilize` moves.
    dynamic_lines: list[str] = []
    providers: dict[str, dict[str, Any]] = {}
    prices: dict[str, Rates] = {}
    check: Budgets = msgspec.field(default_factory=Budgets)


def _snake_case(table: Json) -> Json:
    """Keys may be spelled like the flags."""
    return {
        key.replace("-", "_"): _snake_case(value) if key == "check" and isinstance(value, dict) else value
        for key, value in table.items()
    }


def _read(path: Path) -> Config | None:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if own := dig(table, "tool", "prefix-audit") or dig(table, "tool", "prefix_audit"):
            table = own
        elif path.name == "pyproject.toml":
            return None
        config = msgspec.convert(_snake_case(table) if isinstance(table, dict) else table, Config)
    except OSError as error:
        raise AuditError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise AuditError(f"{path} is not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise AuditError(f"{path}: {error}", "docs/configuration.md lists every key") from None
    # Paths in the file are relative to it.
    if config.check.baseline:
        config.check.baseline = str(path.parent / config.check.baseline)
    if config.chat_template:
        config.chat_template = str(path.parent / config.chat_template)
    if config.tokenizer and (path.parent / config.tokenizer).exists():
        config.tokenizer = str(path.parent / config.tokenizer)
    return config


def load_config(path: Path | None = None) -> Config:
    candidates = [path] if path else filter(Path.is_file, (Path(FILE_NAME), Path("pyproject.toml")))
    return next(filter(None, map(_read, candidates)), Config())
