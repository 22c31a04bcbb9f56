import pytest

from duebook import Calendar, Duebook


def test_next_prints_local_and_utc_times_and_notes_a_dst_gap(run_cli):
    arguments = "next", "daily", "--at", "2:30", "--tz", "europe/paris", "--after", "2027-03-27", "--count", 3
    records = run_cli(*arguments, "--json").records
    assert [(record["local"], record["due_at"]) for record in records] == [
        ("2027-03-27T02:30:00+01:00", "2027-03-27T01:30:00Z"),
        ("2027-03-28T03:30:00+02:00", "2027-03-28T01:30:00Z"),
        ("2027-03-29T02:30:00+02:00", "2027-03-29T00:30:00Z"),
    ]
    assert [bool(record["note"]) for record in records] == [False, True, False]
    stdout = run_cli(*arguments).stdout
    assert "Every day at 02:30, in Europe/Paris." in stdout
    assert "Sun 28 Mar 2027 03:30 CEST" in stdout


def test_next_starts_at_now_and_warns_about_short_months(run_cli):
    result = run_cli("--now", "2031-02-01T00:00:00Z", "next", "0 9 31 * *", "--tz", "UTC", "--json")
    assert result.records[0]["due_at"] == "2031-03-31T09:00:00Z"
    assert "monthly on 31" in result.stderr


def test_deadline_rule_has_finite_occurrences(run_cli):
    arguments = "next", "7d,1d before deadline", "--deadline", "2027-05-01", "--at", "9am", "--tz", "UTC"
    assert "no more" in run_cli(*arguments, "--after", "2027-01-01").stdout
    assert "No upcoming occurrences" in run_cli(*arguments, "--after", "2027-06-01").stdout


def test_calendars_load_from_config_or_ledger(run_cli, tmp_path):
    (tmp_path / "duebook.toml").write_text('[calendars.office]\nweekdays = "mon-fri"\n')
    arguments = "next", "daily", "--at", "09:00", "--tz", "UTC", "--after", "2027-01-02", "--json", "--calendar"
    assert run_cli(*arguments, "office").records[0]["occurrence"] == "2027-01-04"
    assert "did you mean 'office'" in run_cli(*arguments, "ofice", exit_code=2).stderr
    assert not (tmp_path / "duebook.db").exists()
    with Duebook.from_file(tmp_path / "duebook.toml") as book:
        book.set_calendar("club", Calendar(weekdays="thu"))
    assert run_cli(*arguments, "club").records[0]["occurrence"] == "2027-01-07"


@pytest.mark.parametrize(("when", "tz", "expected_error"), [("0 9 30 2 *", "UTC", "never"), ("@daily", "CST", "CST")])
def test_error_names_the_invalid_input(run_cli, when, tz, expected_error):
    assert expected_error in run_cli("next", when, "--tz", tz, exit_code=2).stderr
