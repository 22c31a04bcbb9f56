import pytest

from duebook import Calendar, InvalidInput
from duebook.db.calendars import upsert_calendars


def test_ambiguous_calendar_is_rejected_when_new_and_a_warning_when_in_use(harness):
    book, calendar = harness.book, Calendar(weekdays="mon-fri", holidays="GB")
    with pytest.raises(InvalidInput, match="GB-ENG"):
        book.set_calendar("office", calendar)
    with book.database.write() as tx:
        upsert_calendars(tx, {"office": '{"holidays":"GB"}'})
    book.set_calendar("office", calendar)
    (finding,) = (each for each in book.doctor() if each.check == "calendar office")
    assert finding.result == "warning" and "GB-ENG" in finding.message
