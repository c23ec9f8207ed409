"""Stabilize every request of a capture, and keep an audit record of what was done to each."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import itemgetter

from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import Exchange, Skipped
from prefix_audit.captures.framing import UNUSABLE, reason_for
from prefix_audit.captures.inputs import Input
from prefix_audit.captures.read import CaptureReader
from prefix_audit.errors import AuditError, BadRecordError
from prefix_audit.fingerprints.identity import exchange_ids
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.triage import Triage
from prefix_audit.jsonio import Json, exact_json
from prefix_audit.stabilizer import Stabilized
from prefix_audit.wording import counted

AUDIT_VERSION = 1
_PARTIAL = {BlindSpot.SYSTEM_PROMPT, BlindSpot.TRUNCATED_STRINGS, BlindSpot.ATTRIBUTION}
_MOST_OPEN_FILES = 200
_ATTRIBUTION_FIELD = re.compile(r"(\w{1,40})=([\w.-]{1,40})(?:;|$)", re.ASCII)


class Rewriter:
    def __init__(
        self, options: ReadOptions, stabilize: Callable[[Exchange], Stabilized], keeps_fields: bool
    ) -> None:
        self._options, self._stabilize, self._keeps_fields = options, stabilize, keeps_fields
        self._triage = Triage(options.is_strict)
        self.tally = self._triage.tally
        self.audit_records: list[Json] = []
        self._met: set[bytes] = set()
        self.warnings: Counter[str] = Counter()

    def _audit_record(self, exchange: Exchange, result: Stabilized, line: bytes) -> Json:
        namer = self._options.namer
        blocks = [
            {"hmac": namer.hmac(text.encode())}
            | {
                name: value
                for name, value in _ATTRIBUTION_FIELD.findall(text)
                if self._keeps_fields or name == "cc_version"
            }
            for text in result.attribution
        ]
        return {
            "version": AUDIT_VERSION,
            "key_id": namer.key_id,
            "source": {"file": exchange.source.file, "line": exchange.source.line},
            "body_bytes": len(line),
            "model": namer.model(result.model),
            "attribution": blocks,
            "moved_lines": result.moved_lines,
            "role_rewrite_count": result.role_rewrite_count,
            "reserved_keyword_blocks": result.reserved_keyword_blocks,
            "renamed_tools": {
                namer.name(new): namer.name(old) for new, old in result.original_tool_names.items()
            },
        }

    def _line(self, exchange: Exchange) -> bytes:
        ids = exchange_ids(exchange)
        if not self._met.isdisjoint(ids):
            self._met.update(ids)
            self.tally.duplicates += 1
            return b""
        if exchange.body is None or exchange.blind_spots & _PARTIAL:
            raise BadRecordError("its format does not hold whole requests")
        result = self._stabilize(exchange)
        line = exact_json(result.body) + b"\n"
        self._met.update(ids)
        self.audit_records.append(self._audit_record(exchange, result, line))
        self.warnings.update(result.warnings)
        return line

    def left_out(self) -> str:
        """What was read and not written, besides the skipped records, which get warnings of their own."""
        counts = {
            "repeated request": self.tally.duplicates,
            "token-count call": self.tally.token_counts,
            "other request": self.tally.other_traffic,
            "unrelated file": self.tally.ignored_files,
        }
        return ", ".join(counted(count, noun) for noun, count in counts.items() if count)

    def _requests(self, reader: CaptureReader, source: Input) -> Iterator[tuple[float, Exchange]]:
        time = 0.0
        for item in reader.read(source):
            if self._triage.is_request(item) and isinstance(item, Exchange):
                time = item.started or time
                yield time, item

    def lines(self, inputs: Sequence[Input]) -> Iterator[bytes]:
        reader = CaptureReader(self._options.namer, self._options.fields, Decoder(is_exact=True))
        streams = [self._requests(reader, source) for source in inputs]
        # Merging keeps every file open, so very many are taken in the order of their names.
        is_merged = len(streams) <= _MOST_OPEN_FILES
        for _, exchange in heapq.merge(*streams, key=itemgetter(0)) if is_merged else chain(*streams):
            try:
                yield self._line(exchange)
            except UNUSABLE as error:
                self._triage.skip(Skipped(exchange.source, reason_for(error)))
        if not self.audit_records:
            raise AuditError("no request to stabilize", f"found {self.tally.describe()}")
