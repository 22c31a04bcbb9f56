import csv
import io
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duebook import recurrence, sources
from duebook.errors import InvalidInput
from duebook.limits import DATA_BYTES, JSON_BYTES
from duebook.models import File, Schedule

ZOE = Schedule("report", "007", "zoe@example.org", "Europe/Paris", data={"first_name": "Zoé"})
HEADER, ROW = "id,to,tz,first_name", "007,zoe@example.org,Europe/Paris,Zoé"
OBJECT = json.dumps(
    {"id": "007", "Email": "zoe@example.org", "tz": "Europe/Paris", "firstName": "Zoé"}, ensure_ascii=False
)


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.csv", f"{HEADER}\n{ROW}", 2),
        ("a.csv", f"\ufeffUser ID,E-mail (required),Time Zone,First Name\r\n{ROW}\r\n", 2),
        ("a.csv", f"{HEADER}\r{ROW}\r", 2),
        ("a.csv", "sep=;\n" + f"{HEADER}\n{ROW}\n".replace(",", ";"), 3),
        ("a.csv", f"Learners, August, by email\nExported by:,me@example.org\n\n{HEADER}\n,,,\n{ROW}\n", 6),
        ("a.csv", f'{HEADER},,\n="007" , "zoe@example.org" ,Europe/Paris\xa0, Zoé,,note\n{HEADER},,\n', 2),
        ("a.txt", f"{HEADER}\n{ROW}\n".replace(",", "\t"), 2),
        ("a.jsonl", f"\ufeff\n{OBJECT}\n\n", 2),
        ("a.json", f"[\n{OBJECT}\n]", 1),
        ("a.json", "\ufeff" + json.dumps([json.loads(OBJECT)], indent=2).replace("\n", "\r\n"), 1),
        ("a.json", f"{OBJECT}\n", 1),
        ("a.json", f'{{"count": 1, "people": [{OBJECT}]}}', 1),
    ],
)
def test_format_variants_parse_to_the_same_schedule(read_file, name, content, line):
    assert [(row.line, row.schedule, row.error) for row in read_file(content, name)] == [(line, ZOE, None)]


@pytest.mark.parametrize(
    ("format", "content"), [(None, f"{HEADER}\n{ROW}\n"), ("jsonl", f"{OBJECT}\n"), ("json", f"[{OBJECT}]")]
)
def test_standard_input_is_read_and_left_open(monkeypatch, format, content):
    stdin = io.TextIOWrapper(io.BytesIO(content.encode()))
    monkeypatch.setattr("sys.stdin", stdin)
    assert [row.schedule for row in sources.read_rows(File("-", format=format), "report")] == [ZOE]
    assert not stdin.closed


@pytest.mark.parametrize("content", [f"{OBJECT}\n{OBJECT}\n", json.dumps([json.loads(OBJECT)], indent=2)])
def test_json_without_a_suffix_requires_the_format_option(read_file, content):
    with pytest.raises(InvalidInput, match="--format json"):
        read_file(content, "export")


def test_json_file_accepts_one_object_per_line(read_file):
    """This is the output format of `duebook schedules --json`."""
    rows = read_file(f"{OBJECT}\n{OBJECT}\n", "a.json")
    assert [(row.line, row.schedule) for row in rows] == [(1, ZOE), (2, ZOE)]


def test_json_object_with_an_address_is_not_unwrapped(read_file):
    (row,) = read_file('{"to": "a@example.org", "team": [{"to": "b@example.org"}]}', "a.json")
    assert (row.schedule.to, row.schedule.data) == ("a@example.org", {"team": [{"to": "b@example.org"}]})


def test_json_size_limit(read_file):
    content = f"[{OBJECT}]".encode().ljust(JSON_BYTES)
    assert [row.schedule for row in read_file(content, "a.json")] == [ZOE]
    with pytest.raises(InvalidInput, match=r"exceeds 64 MiB.*--format jsonl"):
        read_file(content + b" ", "a.json")


def test_csv_cell_limit_is_independent_of_the_process_wide_limit(read_file):
    original_limit = csv.field_size_limit(100)
    try:
        (row,) = read_file(f"to,note\na@example.org,{'x' * DATA_BYTES}\n")
        assert csv.field_size_limit() == 100
    finally:
        csv.field_size_limit(original_limit)
    assert len(row.schedule.data["note"]) == DATA_BYTES
    with pytest.raises(InvalidInput, match=r"line 2.*256 KiB"):
        read_file(f"to,note\na@example.org,{'x' * (DATA_BYTES + 1)}\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", f"{HEADER}\n{ROW}\n"), ("a.json", OBJECT), ("a.jsonl", OBJECT)],
    ids=["csv", "json", "jsonl"],
)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf8_file_requires_the_encoding_option(read_file, name, text, encoding):
    content = text.encode(encoding)
    with pytest.raises(InvalidInput, match="--encoding"):
        read_file(content, name)
    assert read_file(content, name, encoding=encoding)[0].schedule == ZOE


