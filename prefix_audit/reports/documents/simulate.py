"""The what-if: how well the model reproduces the capture, then each fix by what it saves."""

from prefix_audit.reports.documents import phrases
from prefix_audit.reports.documents.model import Document, Heading, Line, Table
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Simulation
from prefix_audit.whatif.capacities import Capacity
from prefix_audit.whatif.scenarios import Scenario
from prefix_audit.whatif.totals import Replayed
from prefix_audit.wording import counted

_HEADERS = ["", ">hit rate", ">written", ">input cost", ">saves"]
_ALSO_EXPLAINED = ("stabilize", "drop_unused_tools")
_SIZE_SETTINGS = {
    "vllm": "vLLM logs its size at start; --gpu-memory-utilization raises it.",
    "sglang": "--max-total-tokens and --mem-fraction-static set the size.",
    "llama.cpp": "llama-server keeps idle prompts in --cache-ram.",
    "ollama": "Each of OLLAMA_NUM_PARALLEL slots keeps one.",
}


def _figures(totals: Replayed) -> tuple[str, ...]:
    return (
        phrases.percent(totals.hit_rate),
        phrases.tokens(totals.write_tokens),
        phrases.dollars(totals.input_usd),
    )


def _row(scenario: Scenario) -> tuple[str, ...]:
    return (
        scenario.name + "?" * scenario.conditional,
        *_figures(scenario.after),
        phrases.saving(scenario).replace("~", ""),
    )


def _capacity(capacity: Capacity) -> Document:
    is_checked = capacity.sizes[0].unreproduced_share is not None
    headers = [f">{capacity.unit}", ">hit rate", *[">off the recorded reads by"] * is_checked, ""]
    marks = {"enough": capacity.enough, "as configured": capacity.configured}
    rows = [
        (
            f"{each.size:,}",
            phrases.percent(each.hit_rate),
            *[phrases.percent(each.unreproduced_share)] * is_checked,
            ", ".join(mark for mark, size in marks.items() if size == each.size),
        )
        for each in capacity.sizes
    ]
    enough = counted(capacity.enough, capacity.unit.removesuffix("s"))
    return [
        Heading(f"How much cache is enough on {capacity.provider} (predictions, for each host and model)"),
        Table(headers, rows),
        Line(
            f"More than {enough} adds under half a point. {_SIZE_SETTINGS.get(capacity.provider, '')}".strip()
        ),
    ]


def describe(simulation: Simulation, options: ReportOptions) -> Document:
    summary, totals, before = simulation.summary, simulation.summary.totals, simulation.before
    trust = "The capture records no reads of follow-ups, so the model could not be checked against it."
    if totals.recorded_reads:
        trust = (
            f"The model reproduces {totals.reproduced_reads:,} of {totals.recorded_reads:,} recorded reads"
        )
        near = totals.reads_within_2_percent
        trust += f", and {near:,} to within 2% of the input." if near > totals.reproduced_reads else "."
    first_token = "Time to first token was not recorded."
    if times := phrases.first_token(summary):
        first_token = f"Recorded time to first token (median): {times}."
    parts: Document = [
        Line(trust, "strong"),
        *phrases.what_was_read(summary),
        Line(first_token),
        Heading("Each fix, replayed (predictions; costs leave out the output)"),
        Table(_HEADERS, [("as captured", *_figures(before), ""), *map(_row, simulation.scenarios)]),
    ]
    if before.input_usd is not None and before.unpriced_requests:
        parts.append(
            Line(f"The costs leave out {counted(before.unpriced_requests, 'request')} with no price.")
        )
    if any(each.conditional for each in simulation.scenarios):
        parts.append(
            Line("? Counts on a backend that keeps the attribution block; Anthropic's does not.", "dim")
        )
    if simulation.other_providers:
        parts += [Heading("On other providers"), Table(_HEADERS, list(map(_row, simulation.other_providers)))]
    for capacity in simulation.capacities:
        parts += _capacity(capacity)
    if paying := [
        each for each in simulation.scenarios if each.advised or (each.saves and each.name in _ALSO_EXPLAINED)
    ]:
        parts += [Heading("How"), *(Line(f"{each.name}: {each.how}") for each in paying)]
    return [*parts, Heading(""), *phrases.notes(summary)]
