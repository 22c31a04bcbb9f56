import copy
import datetime as dt
import pickle
import subprocess
import sys

import pytest

from duebook import recurrence
from duebook.errors import InvalidInput
from tests.recurrence.driver import parse_timestamp


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ("europe/paris", "Europe/Paris"),
        (" America/New York ", "America/New_York"),
        ("utc", "UTC"),
        ("Europe/Kiev", "Europe/Kiev"),
        ("Eastern Standard Time", "America/New_York"),
        ("w. europe standard time", "Europe/Berlin"),
        ("Line Islands Standard Time", "Pacific/Kiritimati"),
        ("Etc/GMT+5", "Etc/GMT+5"),
    ],
)
def test_normalize_zone_returns_the_iana_name(value, name):
    assert recurrence.normalize_zone(value) == name == recurrence.get_zone(value).key


@pytest.mark.parametrize(
    ("value", "message"),
    [
        *((name, "ambiguous") for name in ("CST", "EST", "IST", "pdt", "MST")),
        *((name, "offset") for name in ("+02:00", "UTC+2", "GMT-5", "-0500", "UTC-11")),
        ("Europe/Pariss", "Europe/Paris"),
        ("tokyo", "Asia/Tokyo"),
        ("../zones", "no such"),
        ("Europe", "no such"),
        ("", "no such"),
    ],
)
def test_invalid_zone_error_states_the_cause(value, message):
    with pytest.raises(InvalidInput, match=message):
        recurrence.get_zone(value)


