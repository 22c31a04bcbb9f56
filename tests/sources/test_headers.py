import pytest

from duebook import recurrence
from duebook.errors import InvalidInput


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("Due Date (UTC)", "2026-09-01 02:00", "2026-09-01T02:00:00Z"),
        ("due_at_utc", "9/20/2026 2:00 AM", "2026-09-20T02:00:00Z"),
        ("Due [GMT-05:00]", "2026-09-01 02:00", "2026-09-01T07:00:00Z"),
        ("Due (UTC+5:30)", "2026-09-01 06:00", "2026-09-01T00:30:00Z"),
        ("Due (America/New_York)", "2026-01-01 02:00", "2026-01-01T07:00:00Z"),
        ("Due (Pacific Standard Time)", "2026-09-01 02:00", "2026-09-01T09:00:00Z"),
        ("Due (UTC)", "2026-09-01T02:00+02:00", "2026-09-01T00:00:00Z"),
        ("Due (UTC)", "2026-09-01", "2026-09-01"),
        ("Due (CST)", "2026-09-01", "2026-09-01"),
        ("Due (required)", "2026-09-01 02:00", "2026-09-01T02:00:00"),
        ("Due (+7 days)", "2026-09-01 02:00", "2026-09-01T02:00:00"),
    ],
)
def test_zone_in_column_name_applies_to_times(read_file, column, cell, expected):
    (row,) = read_file(f"To,{column}\na@example.org,{cell}\n", map={column: "deadline"})
    assert (recurrence.normalize_moment(row.schedule.deadline, "deadline"), row.error) == (expected, None)


def test_full_width_parentheses_are_recognized(read_file):
    (row,) = read_file("To,Due Date\uff08Asia/Tokyo\uff09\na@example.org,2026-09-01 09:00\n")
    assert row.schedule.deadline == "2026-09-01T09:00:00+09:00"


@pytest.mark.parametrize("zone", ["CST", "PT", "Eastern Time"])
def test_time_in_an_ambiguous_zone_is_rejected(read_file, zone):
    (row,) = read_file(f"To,Due Date ({zone})\na@example.org,2026-09-01 02:00\n")
    assert f"ambiguous zone {zone}" in str(row.error)


def test_zone_of_at_column_becomes_the_zone_of_the_row(read_file):
    first, second = read_file("To,Send Time (UTC),TZ\na@example.org,07:30,\nb@example.org,07:30,Asia/Tokyo\n")
    assert (first.schedule.tz, first.error, second.error.field) == ("UTC", None, "at")


@pytest.mark.parametrize(
    "header",
    [
        "E-mail 2 - Value,E-mail 1 - Value,E-mail 1 - Label",
        "Email2,Email1,Address 1",
        "Parent 2 Email,Parent 1 Email,Name",
        "E-mail 2 Address,E-mail Address,Name",
        "Email 2,Parent Email,Name",
    ],
)
def test_first_numbered_address_column_is_the_recipient(read_file, header):
    (row,) = read_file(f"{header}\nsecond@example.org,first@example.org,Home\n")
    assert row.schedule.to == "first@example.org"
    assert "second@example.org" in row.schedule.data.values()


def test_numbered_address_column_does_not_resolve_a_conflict(read_file):
    with pytest.raises(InvalidInput, match="'Parent 1 Email' or 'Student Email'"):
        read_file("Parent 1 Email,Student Email\n")


def test_sourced_id_takes_precedence_over_user_id(read_file):
    assert read_file("sourcedId,userId,identifier,email\nu-1,7,8,a@example.org\n")[0].schedule.id == "u-1"


def test_absent_fields_are_those_without_a_column(read_file):
    (row,) = read_file("ID,Email,TZ\n1,a@example.org,\n")
    assert {"end", "data"} <= row.absent_fields and row.absent_fields.isdisjoint({"notice", "id", "to", "tz"})
    assert "data" not in read_file("Email,Name\na@example.org,\n")[0].absent_fields
    assert read_file('{"to": "a@example.org"}', "a.jsonl")[0].absent_fields == frozenset()
