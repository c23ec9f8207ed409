"""Read a time as logs write it. A time with no zone is UTC, and one that is in doubt is an error."""

import re
from datetime import UTC, datetime
from typing import Any

from prefix_audit.errors import BadRecordError

# 2286-11-20: a larger number is in milliseconds or finer.
_LATEST_SECONDS = 1e10
_LARGEST_NUMBER = 1e20
# A spreadsheet saves 2023 to 2039 as these numbers. As seconds, a day's requests would all be one moment.
_FIRST_SPREADSHEET_DAY, _LAST_SPREADSHEET_DAY = 44_927, 51_136
# 20270104090008, to the minute or finer. As a count since 1970, in any unit, it is no recent time.
_COMPACT = re.compile(r"(20\d{6})[_ ]?(?:(\d{4})|(\d{6})\.?(\d{3}|\d{6})?)?")
# As in a file's name. ISO 8601 would take the minutes and seconds for an offset.
_DASHED_CLOCK = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[T_ ](\d\d)-(\d\d)-(\d\d)(?:-(\d{3})(?!\d))?")
_LONGEST_ISO_DATE = len("2027-01-04")
_LONGEST_TIME = 100
# What loggers write in place of a time. The last is Go's zero value.
_ABSENT = ("", "-", "0001-01-01T00:00:00Z")
_FOR_DATEUTIL = (
    # nginx and Apache: [04/Jan/2027:09:00:08 +0000]
    (re.compile(r"^\[?(\d+/[A-Za-z]+/\d{4}):([^\]]*)\]?$"), r"\1 \2"),
    # JavaScript's GMT+0100 is east of Greenwich. dateutil would read it as POSIX does, as west.
    (re.compile(r"(?:GMT|UTC)(?=[+-]\d)"), ""),
    # Go, Java and JavaScript follow the offset with the zone's name, and Go with a monotonic reading.
    (re.compile(r"(:\d\d(?:[.,]\d+)? ?[+-]\d\d:?\d\d)[ \[](?!\d{4}$).*"), r"\1"),
)
# Whatever a time leaves out is taken from the default, so two defaults show the gaps.
_DEFAULTS = datetime(2000, 1, 1, 0, 0), datetime(2004, 3, 3, 1, 0)
_YEAR_FIRST = re.compile(r"\d{4}")
_UNREADABLE = "is not a date and time that can be read"


def _error(cause: str) -> BadRecordError:
    """The value is not quoted: a wrong --time-field could point at a prompt."""
    return BadRecordError(f"its time {cause}; write it as ISO 8601, or name another with --time-field")


def parse_time(value: Any) -> float | None:
    """Seconds since the epoch, from text or a number in seconds or any finer unit. None if absent."""
    if type(value) in (float, int) and 0 <= value < _LATEST_SECONDS:
        return float(value)
    if value is None or value in _ABSENT:
        return None
    if type(value) not in (str, int, float):
        raise _error(_UNREADABLE)
    text = str(value).strip().removesuffix(".0")
    text = _DASHED_CLOCK.sub(lambda clock: "T{}:{}:{}.{}".format(*clock.groups("0")), text)
    if compact := _COMPACT.fullmatch(text):
        date, minutes, seconds, fraction = compact.groups()
        if not (minutes or seconds):
            raise _error("has no time of day")
        text = f"{date}T{minutes or f'{seconds}.{fraction or 0}'}"
    try:
        number = float(text)
    except ValueError:
        moment = _from_text(text)
        return _from_number(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    if _FIRST_SPREADSHEET_DAY <= number < _LAST_SPREADSHEET_DAY:
        raise _error("is ambiguous: it could be a spreadsheet's count of days")
    return _from_number(number)


def _from_number(number: float) -> float:
    if not 0 <= number < _LARGEST_NUMBER:
        raise _error("is out of range")
    while number >= _LATEST_SECONDS:
        number /= 1000
        # Before 2001: digits of another kind, such as a date with a two-digit year.
        if number < _LATEST_SECONDS / 10:
            raise _error("is out of range")
    return float(number)


def _from_text(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return _from_other_spelling(text)
    if len(text) <= _LONGEST_ISO_DATE:
        raise _error("has no time of day")
    return moment


def _offset(zone: str | None, seconds: int | None) -> int:
    if zone and seconds is None:
        raise _error("has a zone abbreviation, which can mean several offsets")
    return seconds or 0


def _from_other_spelling(text: str) -> datetime:
    from dateutil.parser import parse

    if len(text) > _LONGEST_TIME:
        raise _error(_UNREADABLE)
    for pattern, replacement in _FOR_DATEUTIL:
        text = pattern.sub(replacement, text)
    try:
        moment, twin = (parse(text, default=default, tzinfos=_offset) for default in _DEFAULTS)
        swapped = moment if _YEAR_FIRST.match(text) else parse(text, dayfirst=True, tzinfos=_offset)
        # An offset of a day or more fails only when it is used.
        moment.utcoffset()
    except BadRecordError:
        raise
    except (ValueError, ArithmeticError):
        raise _error(_UNREADABLE) from None
    if moment.date() != twin.date():
        raise _error("has no full date")
    if moment != twin:
        raise _error("has no time of day")
    if moment != swapped:
        raise _error("is ambiguous: the day or the month could come first")
    return moment