def test_zones_load_without_system_tzdata_or_slow_imports():
    script = """
import sys, zoneinfo
zoneinfo.reset_tzpath([])
from duebook import recurrence
for name in "Europe/Kyiv", "Europe/Kiev", "Asia/Kolkata", "Asia/Calcutta":
    print(recurrence.upcoming("daily", tz=name, at="07:30", after="2027-01-01T00:00Z")[0].strftime("%z"))
recurrence.get_data_version()
assert not {"cronsim", "dateutil", "holidays", "babel"} & set(sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.split() == ["+0200", "+0200", "+0530", "+0530"] and not process.returncode, process.stderr


def test_aware_datetimes_can_be_copied_and_pickled():
    time = dt.datetime(2027, 7, 1, tzinfo=recurrence.get_zone("Europe/Paris"))
    assert pickle.loads(pickle.dumps(time)).tzinfo is copy.deepcopy(time).tzinfo is time.tzinfo


def test_data_version_names_both_packages():
    import holidays

    assert recurrence.get_data_version() == f"tzdata {recurrence.get_tzdata_version()}, holidays {holidays.__version__}"


@pytest.mark.parametrize(
    ("value", "normalized"),
    [
        *(
            (text, "07:30")
            for text in ("7:30 AM", "07:30:00", "7h30", "7.30", "0730", "7:30\u202fa.m.", dt.time(7, 30))
        ),
        ("7pm", "19:00"),
        ("12 AM", "00:00"),
        ("12:15 pm", "12:15"),
        ("noon", "12:00"),
        ("19h", "19:00"),
        ("07:30:15", "07:30:15"),
    ],
)
def test_normalize_time_accepts_common_formats(value, normalized):
    assert recurrence.normalize_time(value) == normalized


@pytest.mark.parametrize("value", ["7", "24:00", "7:60", "13pm", "0.25", "", "07:30Z", 7, dt.time(7, tzinfo=dt.UTC)])
def test_normalize_time_rejects_invalid_input(value):
    with pytest.raises(InvalidInput):
        recurrence.normalize_time(value)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("90m", 5400), ("1h30m", 5400), ("0.5s", 0.5), ("2 weeks", 1_209_600), (3, 3), (dt.timedelta(days=1), 86_400)],
)
def test_parse_duration_returns_seconds(value, seconds):
    assert recurrence.parse_duration(value, "lease") == seconds


@pytest.mark.parametrize("value", ["90", "-1s", "1 month", "", -1, True, float("nan"), float("inf"), 10**400])
def test_invalid_duration_error_names_the_field(value):
    with pytest.raises(InvalidInput, match=r"^lease"):
        recurrence.parse_duration(value, "lease")


def test_parse_rate_returns_sends_per_second():
    assert [recurrence.parse_rate(text) for text in ("14/s", "120/m", "7200 per hour", "86400/d", "5/10s")] == [
        14,
        2,
        2,
        1,
        0.5,
    ]
    for text in ("0/s", "14", "14/x", "1/0s"):
        with pytest.raises(InvalidInput):
            recurrence.parse_rate(text)


@pytest.mark.parametrize(
    ("value", "normalized"),
    [
        *(
            (text, "2027-03-01")
            for text in ("2027/3/1", "20270301", "1 March 2027", "Mar 1, 2027", dt.date(2027, 3, 1))
        ),
        ("2027-03-01 9:00 PM", "2027-03-01T21:00:00"),
        ("2027-03-01T09:00:00.123456", "2027-03-01T09:00:00"),
        ("2027-03-01T09:00+01:00", "2027-03-01T08:00:00Z"),
        ("2027-03-01 09:00:00+01", "2027-03-01T08:00:00Z"),
        ("2027-03-01 09:00:00 UTC", "2027-03-01T09:00:00Z"),
        (dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=recurrence.get_zone("Europe/Paris")), "2026-10-25T01:30:00Z"),
    ],
)
def test_normalize_moment_returns_iso_text(value, normalized):
    assert (
        recurrence.normalize_moment(value, "deadline")
        == normalized
        == recurrence.normalize_moment(normalized, "deadline")
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [("03/04/2027", "ambiguous"), ("2027-02-30", "real"), ("0027-03-01", "year"), ("9999-12-31", "year"), (5, "date")],
)
def test_invalid_moment_error_states_the_cause(value, message):
    with pytest.raises(InvalidInput, match=message):
        recurrence.normalize_moment(value, "deadline")


@pytest.mark.parametrize(
    "value", ["2026-08-14T05:30Z", "2026-08-14 07:30+02:00", dt.datetime(2026, 8, 14, 5, 30, tzinfo=dt.UTC)]
)
def test_parse_instant_returns_epoch_seconds(value):
    assert recurrence.parse_instant(value, "until") == 1_786_685_400


@pytest.mark.parametrize("value", ["2026-08-14", "2026-08-14T05:30", dt.datetime(2026, 8, 14, 5, 30)])
def test_parse_instant_requires_an_offset(value):
    with pytest.raises(InvalidInput, match=r"^until .*offset"):
        recurrence.parse_instant(value, "until")


def test_end_in_year_9999_is_accepted():
    assert len(recurrence.upcoming("daily", tz="UTC", at="07:30", end="9999-12-31")) == 5


def test_date_resolves_to_the_start_of_its_local_day():
    assert recurrence.resolve_instant("2026-08-14", "Europe/Paris") == parse_timestamp("2026-08-13T22:00Z")
    assert recurrence.resolve_instant("2018-11-04", "America/Sao_Paulo") == parse_timestamp("2018-11-04T03:00Z")


@pytest.mark.parametrize(
    ("hours", "now", "ends"),
    [
        ("21:00-07:00", "2026-08-14T18:59:59Z", None),
        ("21:00-07:00", "2026-08-14T19:00:00Z", "2026-08-15T05:00Z"),
        ("9pm to 7am", "2026-08-15T04:59:59Z", "2026-08-15T05:00Z"),
        ("21:00-07:00", "2026-08-15T05:00:00Z", None),
        ("12:00-14:00", "2026-08-14T11:00:00Z", "2026-08-14T12:00Z"),
        ("22:00-24:00", "2026-08-14T21:00:00Z", "2026-08-14T22:00Z"),
        ("21:00-07:00", "2026-10-24T20:00:00Z", "2026-10-25T06:00Z"),
        ("21:00-02:30", "2026-10-25T01:15:00Z", "2026-10-25T01:30Z"),
        ("02:30-07:00", "2027-03-28T01:10:00Z", "2027-03-28T05:00Z"),
    ],
)
def test_quiet_hours_end_at_the_expected_instant(hours, now, ends):
    assert recurrence.parse_quiet_hours(hours).get_end(parse_timestamp(now), "Europe/Paris") == (
        ends and parse_timestamp(ends)
    )
