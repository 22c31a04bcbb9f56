"""Which operations keep the fields that they omit, and which replace the schedule."""

import pytest
from msgspec.structs import replace

from duebook import InvalidInput, NotFound, Schedule

FIELDS = {"tz": "Asia/Tokyo", "end": "2026-12-31", "tenant": "north", "data": {"name": "Zoe", "balance": "5"}}


@pytest.fixture
def saved(harness):
    return harness.book.set(Schedule("report", "a", to="a@example.org", **FIELDS))


def test_update_keeps_omitted_fields(harness, saved):
    assert harness.book.update("report", "a", to="new@example.org") == replace(saved, to="new@example.org")


def test_update_clears_a_field_that_is_none(harness, saved):
    assert harness.book.update("report", "a", end=None, data=None) == replace(saved, end=None, data={})


def test_update_rejects_an_unknown_field_and_an_invalid_value(harness, saved):
    with pytest.raises(InvalidInput, match="did you mean 'deadline'"):
        harness.book.update("report", "a", dead_line="2026-09-01")
    with pytest.raises(InvalidInput, match="tz"):
        harness.book.update("report", "a", tz="Nowhere")
    assert harness.book.schedule("report", "a") == saved


def test_update_does_not_add_a_schedule(harness, saved):
    harness.book.remove("report", "a")
    for id in "a", "b":
        with pytest.raises(NotFound):
            harness.book.update("report", id, to="a@example.org")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,email\na,new@example.org\n", {"to": "new@example.org"}),
        ("id,email,end\na,a@example.org,\n", {"end": None}),
        ("id,email,balance\na,a@example.org,7\n", {"data": {"name": "Zoe", "balance": "7"}}),
    ],
)
def test_csv_import_changes_only_what_it_has_a_column_for(harness, saved, tmp_path, content, expected):
    (tmp_path / "update.csv").write_text(content)
    harness.book.import_("report", tmp_path / "update.csv")
    assert harness.book.schedule("report", "a") == replace(saved, **expected)


@pytest.mark.parametrize(
    ("method", "file_name", "content"),
    [
        ("sync", "rows.csv", "id,email,tenant\na,a@example.org,north\n"),
        ("import_", "rows.jsonl", '{"id": "a", "to": "a@example.org", "tenant": "north"}\n'),
    ],
)
def test_sync_and_json_rows_replace(harness, saved, tmp_path, method, file_name, content):
    (tmp_path / file_name).write_text(content)
    getattr(harness.book, method)("report", tmp_path / file_name)
    schedule = harness.book.schedule("report", "a")
    assert (schedule.tz, schedule.end, schedule.data) == (None, None, {})
