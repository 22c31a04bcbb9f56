import datetime as dt
import re

import pytest

from duebook import Duebook, Schedule

CONFIG = """
[channels.mail]
type = "folder"
path = "outbox"

[notices.report]
channel = "mail"
when = "daily"
at = "07:30"
tz = "UTC"
subject = "Report"
text = "Hello"
"""


@pytest.fixture
def cohorts(tmp_path):
    """Backfill 3 cohorts of 40 deliveries, and return their dates, oldest first."""
    (tmp_path / "duebook.toml").write_text(CONFIG)
    cohorts = [str(dt.datetime.now(dt.UTC).date() - dt.timedelta(days=age)) for age in (4, 3, 2)]
    book = Duebook.from_file(tmp_path / "duebook.toml")
    book.import_("report", [Schedule("report", f"u{n:02}", "zoe@example.org") for n in range(40)])
    assert book.backfill("report", cohorts[0], cohorts[-1], yes=True) == 120
    book.close()
    return cohorts


@pytest.mark.parametrize("options", [(), ("--until", "2999-01-01"), ("--state", "queued")])
def test_table_shows_the_latest_100_deliveries(run_cli, cohorts, options):
    stdout = run_cli("ledger", *options, env={"COLUMNS": "200"}).stdout
    keys = re.findall(r"report:\S+", stdout)
    assert len(keys) == 100 and "100 of the latest" in stdout
    if "--state" not in options:
        assert keys == [f"report:u{n:02}:{cohort}" for cohort in cohorts for n in range(40)][-100:]


def test_table_shows_every_delivery_of_a_small_cohort(run_cli, cohorts):
    stdout = run_cli("ledger", "--cohort", cohorts[1], env={"COLUMNS": "200"}).stdout
    assert re.findall(r"report:\S+", stdout) == [f"report:u{n:02}:{cohorts[1]}" for n in range(40)]
    assert "of the latest" not in stdout