@pytest.mark.parametrize(
    ("name", "content", "options", "pattern"),
    [
        ("a.csv", "", {}, "empty"),
        ("a.csv", f"{ROW}\n", {}, "header"),
        ("a.csv", f"{ROW}\n{HEADER}\n{ROW}\n", {}, "line 1: row: is above"),
        ("a.csv", "id,name\n1,Zoé\n", {}, "COLUMN=to"),
        ("a.csv", "Email,E-mail\n", {}, "'Email' or 'E-mail'"),
        ("a.csv", "Email,Customer ID,Account ID\n", {}, "Customer ID=id"),
        ("a.csv", "Email,Start Date\n", {}, "Start Date=data"),
        ("a.csv", "Email,Due Date,Time\n", {}, "Time=at"),
        ("a.csv", f"{HEADER}\n", {"map": {"frist_name": "id"}}, "did you mean 'first_name'"),
        ("a.csv", f"{HEADER}\n", {"map": {"tz": "zone"}}, "COLUMN=FIELD"),
        ("a.csv", f"{HEADER}\n", {"encoding": "klingon"}, "klingon"),
        ("a.csv", 'to,name\na@example.org,"Al\nb@example.org,Bo\n', {}, "line 2.*quote"),
        ("a.csv", 'to,name\na@example.org,"Al\nb@example.org,"Bo\n', {}, "line 2.*quote"),
        ("a.csv", 'to,name\na@example.org,"Al', {}, "line 2.*quote"),
        ("a.json", f"[{OBJECT},\n{OBJECT}", {}, "truncated"),
        ("a.json", '[{"to": NaN}]', {}, "byte 8.*without NaN"),
        ("a.json", "[" * 100_000, {}, "invalid"),
        ("a.jsonl", f"{OBJECT}\n{OBJECT[:20]}", {}, "line 2.*truncated"),
        ("a.jsonl", '{"id": 1}\n', {}, "COLUMN=to"),
        ("a.jsonl", f"{OBJECT}\n", {"map": {"absent": "id"}}, "absent"),
        ("a.jsonl", f'{OBJECT}\n{{"boss_email": "b@example.org"}}\n', {}, "'Email' or 'boss_email'"),
        ("a.xlsx", f"{HEADER}\n", {}, "not an xlsx"),
        ("a.xls", "", {}, "save the sheet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_file_error_names_the_file_and_cause(read_file, name, content, options, pattern):
    with pytest.raises(InvalidInput, match=f"{name}.*{pattern}"):
        read_file(content, name, **options)


def test_missing_file_error_names_the_path(tmp_path):
    with pytest.raises(InvalidInput, match=r"absent\.csv.*No such file"):
        list(sources.read_rows(str(tmp_path / "absent.csv"), "report"))


def test_invalid_row_keeps_its_id_and_does_not_affect_other_rows(read_file):
    rows = read_file(
        'id,to,active,note\na,a@example.org,maybe,\nb,b@example.org,no,"two\nlines" \n'
        "c,c@example.org,yes,Doe, Jo\n1.2E+11,d@example.org\n"
    )
    actual = [(row.line, row.schedule.id, row.error and row.error.field) for row in rows]
    assert actual == [(2, "a", "active"), (3, "b", None), (5, "c", "row"), (6, None, "id")]
    assert (rows[1].schedule.active, rows[1].schedule.data) == (False, {"note": "two\nlines"})
    assert [bool(row.error) for row in read_file(f"oops\n[1]\n{OBJECT}\n", "a.jsonl")] == [True, True, False]


def test_columns_not_assigned_to_a_field_become_data(read_file):
    content = "ID,User ID,Email,Phone,Status,Language,Start Date\n1,2,a@example.org,+15550100,Late,Spanish,soon\n"
    (row,) = read_file(content, map={"start date": "data.joined"})
    data = {"user_id": "2", "phone": "+15550100", "status": "Late", "language": "Spanish", "joined": "soon"}
    assert row.schedule == Schedule("report", "1", "a@example.org", data=data)
    (row,) = read_file(content.replace("Spanish", "es-MX"), carries="sms", map={"Start Date": "data"})
    assert (row.schedule.to, row.schedule.locale, row.schedule.data["email"]) == ("+15550100", "es-MX", "a@example.org")


def test_inactive_status_requires_a_mapping(read_file):
    content = "Email,Status\na@example.org,Unsubscribed\n"
    assert "Status=active" in str(read_file(content)[0].error)
    assert read_file(content, map={"Status": "active"})[0].schedule.active is False
    assert read_file(content, map={"Status": "data"})[0].error is None


def test_opt_out_value_requires_a_mapping(read_file):
    content = "Email,Opted Out\na@example.org,Yes\nb@example.org,2026-08-14\nc@example.org,FALSE\nd@example.org,\n"
    assert [row.error and row.error.field for row in read_file(content)] == ["Opted Out", "Opted Out", None, None]
    assert not any(row.error for row in read_file(content, map={"Opted Out": "data"}))


def test_missing_mapped_key_does_not_fall_back_to_an_alias(read_file):
    rows = read_file(f'{{"parent": "a@example.org"}}\n{OBJECT}\n', "a.jsonl", map={"parent": "to"})
    assert [row.schedule.to for row in rows] == ["a@example.org", None]


def test_json_data_object_and_value_types_are_preserved(read_file):
    record = {"notice": "report", "id": 7, "to": "a@example.org", "tz": " ", "active": False, "next_due_at": None}
    (row,) = read_file(json.dumps(record | {"problem": None, "data": {"First Name": [1, None]}, "Plan": 2}), "a.jsonl")
    assert row.schedule == Schedule(
        "report", "7", "a@example.org", active=False, data={"First Name": [1, None], "plan": 2}
    )
    assert "other" in str(read_file(json.dumps(record | {"notice": "other"}), "a.jsonl")[0].error)


@pytest.mark.parametrize(
    ("cell", "dates", "expected"),
    [
        ("2027-03-04", "dmy", "2027-03-04"),
        ("2027/3/4", None, "2027-03-04"),
        ("2027-03-04 09:00:00 UTC", None, "2027-03-04T09:00:00Z"),
        ("03/04/2027", "dmy", "2027-04-03"),
        ("03/04/27", "mdy", "2027-03-04"),
        ("20.03.2027", None, "2027-03-20"),
        ("3/20/2027 12:05 AM", None, "2027-03-20T00:05:00"),
        ("20-Mar-27", None, "2027-03-20"),
        ("March 20, 2027 5pm", None, "2027-03-20T17:00:00"),
    ],
)
def test_date_formats_are_normalized(read_file, cell, dates, expected):
    (row,) = read_file(f'to,deadline\na@example.org,"{cell}"\n', dates=dates)
    assert (recurrence.normalize_moment(row.schedule.deadline, "deadline"), row.error) == (expected, None)


@pytest.mark.parametrize(("cell", "dates"), [("03/04/2027", None), ("27/03/20", None), ("3/20/2027", "dmy")])
def test_ambiguous_date_error_names_the_dates_option(read_file, cell, dates):
    (row,) = read_file(f"to,deadline\na@example.org,{cell}\n", dates=dates)
    assert cell in str(row.error) and "--dates dmy" in str(row.error)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_large_file_is_read_in_bounded_memory(tmp_path, name):
    row_count, note = 4000, "x" * 1000
    record = json.dumps({"to": "a@example.org", "note": note})
    contents = {
        "a.csv": "to,note\n" + f"a@example.org,{note}\n" * row_count,
        "a.jsonl": f"{record}\n" * row_count,
    }
    (tmp_path / name).write_text(contents[name])
    tracemalloc.start()
    try:
        assert (
            sum(row.schedule.data == {"note": note} for row in sources.read_rows(str(tmp_path / name), "report"))
            == row_count
        )
        assert tracemalloc.get_traced_memory()[1] < 1_500_000
    finally:
        tracemalloc.stop()


def test_read_table_does_not_map_columns_to_fields(tmp_path):
    (tmp_path / "log.csv").write_text("Old log\n\nRecipient;Sent At;Start Date\na@example.org;03/04/2027\n")
    row = {"recipient": "a@example.org", "sent_at": "03/04/2027", "start_date": ""}
    assert list(sources.read_table(str(tmp_path / "log.csv"))) == [(4, row)]


def test_version_changes_with_the_file_and_its_options(tmp_path):
    path = tmp_path / "a.csv"
    assert sources.get_version(str(path)) is None
    path.write_text("a")
    original_version = sources.get_version(str(path))
    assert original_version == sources.get_version(File(str(path))) != sources.get_version(File(str(path), dates="dmy"))
    (tmp_path / "new").write_text("b")
    (tmp_path / "new").replace(path)
    assert sources.get_version(str(path)) not in (original_version, None)


FRAGMENTS = [
    *'",;\t\n\r{}[]:\0 \\',
    "to",
    '"to"',
    "deadline",
    '"data"',
    '"id"',
    "at",
    "1e999",
    "31/02/2027",
    "a@b.c",
    "é",
]


@settings(max_examples=300)
@given(
    st.sampled_from(["csv", "json", "jsonl"]),
    st.sampled_from(["", "to,deadline,at,active,id,data\n", '[{"to":', '{"to":"a","deadline":']),
    st.lists(st.sampled_from(FRAGMENTS).map(str.encode) | st.binary(max_size=2), max_size=30),
)
def test_arbitrary_bytes_raise_only_invalid_input(tmp_path_factory, format, prefix, fragments):
    path = tmp_path_factory.getbasetemp() / f"fuzz.{format}"
    path.write_bytes(prefix.encode() + b"".join(fragments))
    try:
        assert all(row.line > 0 for row in sources.read_rows(str(path), "report"))
    except InvalidInput as error:
        assert path.name in str(error)
