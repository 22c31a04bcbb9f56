import pytest

from duebook.errors import InvalidInput
from duebook.keys import OccurrenceName, is_step, parse_key, parse_occurrence

DATE, INSTANT = "2026-08-14", "2026-08-14T05:30:00Z"


@pytest.mark.parametrize("resend_suffix", ["", "~v2.1"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (DATE, OccurrenceName("date", DATE, None, None)),
        (INSTANT, OccurrenceName("instant", DATE, INSTANT, None)),
        (f"{DATE}+3d", OccurrenceName("step", DATE, None, "+3d")),
        (f"{INSTANT}-90m", OccurrenceName("step", DATE, INSTANT, "-90m")),
    ],
)
def test_each_kind_of_name_is_parsed_alone_and_in_a_key(name, expected, resend_suffix):
    name += resend_suffix
    assert parse_occurrence(name) == expected
    assert is_step(name) == (expected.kind == "step")
    assert parse_key(f"report:a:b:{name}") == ("report", "a:b", name)


@pytest.mark.parametrize("name", ["", "today", f"{DATE}T05:30", f"{DATE}-7", f"{DATE}\n"])
def test_malformed_name_is_rejected(name):
    with pytest.raises(InvalidInput, match=r"^occurrence"):
        parse_occurrence(name)
