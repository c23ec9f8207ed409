"""CSV and Parquet exports."""

import io

import orjson
import polars as pl

from prefix_audit.analysis import frames
from prefix_audit.analysis.profile import Profiled
from prefix_audit.reports.options import ReportOptions


def _frame(profiled: Profiled, options: ReportOptions) -> pl.DataFrame:
    if profiled.by:
        frame = frames.groups_frame(profiled.requests, profiled.by)
    else:
        frame = frames.segments_frame(profiled.ledger) if options.table == "segments" else profiled.requests
    return frames.stamped(frame, profiled.audit.namer.key_id)


def as_csv(profiled: Profiled, options: ReportOptions) -> list[bytes]:
    # A leading quote keeps a spreadsheet from taking a name for a formula.
    defused = pl.col(pl.String).str.replace(r"^(\s*[=+@-].|\t|\r)", "'$1")
    return [_frame(profiled, options).with_columns(defused).write_csv().encode()]


def as_parquet(profiled: Profiled, options: ReportOptions) -> list[bytes]:
    buffer = io.BytesIO()
    skipped = profiled.audit.tally.skip_reasons
    _frame(profiled, options).write_parquet(buffer, metadata={"skipped": orjson.dumps(skipped).decode()})
    return [buffer.getvalue()]
