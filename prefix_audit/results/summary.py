"""The summary of a capture. Every report of a whole capture is made from this one result."""

from typing import Any, Literal

from msgspec import Struct

from prefix_audit.accounts.content.costs import CostlyItem
from prefix_audit.captures.exchange import Skipped, Source
from prefix_audit.codes import MissClass, Severity
from prefix_audit.whatif.scenarios import Scenario


class Read(Struct):
    files: int
    formats: dict[str, int]
    token_count_calls: int
    other_traffic: int
    duplicates: int
    ignored_files: int
    skipped: int
    skip_reasons: dict[str, int]
    first_skipped: list[Skipped]


class Provider(Struct):
    name: str
    reason: str
    requests: int


class Lesson(Struct):
    """The rules that the recorded usage showed for one model, as fields of its provider's profile."""

    provider: str
    model: str
    model_is_hidden: bool
    rules: dict[str, Any]


class Totals(Struct):
    requests: int
    threads: int
    failed: int
    # The share of requests with a status that were answered with a 400.
    refused_rate: float | None
    input_tokens: int | None
    # Recorded figures only.
    read_tokens: int | None
    write_tokens: int | None
    output_tokens: int | None
    hit_rate: float | None
    # Whether the hit rate and the cost rest on recorded reads, predicted ones or both.
    basis: Literal["recorded", "predicted", "mixed"]
    tokens_are_recorded: bool
    counters: list[str]
    cost_usd: float | None
    unpriced_requests: int
    avoidable_misses: int
    lost_tokens: int | None
    lost_usd: float | None
    stability_score: float | None
    score_terms: dict[str, float | None]
    ttft_ms_hit: float | None
    ttft_ms_miss: float | None
    # Of the follow-ups with a recorded read: how many there are, and how many the model predicted exactly.
    recorded_reads: int
    reproduced_reads: int
    reads_within_2_percent: int
    # The first and the last request that has a time.
    first_time: str | None
    last_time: str | None
    # Served requests of which too little is known for a verdict.
    unjudged_requests: int
    # Priced requests whose output was not recorded, so that the cost covers only their input.
    input_only_requests: int
    # Priced requests with neither a recorded nor a predicted read. All their input is priced as uncached.
    unknown_read_requests: int
    # The score, the buckets and the findings cover only these.
    whole_requests: int
    # The conversation with the lowest mean score.
    worst_thread: str | None
    worst_thread_score: float | None


class Bill(Struct):
    """Dollars, which sum to the cost."""

    output: float
    # Server tools, and further passes of a model.
    fees: float
    # Input when it was first sent.
    new_context: float
    # Input that was sent again, at the read rate.
    carried_context: float
    # What misses cost beyond that.
    rebuilds: float


class Bucket(Struct):
    name: str
    title: str
    mean_tokens: int
    max_tokens: int
    share: float


class Part(Struct):
    """A tool, MCP server or file, at its largest."""

    kind: str
    name: str
    tokens: int


class Misses(Struct):
    code: str
    kind: MissClass
    title: str
    remedy: str
    requests: int
    lost_tokens: int
    lost_usd: float | None
    # How many of them a recorded read confirms.
    recorded: int
    # The costliest one.
    source: Source
    compared_with: Source | None
    path: str | None
    segment: str | None
    # The evidence makes the cause probable, and does not prove it.
    likely: bool
    # How many of them followed each client event, and how many each side of a gateway introduced.
    triggers: dict[str, int]
    introduced_by: dict[str, int]
    # The changed lines, with `--reveal text`.
    lines: list[str] = []

    @property
    def group(self) -> tuple[str, MissClass, bool]:
        return self.code, self.kind, self.likely

    @property
    def is_certain(self) -> bool:
        """Whether it is avoidable beyond doubt. Only such a miss fails `check`."""
        return self.kind == "avoidable" and not self.likely


class Findings(Struct):
    code: str
    severity: Severity
    title: str
    remedy: str
    requests: int
    explained_refusals: int
    source: Source
    path: str


class Summary(Struct):
    schema_version: int
    key_id: str
    read: Read
    providers: list[Provider]
    totals: Totals
    # None where no request has a price.
    bill: Bill | None
    buckets: list[Bucket]
    largest: list[Part]
    misses: list[Misses]
    findings: list[Findings]
    notes: list[str]
    learned: list[Lesson]
    # The same as configuration.
    learned_toml: str
    fixes: list[Scenario] = []
    groups: list[dict[str, Any]] | None = None
    # With `--by content`.
    costliest_items: list[CostlyItem] = []
