"""The times that --since and --until take."""

import re
from datetime import UTC, datetime, timedelta

from prefix_audit.errors import AuditError

_AGO = re.compile(r"(\d{1,5}) ?(m|min|h|d|w)", re.ASCII)
_UNITS = {"m": "minutes", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_moment(text: str, flag: str) -> float | None:
    """Days begin at midnight UTC, as those of `--by day` do."""
    now, word = datetime.now(UTC), text.strip().lower()
    if not word:
        return None
    if ago := _AGO.fullmatch(word):
        return (now - timedelta(**{_UNITS[ago[2]]: int(ago[1])})).timestamp()
    if word in _DAYS_AGO:
        return (
            now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(_DAYS_AGO[word])
        ).timestamp()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        help = "write it like 7d, 5h, yesterday, 2027-01-31 or 2027-01-31T09:00:00+08:00"
        raise AuditError(f"{flag} {text} is not a time", help) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
