"""Everything that fingerprinting depends on besides the files."""

from msgspec import Struct

from prefix_audit.captures.formats.base import Fields
from prefix_audit.privacy.names import Namer
from prefix_audit.tokens.counter import TokenizerChoice


class ReadOptions(Struct, frozen=True):
    namer: Namer
    fields: Fields = Fields()
    tokenizer: TokenizerChoice = None
    ignore_usage: bool = False
    scope_field: str = ""
    is_strict: bool = False
    # From the provider profiles: (pattern, provider) for URLs and for the names that logs use.
    url_patterns: tuple[tuple[str, str], ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()
    reserved_words: tuple[str, ...] = ()
    # The headers or fields that `--route` and `--by` name.
    route_field: str = ""
    group_field: str = ""
