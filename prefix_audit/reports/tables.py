"""CSV and Parquet exports."""

import io

import orjson
import polars as pl

from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Analysis
from prefix_audit.results.tables import requests_table, segments_table, stamped


def _frame(analysis: Analysis, options: ReportOptions) -> pl.DataFrame:
    table = segments_table if options.table == "segments" else requests_table
    frame = table(analysis.ledger) if analysis.groups is None else analysis.groups
    return stamped(frame, analysis.audit.namer.key_id)


def as_csv(analysis: Analysis, options: ReportOptions) -> list[bytes]:
    # A leading quote keeps a spreadsheet from taking a name for a formula.
    defused = pl.col(pl.String).str.replace(r"^(\s*[=+@-].|\t|\r)", "'$1")
    return [_frame(analysis, options).with_columns(defused).write_csv().encode()]


def as_parquet(analysis: Analysis, options: ReportOptions) -> list[bytes]:
    buffer = io.BytesIO()
    skipped = analysis.audit.tally.skip_reasons
    _frame(analysis, options).write_parquet(buffer, metadata={"skipped": orjson.dumps(skipped).decode()})
    return [buffer.getvalue()]
