"""Find a tokenizer and its chat template in a file, a folder or on the Hugging Face Hub."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import orjson
from msgspec import Struct

from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json, as_object, dig

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


class OpenTokenizer(Struct, frozen=True):
    """Holds the definition itself, so that a worker on another machine needs no file."""

    name: str
    definition: str
    template: str | None
    # Such as bos_token, which templates refer to.
    special_tokens: tuple[tuple[str, str], ...] = ()

    def encode(self, text: str) -> Any:
        return _compile(self.definition)(text, add_special_tokens=False)


@cache
def _compile(definition: str) -> Callable[..., Any]:
    """The function that encodes text, with no padding or truncation that the definition may ask for."""
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_str(definition)
    if hasattr(tokenizer, "compile"):
        return partial(tokenizer.compile().encode, padding=None, truncation=None)
    # Before tokenizers 1.0, which LiteLLM's proxy needs.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return partial(tokenizer.encode)


def _download(name: str) -> dict[str, Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    found = {}
    for file in _FILES:
        try:
            found[file] = Path(hf_hub_download(name, file))
        except EntryNotFoundError:
            continue
        except Exception as error:
            raise AuditError(
                f"--tokenizer {name} is not a file, and the hub did not serve it ({type(error).__name__})"
            ) from None
    return found


def _read(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise AuditError(f"cannot read {what}: {getattr(error, 'strerror', 'not UTF-8 text')}") from None


def _own_template(config: Json) -> str | None:
    template = config.get("chat_template")
    if isinstance(template, list):
        by_name = {dig(each, "name"): dig(each, "template") for each in template}
        template = by_name.get("tool_use") or by_name.get("default")
    return template if isinstance(template, str) else None


def load_tokenizer(name: str, template_file: Path | None) -> OpenTokenizer:
    path = Path(name)
    if path.is_dir():
        found = {file: path / file for file in _FILES if (path / file).is_file()}
    elif not path.exists() and _HUB_NAME.fullmatch(name) and path.suffix != ".json":
        found = _download(name)
    else:
        found = {"tokenizer.json": path}
    if "tokenizer.json" not in found:
        raise AuditError(f"found no tokenizer.json for --tokenizer {name}")
    texts = {file: _read(location, f"--tokenizer {name}") for file, location in found.items()}
    try:
        _compile(texts["tokenizer.json"])
        config = as_object(orjson.loads(texts.get("tokenizer_config.json", "{}")))
    except Exception:  # tokenizers raises plain Exception.
        raise AuditError(f"--tokenizer {name} is not a tokenizer in Hugging Face's format") from None
    template = texts.get("chat_template.jinja") or _own_template(config)
    if template_file:
        template = _read(template_file, str(template_file))
    tokens = (
        (key, dig(value, "content") or value) for key, value in config.items() if key.endswith("_token")
    )
    special = tuple((key, value) for key, value in tokens if isinstance(value, str))
    return OpenTokenizer(path.name if path.exists() else name, texts["tokenizer.json"], template, special)
