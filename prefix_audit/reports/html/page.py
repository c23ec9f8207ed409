"""Fill the page's template. Charts are drawn in the browser, by Plotly, from the data embedded here."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson
from jinja2 import Environment, FileSystemLoader

from prefix_audit.accounts.frames import total_input
from prefix_audit.accounts.ledger import Inspection
from prefix_audit.codes import CAUSES, remedies
from prefix_audit.jsonio import Json
from prefix_audit.prefix.segments import BUCKETS, KINDS, bucket_of
from prefix_audit.reports.documents import phrases, profile
from prefix_audit.reports.documents.misses import best_fixes, misses_and_findings
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Analysis
from prefix_audit.results.record import iso_time
from prefix_audit.verdicts.types import Judged

_HERE = Path(__file__).parent
# A request whose prefix is past this many distinct ones is drawn without a treemap.
_MOST_PREFIXES, _MOST_CHANGES = 2000, 8


class _Numbering(dict[Any, int]):
    def __missing__(self, key: Any) -> int:
        return self.setdefault(key, len(self))


def _prefix(entry: Inspection) -> list[tuple[str, str, str, int]]:
    """Rows of bucket, segment, tool and tokens. A segment's own row holds what its tools do not."""
    prompt, rows = entry.prompt, []
    for leaf in entry.accounts.fixed:
        bucket, title = BUCKETS[bucket_of(leaf.kind)], f"{KINDS[leaf.kind].title} {leaf.label}".strip()
        tools = [
            (bucket, title, tool.tool, int(tool.tokens * prompt.scale.fixed))
            for tool in prompt.head.tools
            if tool.segment == leaf.id
        ]
        rows += [*tools, (bucket, title, "", max(0, leaf.tokens - sum(row[3] for row in tools)))]
    return rows


def _details(judged: Judged, entry: Inspection | None, lost_usd: float | None) -> Json | None:
    verdict, findings = judged.verdict, entry.findings if entry else []
    if not (judged.changes or findings or (verdict and verdict.lost_tokens)):
        return None
    return {
        "lost": verdict.lost_tokens if verdict else 0,
        "usd": lost_usd,
        "changes": [(each.code, each.path) for each in judged.changes[:_MOST_CHANGES]],
        "segments": list(entry.churn.segments.items())[:_MOST_CHANGES] if entry else [],
        "findings": [(each.code, each.path) for each in findings[:_MOST_CHANGES]],
    }


def _data(analysis: Analysis) -> Json:
    threads, files, models, prefix_keys = _Numbering(), _Numbering(), _Numbering(), _Numbering()
    prefixes: list[object] = []
    requests = []
    ledger = analysis.ledger
    for judged, bill, entry, lost_usd in zip(
        ledger.judged, ledger.charges, ledger.inspections, ledger.costs["lost_usd"], strict=True
    ):
        turn, verdict = judged.turn, judged.verdict
        prefix = None
        if entry:
            key = entry.prompt.head.tools, tuple(leaf[:3] for leaf in entry.accounts.fixed)
            if len(prefixes) < _MOST_PREFIXES and prefix_keys[key] == len(prefixes):
                prefixes.append(_prefix(entry))
            prefix = prefix_keys.get(key)
        kind = verdict and (
            "conditional" if verdict.is_conditional else "avoidable" if verdict.is_avoidable else "expected"
        )
        requests.append(
            (
                *(threads[turn.thread], files[turn.request.source.file], turn.request.source.line),
                *(
                    models[turn.request.model],
                    iso_time(turn.request.started),
                    turn.request.has_failed and (turn.request.status or "no status"),
                    total_input(judged),
                ),
                *((bill.read, bill.write, bill.is_recorded) if bill else (None, None, False)),
                *(
                    verdict and verdict.reason,
                    kind,
                    entry and entry.terms.score,
                    prefix,
                    _details(judged, entry, lost_usd),
                ),
            )
        )
    return {
        "threads": [thread.partition(":")[2][:8] for thread in threads],
        "files": list(files),
        "models": [analysis.audit.namer.model(model) for model in models],
        "causes": {code: (cause.title, remedies(code)) for code, cause in CAUSES.items()},
        "prefixes": prefixes,
        "requests": requests,
    }


def _plotly_script() -> str:
    """Read from the package's data, since importing Plotly itself is slow and not needed."""
    package = find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def render(analysis: Analysis) -> list[bytes]:
    summary, options = analysis.advised_summary, ReportOptions(lists_everything=True)
    environment = Environment(
        loader=FileSystemLoader(_HERE), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    # Escaped so that no name can close the element that holds the data.
    data = (
        orjson.dumps(_data(analysis))
        .decode()
        .replace("<", "\\u003c")
        .replace(">", "\\u003e")
        .replace("&", "\\u0026")
    )
    page = environment.get_template("report.html").render(
        opening=[
            *phrases.what_was_read(summary),
            *profile.headline(summary),
            *profile.stability(summary),
            *profile.bill(summary),
        ],
        findings=[
            *best_fixes(summary),
            *misses_and_findings(summary, options),
            *profile.groups(summary, analysis.by, options),
        ],
        closing=[*profile.token_buckets(summary), *phrases.notes(summary)],
        key_id=summary.key_id,
        reveal=analysis.audit.namer.reveal,
        data=data,
        style=(_HERE / "report.css").read_text(encoding="utf-8"),
        script=(_HERE / "report.js").read_text(encoding="utf-8"),
        plotly=_plotly_script(),
    )
    return [page.encode()]
