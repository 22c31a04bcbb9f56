"""Opt-outs, damaged files and erased people in a source."""

import pytest

from duebook import InvalidInput, NeedsConsent, Schedule

FIRST_DUE, SECOND_DUE = "2026-08-14T05:31:00Z", "2026-08-15T05:31:00Z"


def build_csv(header, row_template, indexes):
    return "\n".join([header, *(row_template.format(index) for index in indexes), ""])


def list_blockers(harness, person):
    return " ".join(harness.book.explain("report", person)[0].standing)


def test_opt_out_blocks_its_schedule_until_the_row_changes(harness, source):
    source.sync("id,email,unsubscribed\na,a@example.org,\nb,b@example.org,\n")
    changes = source.sync("id,email,unsubscribed\na,a@example.org,yes\nb,b@example.org,\n", yes=True)
    assert (changes.invalid, changes.blocked) == (1, 1)
    assert harness.run_tick("05:31") == ["b 2026-08-14"]
    assert "opt-out" in list_blockers(harness, "a")
    source.write("id,email,unsubscribed\na,a@example.org,\nb,b@example.org,\n")
    assert harness.run_tick("05:40") == ["a 2026-08-14"]


def test_opt_out_wins_over_a_valid_row_with_the_same_address(harness, source):
    source.sync("email,unsubscribed\nA@example.org,yes\na@example.org,\nb@example.org,\n")
    assert harness.run_tick("05:31") == ["b@example.org 2026-08-14"]


def test_imported_opt_out_is_lifted_only_by_an_explicit_active(harness, tmp_path):
    harness.add_schedules("a")
    path = tmp_path / "update.csv"
    path.write_text("id,email,unsubscribed\na,a@example.org,yes\n")
    assert harness.book.import_("report", path, skip_invalid=True).blocked == 1
    path.write_text("id,email\na,new@example.org\n")
    harness.book.import_("report", path)
    assert harness.run_tick("05:31") == []
    harness.book.update("report", "a", active=True)
    assert harness.run_tick("05:32") == ["a 2026-08-14"]


@pytest.mark.parametrize(("remedy", "expected_count"), [("restore_rows", 12), ("confirm_removal", 0)])
def test_withheld_removals_are_blocked(harness, source, remedy, expected_count):
    source.sync(build_csv("email", "u{}@example.org", range(30)))
    source.write(build_csv("email", "u{}@example.org", range(18)))
    assert len(harness.run_tick("05:31")) == 18
    assert "missing from the source" in list_blockers(harness, "u29@example.org")
    if remedy == "restore_rows":
        source.write(build_csv("email", "u{}@example.org", range(30)))
    else:
        assert harness.book.sync("report", yes=True).removed == 12
    assert len(harness.run_tick("09:00")) == expected_count
    assert harness.execute_sql("SELECT * FROM duebook.blocks") == []


def test_max_removal_changes_the_removal_limit(harness):
    harness.configure(max_removal=0.5)
    schedules = [Schedule("report", to=f"u{index}@example.org") for index in range(100)]
    harness.book.sync("report", schedules)
    with pytest.raises(NeedsConsent):
        harness.book.sync("report", schedules[:49])
    assert harness.book.sync("report", schedules[:50]).removed == 50


@pytest.mark.parametrize("max_removal", [-0.1, 50, float("nan")])
def test_max_removal_must_be_a_fraction(harness, max_removal):
    with pytest.raises(InvalidInput, match=r"max_removal.*fraction"):
        harness.configure(max_removal=max_removal)


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("email", "u{0}@example.com"),
        ("id,email", "{0},u{0}@example.com"),
        ("email,id", "u{0}@example.com,{0}00"),
        ("email,balance", "u{0}@example.com,1250"),
    ],
)
def test_truncated_last_row_is_blocked_until_it_is_terminated(harness, source, header, row_template):
    content = build_csv(header, row_template, range(1, 4))
    source.sync(content)
    saved = list(harness.book.schedules())
    changes = source.sync(content[:-2])
    assert (changes.blocked, changes.added, changes.changed, changes.removed) == (1, 0, 0, 0)
    assert list(harness.book.schedules()) == saved
    assert len(harness.run_tick("05:31")) == 2
    source.write(content)
    harness.run_tick("05:40")
    assert harness.received[-1].to == "u3@example.com"


def test_consent_accepts_a_shortened_last_cell(harness, source):
    source.sync("id,email\na,a@example.com\n")
    assert source.sync("id,email\na,a@example.co", yes=True).changed == 1


def test_unterminated_row_may_shorten_another_cell(harness, source):
    source.sync("id,name,email\na,Anna,a@example.org\n")
    assert source.sync("id,name,email\na,Ann,a@example.org").changed == 1


def test_unterminated_row_is_ignored_with_withheld_removals(harness, source):
    source.sync(build_csv("email", "u{}@example.org", range(30)))
    source.write("email\nu0@example.org\nnew@example.co")
    assert harness.run_tick("04:00") + harness.run_tick("05:31") == ["u0@example.org 2026-08-14"]


