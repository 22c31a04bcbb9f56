import datetime as dt

import pytest
from openpyxl import Workbook

from duebook import sources
from duebook.errors import InvalidInput
from duebook.models import File, Schedule


@pytest.fixture
def workbook():
    workbook = Workbook()
    workbook.active.append(["Fill in the next sheet"])
    people = workbook.create_sheet("People")
    people.append(["Learners"])
    people.append([])
    people.append([None, "ID", "Email", "Send Time", "Deadline", "Active", "Score", "Joined"])
    people.append(
        [None, 7, "a@example.org ", dt.time(7, 30), dt.date(2027, 3, 4), True, 0, dt.date(2020, 1, 2), "note"]
    )
    people.append([None, 8.0, "b@example.org", 0.75, dt.datetime(2027, 3, 4, 17), 0])
    people["B4"].number_format = "000"
    return workbook


def save_and_read(workbook, tmp_path, **options):
    workbook.save(tmp_path / "people.xlsx")
    return list(sources.read_rows(File(str(tmp_path / "people.xlsx"), **options), "report"))


def test_cells_are_read_as_displayed(workbook, tmp_path):
    first, second = save_and_read(workbook, tmp_path)
    data = {"score": 0, "joined": "2020-01-02"}
    assert first.schedule == Schedule(
        "report", "007", "a@example.org", None, None, "07:30", "2027-03-04", active=True, data=data
    )
    schedule = second.schedule
    assert (second.line, schedule.id, schedule.at, schedule.deadline, schedule.active) == (
        5,
        "8",
        "18:00",
        "2027-03-04T17:00",
        False,
    )


def test_multiple_address_sheets_require_the_sheet_option(workbook, tmp_path):
    staff = workbook.create_sheet("Staff")
    staff.append(["Email"])
    staff.append(["c@example.org"])
    with pytest.raises(InvalidInput, match=r"People, Staff.*--sheet"):
        save_and_read(workbook, tmp_path)
    with pytest.raises(InvalidInput, match="did you mean 'Staff'"):
        save_and_read(workbook, tmp_path, sheet="Staf")
    assert [row.schedule.to for row in save_and_read(workbook, tmp_path, sheet="staff")] == ["c@example.org"]
