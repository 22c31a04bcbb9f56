"""Column types, from the source to the message."""

from decimal import Decimal

import pytest

from duebook import Email, File, InvalidInput, Query, Schedule
from duebook.db import column_types

AMOUNT = "{{ id }} {{ data.amount | format_number('0.0') }}"
VIP = "{{ id }} {{ 'vip' if data.vip else 'regular' }}"


@pytest.fixture
def import_csv(harness, tmp_path):
    def import_content(header, *rows, **options):
        """Each of `rows` is an id followed by the cells under `header`."""
        lines = [f"email;id;{header}", *(f"{row.partition(';')[0]}@example.org;{row}" for row in rows)]
        (tmp_path / "people.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return harness.book.import_("report", File(str(tmp_path / "people.csv"), **options))

    return import_content


def get_failure_reasons(harness):
    return {delivery.id: delivery.reason for delivery in harness.book.deliveries() if delivery.state == "failed"}


def test_invalid_cell_in_boolean_column_fails_only_its_delivery(harness, import_csv):
    harness.configure(subject=VIP)
    import_csv("vip", "a;YES", "b;NO", "c;n/a")
    assert harness.book.preview("report", "b").message.subject == "b regular"
    assert harness.run_tick("05:31") == ["a vip", "b regular"]
    assert "{{ 'vip' if data.vip else 'regular' }}: value 'n/a'" in get_failure_reasons(harness)["c"]


def test_later_import_or_set_does_not_change_the_column_type(harness, import_csv):
    harness.configure(subject="{{ id }} {{ data.origin | bool }} {{ data.vip | bool }}")
    import_csv("origin;vip", "a;FR;YES")
    import_csv("origin;vip", "b;NO;NO")
    harness.book.set(Schedule("report", "c", "c@example.org", data={"origin": "NO", "vip": "NO"}))
    assert harness.run_tick("05:31") == ["a True True", "b True False", "c True False"]


def test_types_are_inferred_for_data_stored_by_format_1(harness, import_csv):
    harness.configure(subject=VIP)
    import_csv("vip", "a;Y", "b;N")
    harness.execute_sql("UPDATE duebook.notices SET column_types = NULL")
    assert harness.book.preview("report", "b").message.subject == "b regular"
    assert harness.run_tick("05:31") == ["a vip", "b regular"]
    assert harness.execute_sql("SELECT column_types FROM duebook.notices") == [('{"vip":"bool"}',)]


def test_large_notice_is_sampled_across_all_ids(harness, import_csv, monkeypatch):
    monkeypatch.setattr(column_types, "_PAGE_SIZE", 2)
    monkeypatch.setattr(column_types, "_MAX_SAMPLE_PAGES", 3)
    harness.configure(subject="{{ data.origin | bool }}")
    import_csv("origin", *(f"{index:02};{'NO' if index < 15 else 'SE'}" for index in range(30)))
    assert harness.run_tick("05:31") == ["True"] * 30


def test_each_row_keeps_the_decimal_separator_of_its_file(harness, import_csv):
    harness.configure(subject=AMOUNT)
    import_csv("amount", "a;1.200", "b;1.200", decimal=",")
    import_csv("amount", "c;1.200", decimal=".")
    import_csv("amount", "b;2.400")
    import_csv("note", "a;a partial update")
    assert harness.run_tick("05:31") == ["a 1200.0", "c 1.2"]
    assert "value '2.400': is ambiguous" in get_failure_reasons(harness)["b"]


def test_python_decimal_is_not_parsed_by_the_locale(harness):
    harness.configure(subject=AMOUNT)
    harness.add_schedules("a", locale="de", data={"amount": Decimal("1.200")})
    assert harness.run_tick("05:31") == ["a 1,2"]


def test_postgres_numeric_is_not_parsed_by_the_locale(harness):
    if not harness.database_url.startswith("postgres"):
        pytest.skip("SQLite has no decimal type")
    query = "select 'a' as id, 'a@example.org' as email, 'de' as locale, 1.200 as amount"
    harness.configure(subject=AMOUNT, source=Query(harness.database_url, query)).sync("report")
    assert harness.run_tick("05:31") == ["a 1,2"]


def test_dates_and_types_apply_to_data_columns(harness, import_csv):
    harness.configure(subject="{{ data.seen | format_date }} {{ data.area + data.line }}")
    options = {"dates": "dmy", "types": {"Area Code": "text"}, "map": {"Area Code": "data.area"}}
    import_csv("Seen;Area Code;Line", "a;03/04/2027;30;12", **options)
    assert harness.run_tick("05:31") == ["April 3, 2027 3012"]


def test_render_and_channels_get_the_cells_as_plain_strings(harness, import_csv):
    harness.configure(render=lambda due: Email(repr([(key, type(cell)) for key, cell in due.data.items()]), "a"))
    import_csv("amount", "a;1.200", decimal=",", types={"amount": "number"})
    assert harness.run_tick("05:31") == ["[('amount', <class 'str'>)]"]
    assert harness.received[0].data == next(iter(harness.book.schedules("report"))).data == {"amount": "1.200"}


@pytest.mark.parametrize(
    ("cell", "options", "pattern"),
    [
        ("n/a", {"types": {"cell": "bool"}}, "line 2: cell 'n/a': is declared as bool"),
        ("NaN", {"types": {"cell": "number"}}, "line 2: cell 'NaN': is not a number"),
        ("1.200", {"types": {"cell": "number"}}, "line 2: cell '1.200': is ambiguous"),
        ("1.5", {"types": {"cell": "number"}, "decimal": ","}, "line 2: cell '1.5': does not match --decimal"),
        ("03/04/2027", {"types": {"cell": "date"}}, "line 2: cell '03/04/2027': is ambiguous"),
        ("soon", {"types": {"cell": "date"}}, "line 2: cell 'soon': give a real date"),
        ("1", {"types": {"cel": "bool"}}, "matches no data column; did you mean 'cell'"),
        ("1", {"types": {"cell": "integer"}}, "text, bool, number, date"),
        ("1", {"decimal": ";"}, "decimal ';'"),
    ],
)
def test_import_rejects_cell_or_option_that_is_invalid(harness, import_csv, cell, options, pattern):
    with pytest.raises(InvalidInput, match=pattern):
        import_csv("cell", f"a;{cell}", **options)