@pytest.mark.parametrize("removed_at", ["05:29", "05:31"])
@pytest.mark.parametrize("when", ["daily", "30 7,19 * * *", "7d,1d before deadline"])
def test_row_that_returns_within_an_hour_loses_nothing(harness, source, when, removed_at):
    harness.configure(source=str(source.path), when=when, at=None if "*" in when else "07:30")
    content = build_csv("id,email,deadline", "{0},u{0}@example.org,2026-08-21", range(2))
    source.sync(content)
    source.write(content[: content.index("1,u1")])
    harness.run_tick(removed_at)
    source.write(content)
    harness.run_tick("06:20")
    assert [outgoing.id for outgoing in harness.received] == ["0", "1"]


def test_row_that_returns_after_an_hour_is_owed_nothing(harness, source):
    source.sync("email\na@example.org\nb@example.org\n")
    source.write("email\na@example.org\n")
    harness.run_tick("05:00")
    source.write("email\na@example.org\nb@example.org\n")
    assert harness.run_tick("06:01") == ["a@example.org 2026-08-14"]


def test_explicitly_removed_schedule_is_owed_nothing(harness):
    harness.add_schedules("a")
    harness.move_clock("05:20").remove("report", "a")
    harness.move_clock("05:45")
    harness.add_schedules("a")
    assert harness.run_tick("05:46") == []


def test_inactive_schedule_stays_inactive_when_its_row_returns(harness, source):
    source.sync("email\na@example.org\nb@example.org\n")
    harness.book.update("report", "b@example.org", active=False)
    source.sync("email\na@example.org\n")
    source.sync("email\na@example.org\nb@example.org\n")
    assert harness.run_tick("05:31") == ["a@example.org 2026-08-14"]


@pytest.mark.parametrize("remedy", ["correct_file", "confirm_change"])
def test_swapped_addresses_are_blocked(harness, source, remedy):
    content = build_csv("id,email", "{0},u{0}@example.org", range(4))
    source.sync(content)
    source.write("id,email\n0,u0@example.org\n1,u2@example.org\n2,U3@example.org\n3,u1@example.org\n")
    assert harness.run_tick("05:31") == ["0 2026-08-14"]
    assert "sync --yes" in harness.summary.trouble[0]
    if remedy == "correct_file":
        source.write(content)
    else:
        harness.book.sync("report", yes=True)
    assert len(harness.run_tick("05:40")) == 3
    expected = "u1@example.org" if remedy == "correct_file" else "u2@example.org"
    assert [outgoing.to for outgoing in harness.received if outgoing.id == "1"] == [expected]


def test_two_ids_may_exchange_addresses(harness, source):
    source.sync("id,email\n1,a@example.org\n2,b@example.org\n")
    assert source.sync("id,email\n1,b@example.org\n2,a@example.org\n").changed == 2


def test_erased_person_stays_erased_until_the_row_has_left_the_source(harness, source):
    source.sync("email\na@example.org\nb@example.org\n")
    harness.book.erase("a@example.org")
    assert source.sync("email\nA@example.org\nb@example.org\n").erased == 1
    assert source.sync("email,tz\na@example.org,Nowhere\nb@example.org,\n").invalid == 1
    assert source.sync("id,email\n1,a@example.org\n2,b@example.org\n").erased == 1
    assert harness.run_tick(FIRST_DUE) == ["2 2026-08-14"]
    source.sync("email\nb@example.org\n")
    assert source.sync("email\na@example.org\nb@example.org\n").added == 1
    assert len(harness.run_tick(SECOND_DUE)) == 2


def test_set_adds_an_erased_person_again(harness, source):
    source.sync("id,email\na,a@example.org\n")
    harness.book.erase("a")
    assert harness.book.import_("report", source.path).erased == 1
    harness.book.set(Schedule("report", "a", to="a@example.org"))
    assert source.sync("id,email\na,new@example.org\n").changed == 1


def test_explain_reports_a_rejected_row(harness, source):
    source.sync("id,email,tz\na,a@example.org,\n")
    source.sync("id,email,tz\na,a@example.org,Nowhere\nb,b@example.org,Nowhere\n")
    assert "line 2" in list_blockers(harness, "a")
    for person in "b", "B@example.org":
        (explanation,) = harness.book.explain("report", person)
        assert "line 3: tz" in explanation.answer
    source.sync("id,email,tz\na,a@example.org,\n")
    assert list_blockers(harness, "a") == ""
    with pytest.raises(InvalidInput, match="matches no schedule"):
        harness.book.explain("report", "b")


def test_record_of_a_rejected_row_holds_no_address(harness, source):
    source.sync("email,tenant\nzoe@example.org,north\n")
    source.sync("email,tenant\nzoe@example.org,south\nZoe@example.org,north\nzoe@example,north\n")
    (row,) = harness.execute_sql("SELECT * FROM duebook.rejected_rows")
    assert "zoe" not in str(row).lower()


def test_import_releases_a_schedule_whose_removal_was_withheld(harness):
    harness.add_schedules("a", "b")
    with pytest.raises(NeedsConsent):
        harness.book.sync("report", [])
    harness.add_schedules("a")
    harness.book.update("report", "b", locale="fr")
    assert harness.run_tick("05:31") == ["a 2026-08-14"]
