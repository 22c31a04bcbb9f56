"""`init` makes git ignore the secrets and the ledger, even if a .gitignore exists."""

import pytest

from duebook.demo.starter import write_project

PATTERNS = b".env\nduebook.db*\n.duebook.db.watermark\noutbox/\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", PATTERNS),
        (b"*.pyc", b"*.pyc\n" + PATTERNS),
        (b"# caf\xe9\r\n.env\r\n", b"# caf\xe9\r\n.env\r\nduebook.db*\n.duebook.db.watermark\noutbox/\n"),
        (PATTERNS, PATTERNS),
    ],
)
def test_missing_patterns_are_appended(tmp_path, content, expected):
    (tmp_path / ".gitignore").write_bytes(content)
    assert write_project(tmp_path / "duebook.toml")[".gitignore"] == (content != expected)
    assert (tmp_path / ".gitignore").read_bytes() == expected
