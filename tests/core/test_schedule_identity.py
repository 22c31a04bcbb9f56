"""Spellings of one address, and schedules that continue under a new id."""

from uuid import UUID

import pytest

from duebook import InvalidInput, Schedule
from duebook.channels import InDoubt
from duebook.db.suppressions import insert_suppressions
from duebook.util.addresses import canonicalize_address, normalize_recipient

SPELLINGS = [
    ("li@example.org", "Li@Example.ORG"),
    ("li@bücher.example", "li@xn--bcher-kva.example"),
    ("li@xn--bcher-kva.example", "LI@BÜCHER.example"),
    ("+442079460000", "+4402079460000"),
    ("+4402079460000", "+442079460000"),
]


@pytest.mark.parametrize(("first", "second"), [*SPELLINGS, ("+12025550123", "+1 (202) 555-0123")])
def test_spellings_have_one_canonical_form(first, second):
    assert canonicalize_address(first) == canonicalize_address(second)


def test_sharp_s_is_a_different_domain():
    assert canonicalize_address("li@straße.example") != canonicalize_address("li@strasse.example")


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        ("0044 020 7946 0000", "+442079460000"),
        ("+39 02 1234 5678", "+390212345678"),
        ("+7 800 123 4567", "+78001234567"),
    ],
)
def test_trunk_prefix_is_dropped_only_where_it_is_not_significant(number, expected):
    assert normalize_recipient(number, "sms") == expected


@pytest.mark.parametrize(("first", "second"), SPELLINGS[:3])
class TestAddressAsId:
    def test_second_spelling_in_one_input_is_repeated(self, harness, first, second):
        with pytest.raises(InvalidInput, match=r"line 2: id .* is repeated"):
            harness.book.import_("report", [Schedule("report", to=first), Schedule("report", to=second)])

    @pytest.mark.parametrize("method", ["import_", "sync"])
    def test_new_spelling_continues_the_schedule(self, harness, first, second, method):
        harness.configure(when="7d before deadline")
        harness.book.set(Schedule("report", to=first, deadline="2026-08-21"))
        assert len(harness.run_tick("05:31")) == 1
        changes = getattr(harness.book, method)("report", [Schedule("report", to=second, deadline="2026-08-21")])
        assert (changes.added, changes.changed, changes.removed) == (0, 1, 0)
        assert harness.run_tick("05:32") == []

    def test_set_and_remove_accept_either_spelling(self, harness, first, second):
        harness.book.set(Schedule("report", to=first))
        harness.book.set(Schedule("report", to=second))
        assert [(each.id, each.to) for each in harness.book.schedules()] == [(first, second)]
        assert harness.book.remove("report", second)


@pytest.mark.parametrize(("stored", "current"), SPELLINGS)
def test_hash_of_another_spelling_suppresses_and_can_be_lifted(harness, stored, current):
    """Format 1 hashed each address as it was written."""
    harness.add_schedules("a", to=current)
    with harness.book.database.write() as tx:
        insert_suppressions(tx, {harness.book.database.get_hasher(tx).hash_address(stored): "bounced"})
    assert harness.run_tick("05:31") == []
    assert [suppression.address for suppression in harness.book.suppressions()] == [current]
    assert harness.book.lift(current)
    assert harness.run_tick("2026-08-15T05:31:00Z") == ["a 2026-08-15"]


@pytest.mark.parametrize(("stored", "requested"), SPELLINGS[:3])
def test_erase_finds_another_spelling(harness, stored, requested):
    harness.add_schedules("a", to=stored)
    harness.book.erase(requested)
    assert list(harness.book.schedules()) == []


def test_second_spelling_above_the_saved_row_is_sent_once(harness, source):
    source.sync("email\nLi@example.org\n")
    source.sync("email\nli@example.org\nLi@example.org\n")
    assert harness.run_tick("05:31") == ["li@example.org 2026-08-14"]


@pytest.mark.parametrize("method", ["import_", "sync"])
def test_new_id_column_continues_the_schedules(harness, method):
    addresses = [f"u{index}@example.org" for index in range(30)]
    harness.book.import_("report", [Schedule("report", to=to) for to in addresses])
    harness.move_clock("05:31").scan()
    rows = [Schedule("report", index, to=to) for index, to in enumerate(addresses)]
    changes = getattr(harness.book, method)("report", rows)
    assert (changes.added, changes.changed, changes.withheld) == (0, 30, 0)
    assert harness.run_tick("05:32") == sorted(f"{index} 2026-08-14" for index in range(30))


def test_renumbered_siblings_are_matched_by_their_data(harness, source):
    source.sync("id,email,pupil\n1,parent@example.org,Ana\n2,parent@example.org,Li\n")
    harness.book.update("report", "1", active=False)
    source.sync("id,email,pupil\n8,parent@example.org,Li\n9,parent@example.org,Ana\n")
    assert harness.run_tick("05:31") == ["8 2026-08-14"]


def test_new_id_with_another_deadline_is_a_new_schedule(harness, source):
    source.sync("id,email,deadline\n1,a@example.org,2026-09-01\n")
    changes = source.sync("id,email,deadline\n2,a@example.org,2026-10-01\n")
    assert (changes.added, changes.removed) == (1, 1)


def test_two_ids_with_one_address_in_one_input_stay_separate(harness):
    harness.book.set(Schedule("report", to="a@example.org"))
    rows = [Schedule("report", "1", to="a@example.org"), Schedule("report", to="a@example.org")]
    assert harness.book.import_("report", rows).added == 1
    assert len(list(harness.book.schedules())) == 2


def test_send_in_doubt_is_not_replayed_under_a_new_id(harness, source):
    harness.configure(source=str(source.path), channel={"idempotent": True})
    source.sync("id,email\n1,a@example.org\n")
    harness.scripted_results["1"] = [InDoubt("timed out")]
    harness.run_tick("05:31")
    source.write("id,email\n2,a@example.org\n")
    harness.run_tick("07:00")
    assert len({outgoing.ref for outgoing in harness.attempted}) == 1


@pytest.mark.parametrize("id", [42.0, b"42"])
def test_float_and_bytes_ids_are_rejected(harness, id):
    with pytest.raises(InvalidInput, match=f"has the type {type(id).__name__}"):
        harness.book.set(Schedule("report", id, to="a@example.org"))


@pytest.mark.parametrize("id", [42, UUID(int=42)])
def test_integer_and_uuid_ids_become_text(harness, id):
    assert harness.book.set(Schedule("report", id, to="a@example.org")).id == str(id)
