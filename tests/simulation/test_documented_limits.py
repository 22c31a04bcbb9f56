import re
from pathlib import Path

from duebook import limits

GUARANTEES_PATH = Path(__file__).parents[2] / "docs" / "guarantees.md"
UNIT_SIZES = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def test_documented_limits_match_constants():
    rows = re.findall(r"\| ([\d,]+) ?(\w*)[^|]* \| `([A-Z_]+)` \|", GUARANTEES_PATH.read_text(encoding="utf-8"))
    documented = {name: int(number.replace(",", "")) * UNIT_SIZES.get(unit, 1) for number, unit, name in rows}
    assert documented == {name: value for name, value in vars(limits).items() if name.isupper()}
