"""Read inputs of which some are redacted files."""

from collections.abc import Sequence

from msgspec import Struct, structs

from prefix_audit.captures.exchange import UnreadableError
from prefix_audit.captures.inputs import Input
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Shard
from prefix_audit.ingest.workers import Execution, read_shards
from prefix_audit.pricing.prices import Prices
from prefix_audit.privacy.names import Namer
from prefix_audit.redaction.disguise import HIDDEN_NAME
from prefix_audit.redaction.file import Header, load, parse, redact
from prefix_audit.tokens.hub import OpenTokenizer

_FIELD_OPTIONS = {"scope_field": "--scope", "route_field": "--route", "group_field": "--by"}


class RedactedNamer(Namer, frozen=True):
    """Everything in a redacted file is keyed already, so reports of it are the same under any key."""

    file_key_id: str = ""

    @property
    def key_id(self) -> str:
        return self.file_key_id

    def hmac(self, data: bytes) -> str:
        return Namer(self.file_key_id.encode()).hmac(data)

    def model(self, name: str) -> str:
        return hidden[0] if (hidden := HIDDEN_NAME.search(name)) else super().model(name)


class Redacted(Struct, frozen=True):
    shards: list[Shard]
    # As they were when the files were made.
    options: ReadOptions
    prices: Prices


def _options_of(headers: dict[str, Header], options: ReadOptions) -> ReadOptions:
    (first, header), *others = headers.items()
    for label, other in others:
        if other.key_id != header.key_id:
            raise AuditError(
                f"{first} and {label} were redacted with different keys, so they cannot be read together",
                "read them one at a time, or redact both with the same PREFIX_AUDIT_KEY",
            )
    fields = {}
    for name, option in _FIELD_OPTIONS.items():
        fields[name], asked = getattr(header, name), getattr(options, name)
        for label, each in headers.items():
            if getattr(each, name) != (asked or fields[name]):
                raise AuditError(
                    f"{label} was not redacted with {option} {asked}"
                    if asked
                    else f"{first} and {label} were not redacted with the same {option}",
                    f"a redacted file keeps no headers or fields: give {option} to `redact`",
                )
    if isinstance(options.tokenizer, OpenTokenizer) and options.tokenizer.template:
        raise AuditError(f"{first} has no text for a chat template to render", "give --tokenizer to `redact`")
    namer = RedactedNamer(options.namer.key, file_key_id=header.key_id)
    return structs.replace(options, namer=namer, **fields)


def read_redacted(
    files: Sequence[Input], others: Sequence[Input], given: ReadOptions, prices: Prices, execution: Execution
) -> Redacted:
    """Any other captures are redacted too, which needs the key that the files were made with."""
    loaded = [(source.label, *each) for source in files for each in load(source)]
    headers: dict[str, Header] = {}
    for label, header, _ in loaded:
        headers[f"another part of {label}" if label in headers else label] = header
    options = _options_of(headers, given)
    shards = [shard for _, _, its in loaded for shard in its]
    if others:
        if options.namer.key_id != given.namer.key_id:
            raise AuditError(
                f"{files[0].label} was redacted with another key, so it cannot join {others[0].label}",
                "read them one at a time, or set PREFIX_AUDIT_KEY to that key",
            )
        plain = structs.replace(options, namer=Namer(given.namer.key))
        plain = structs.replace(plain, fields=structs.replace(plain.fields, keeps_records=True))
        lines = redact(read_shards(others, plain, execution), plain, prices)
        label = others[0].label if len(others) == 1 else "captures"
        [(headers[""], its)] = parse(iter(lines), label)
        shards += its
    for shard in shards:
        for skipped in shard.tally.skipped if given.is_strict else ():
            raise UnreadableError(
                skipped.source, skipped.reason, "without --strict, such a record is skipped"
            )
        for request in (each for its in shard.requests for each in its) if given.ignore_usage else ():
            request.usage = None
    own = {model: rates for header in headers.values() for model, rates in header.prices.items()}
    return Redacted(shards, options, prices.with_own(own))
