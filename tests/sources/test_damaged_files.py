import io
import zipfile

import pytest
from openpyxl import Workbook

from duebook import limits
from duebook.errors import InvalidInput


@pytest.mark.parametrize(
    ("last_line", "expected"),
    [
        ("b@example.org,Bo\n", [False, False]),
        ("b@example.org,Bo\r", [False, False]),
        ("b@example.org\n", [False, False]),
        ("b@example.org,B", [False, True]),
        ('b@example.org,"two\nlines"', [False, True]),
        ("b@example.co", [False]),
    ],
)
def test_unterminated_row_is_flagged_or_dropped(read_file, caplog, last_line, expected):
    rows = read_file(f"Email,Name,\na@example.org,Al\n{last_line}")
    assert [row.is_unterminated for row in rows] == expected
    assert ("line 3 is ignored" in caplog.text) == (len(expected) == 1)


def test_unterminated_flag_survives_the_check_mark_scan(read_file):
    assert [row.is_unterminated for row in read_file("Email,Active\na@example.org,x\nb@example.org,x")] == [False, True]


@pytest.mark.parametrize(
    ("name", "content", "pattern"),
    [
        ("a.csv", "to\n" + "ab," * limits.LINE_CHARACTERS, "exceeds 1,048,576 characters"),
        ("a.csv", "to\n" + f'"{"x" * 1000}\n",' * 1100, "exceeds 1,048,576 characters"),
        ("a.csv", "to\n" + "a," * limits.COLUMNS, "more than 16,384 cells"),
        ("a.jsonl", "\n" + "[" * (limits.LINE_CHARACTERS + 1), "exceeds 1,048,576 characters"),
    ],
    ids=["line", "multiline_row", "columns", "jsonl"],
)
def test_oversized_row_rejects_the_file(read_file, name, content, pattern):
    with pytest.raises(InvalidInput, match=f"line 2.*{pattern}"):
        read_file(content, name)


def build_workbook(extra_xml):
    workbook, original, result = Workbook(), io.BytesIO(), io.BytesIO()
    workbook.active.append(["Email"])
    workbook.active.append(["a@example.org"])
    workbook.save(original)
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", f"{extra_xml}</sheetData>".encode()))
    return result.getvalue()


def build_empty_rows(column, row_numbers):
    return "".join(f'<row r="{number}"><c r="{column}{number}" s="0"/></row>' for number in row_numbers)


def test_distant_empty_cell_is_ignored(read_file):
    rows = read_file(build_workbook(build_empty_rows("XFD", [100_000])), "a.xlsx")
    assert [row.schedule.to for row in rows] == ["a@example.org"]


@pytest.mark.parametrize(
    ("extra_xml", "pattern"),
    [
        (build_empty_rows("A", [2_000_000_000]), "beyond row 1,048,576"),
        (build_empty_rows("XFD", range(3, 3000)), "over 30,000,000 cells"),
        (" " * 17_000_000, "over 100 times its size"),
    ],
    ids=["rows", "cells", "compression"],
)
def test_oversized_workbook_is_rejected(read_file, extra_xml, pattern):
    with pytest.raises(InvalidInput, match=pattern):
        read_file(build_workbook(extra_xml), "a.xlsx")
