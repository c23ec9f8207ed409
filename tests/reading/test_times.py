"""Times and statuses as logs write them."""

from datetime import UTC, datetime

import pytest

from fixtures.traffic import Conversation
from prefix_audit.captures.times import parse_time
from prefix_audit.errors import BadRecordError

MOMENT = datetime(2027, 1, 14, 9, 0, 8, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "written",
    [
        *(MOMENT, int(MOMENT) * 10**3, int(MOMENT) * 10**6, str(int(MOMENT) * 10**9)),
        "2027-01-14T09:00:08Z",
        " 2027-01-14 09:00:08,000 ",
        "2027-01-14T10:00:08+01:00[Europe/Paris]",
        "2027-01-14 09:00:08 UTC",
        "2027/01/14 09:00:08",
        "Thu, 14 Jan 2027 09:00:08 GMT",
        "Thu Jan 14 09:00:08 UTC 2027",
        "Thu Jan 14 01:00:08 -0800 2027",
        "Thu Jan 14 2027 10:00:08 GMT+0100 (Central European Standard Time)",
        "14/Jan/2027:17:00:08 +0800",
        "[14/Jan/2027:09:00:08 +0000]",
        "2027-01-14 01:00:08.000000001 -0800 PST m=+12.000000001",
        "2027-01-14 17:00:08 +0800 +08",
        *("20270114090008", 20270114090008, "20270114090008000", "20270114T090008Z"),
        *("20270114_090008", "2027-01-14T09-00-08", "2027-01-14_09-00-08", "2027-01-14T09-00-08-000Z"),
        *("1/14/2027 9:00:08 AM", "14.01.2027 09:00:08"),
    ],
)
def test_each_spelling_is_the_same_moment(written):
    assert parse_time(written) == MOMENT


def test_a_year_in_front_settles_the_order():
    assert parse_time("2027/01/02 00:00:00") == datetime(2027, 1, 2, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("01/02/2027 09:00:08", "ambiguous"),
        ("46391.3750925926", "spreadsheet"),
        ("2027-01-14 09:00:08 CST", "zone abbreviation"),
        ("09:00:08", "no full date"),
        ("Jan 14 09:00:08", "no full date"),
        *((date, "no time of day") for date in ("2027-01-14", "20270114", "14 Jan 2027")),
        *((junk, "not a date") for junk in ("my secret plan", "20271399090008", True, {"seconds": 1})),
        *((number, "out of range") for number in (-1, "nan", 1e30, "270114090008")),
    ],
)
def test_a_doubtful_time_is_an_error_that_does_not_quote_it(written, cause):
    with pytest.raises(BadRecordError, match=cause) as error:
        parse_time(written)
    assert str(written) not in str(error.value)


@pytest.mark.parametrize("written", [None, "", "-", "0001-01-01T00:00:00Z"])
def test_a_placeholder_is_no_time(written):
    assert parse_time(written) is None


def test_an_unreadable_time_is_reported_with_its_line(tool):
    rows = [{"request": Conversation().body(), "time": time} for time in (MOMENT, "01/02/2027 09:00")]
    stderr = tool.run("profile", tool.write(rows, "a.jsonl"), "--strict", code=2).stderr
    assert "a.jsonl:2: its time is ambiguous" in " ".join(stderr.split())
