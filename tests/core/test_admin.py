"""Repairs, provider events, reconciliation, unsubscribes, erasure and retention."""

import csv
import itertools
from dataclasses import dataclass

import pytest

from duebook import InvalidInput, NeedsConsent, NotFound, Schedule
from duebook.channels import Accepted, Channel, Deferred, Function, InDoubt, ProviderEvent, Rejected
from duebook.csv_export import generate_csv_lines

KEY = "report:a:2026-08-14"
PUBLIC_URL_SETTINGS = {"public_url": "https://duebook.example.org"}


def test_cohort_retry_requires_confirmation_and_is_recorded_in_history(harness):
    harness.configure(expire_after="1h")
    harness.add_schedules("a", "b")
    harness.run_tick("09:00")
    with pytest.raises(NeedsConsent, match="2 deliveries"):
        harness.book.retry(cohort="2026-08-14")
    assert harness.run_tick("09:01") == []
    assert harness.book.retry(cohort="2026-08-14", yes=True) == 2
    assert len(harness.run_tick("09:02")) == 2
    assert next(harness.book.proofs()).history[0].kind == "retry"


def test_retry_excludes_submitted_and_unknown_deliveries(harness):
    harness.add_schedules("a", "b")
    harness.scripted_results["a"] = [InDoubt("lost")]
    harness.run_tick("05:31")
    assert harness.book.retry(notice="report", yes=True) == 0
    with pytest.raises(InvalidInput, match="duebook resolve"):
        harness.book.retry(keys=[KEY])
    with pytest.raises(NotFound):
        harness.book.retry(keys=["report:nobody:2026-08-14"])
    with pytest.raises(InvalidInput, match="name some"):
        harness.book.retry(yes=True)
    assert harness.book.send_again(keys=[], notice="report", yes=True) == 0


@pytest.mark.parametrize(("sent", "expected_count"), [(True, 0), (False, 2)])
def test_resolve_selects_deliveries_by_state(harness, sent, expected_count):
    harness.add_schedules("a", "b")
    harness.scripted_results = {"a": [InDoubt("lost")], "b": [InDoubt("lost")]}
    harness.run_tick("05:31")
    assert harness.book.resolve(state="unknown", sent=sent, yes=True) == 2
    assert len(harness.run_tick("05:40")) == expected_count
    assert set(harness.get_states().values()) == {"submitted"}


def test_only_send_again_resends_and_its_key_has_a_version_and_counter(harness):
    harness.add_schedules("a")
    harness.run_tick("05:31")
    harness.configure(version=2, subject="new {{ date }}")
    assert harness.run_tick("05:40") == []
    assert [harness.book.send_again(keys=[KEY]) for _ in range(2)] == [1, 0]
    assert harness.run_tick("05:41") == ["new 2026-08-14"]
    assert harness.book.send_again(cohort="2026-08-14") == 1
    harness.run_tick("05:42")
    assert [each.key for each in harness.received] == [KEY, f"{KEY}~v2.1", f"{KEY}~v2.2"]
    assert len({each.ref for each in harness.received}) == 3


def test_restore_marks_deliveries_due_before_the_cutoff_as_unknown(harness):
    harness.add_schedules("queued", at="07:00")
    harness.add_schedules("unscanned", at="10:00")
    harness.add_schedules("later", at="18:00")
    harness.move_clock("05:01").scan()  # the backup is taken here
    assert harness.move_clock("13:00").restored("2026-08-14T13:00:00Z") == 2
    assert harness.run_tick("13:05") + harness.run_tick("16:01") == ["later 2026-08-14"]
    assert [delivery.id for delivery in harness.book.deliveries(state="unknown")] == ["queued", "unscanned"]


@pytest.mark.parametrize("kinds", list(itertools.permutations(["accepted", "delivered", "bounced"])))
def test_provider_events_are_idempotent_and_order_independent(harness, kinds):
    harness.add_schedules("a")
    harness.scripted_results["a"] = [InDoubt("lost")]
    harness.run_tick("05:31")
    for kind in kinds * 2:
        event = ProviderEvent(kind=kind, ref=harness.attempted[0].ref, provider_id="p1", dead_address=kind == "bounced")
        assert harness.book.record_events(event) == 1
    (proof,) = harness.book.proofs()
    assert (proof.state, proof.provider_id, len(proof.history)) == ("bounced", "p1", 3)
    assert [each.address for each in harness.book.suppressions()] == ["a@example.org"]


def test_provider_event_can_arrive_before_the_send_result(harness):
    def send(outgoing):
        harness.book.record_events(ProviderEvent(kind="delivered", ref=outgoing.ref))
        return "p1"

    harness.configure(Function(send))
    harness.add_schedules("a")
    harness.run_tick("05:31")
    delivery = harness.book.delivery(KEY)
    assert (delivery.state, delivery.provider_id, delivery.to, delivery.attempts) == (
        "confirmed",
        "p1",
        "a@example.org",
        1,
    )


@dataclass
class LookupChannel(Channel):
    """`send` returns `InDoubt` for `in_doubt_ids`, and `lookup` finds only `found_ids`."""

    in_doubt_ids: str = ""
    found_ids: str = ""
    looks_up = confirms = True

    async def send(self, outgoing):
        return InDoubt("lost") if outgoing.id in self.in_doubt_ids else Accepted(f"p-{outgoing.id}")

    async def lookup(self, ref, to):
        return Accepted("found") if to[0] in self.found_ids else None


def test_provider_event_without_a_ref_is_matched_by_provider_id(harness):
    harness.configure(LookupChannel())
    harness.add_schedules("a")
    harness.run_tick("05:31")
    unrelated_event = ProviderEvent(kind="delivered", ref="2026-08-14-1-" + "0" * 24, provider_id="other")
    assert harness.book.record_events(ProviderEvent(kind="complained", provider_id="p-a"), unrelated_event) == 1
    assert harness.book.suppressions()[0].reason == "the recipient complained"


def test_reconcile_resolves_only_deliveries_found_by_lookup(harness):
    harness.configure(channel := LookupChannel(in_doubt_ids="ab"))
    harness.add_schedules("a", "b")
    harness.run_tick("05:31")
    channel.found_ids = "a"
    assert harness.book.reconcile().found == 1
    assert harness.get_states() == {"a 2026-08-14": "submitted", "b 2026-08-14": "unknown"}


def test_reconcile_replays_to_an_idempotent_channel(harness):
    harness.configure({"idempotent": True}, max_attempts=1)
    harness.add_schedules("a")
    harness.scripted_results["a"] = [InDoubt("lost")]
    harness.run_tick("05:31")
    assert harness.book.reconcile().replayed == 1
    assert harness.run_tick("05:32") == ["a 2026-08-14"]
    assert harness.attempted[0] == harness.attempted[1]


@pytest.mark.parametrize(("required", "expected_count"), [(False, 0), (True, 1)])
def test_unsubscribe_skips_queued_deliveries_and_persists_after_import_and_erasure(harness, required, expected_count):
    harness.configure(settings=PUBLIC_URL_SETTINGS)
    harness.add_schedules("a")
    harness.run_tick("05:31")
    token = harness.received[0].unsubscribe_url.rpartition("/")[2]
    with pytest.raises(NotFound):
        harness.book.unsubscribe(token.replace("report", "other"))
    harness.configure(settings=PUBLIC_URL_SETTINGS, required=required)
    harness.move_clock("2026-08-15T05:31:00Z").scan()
    harness.book.unsubscribe(token)
    assert len(harness.run_tick("2026-08-15T05:32:00Z")) == expected_count
    harness.book.erase("a")
    harness.add_schedules("again", to="A@Example.org")
    assert len(harness.run_tick("2026-08-16T05:31:00Z")) == expected_count


def test_erase_removes_personal_data_and_causes_no_resend(harness):
    harness.configure(keep_message=True, text="Dear {{ data.name }}", subject="Report")
    harness.add_schedules("zz-id", to="zz-mail@example.org", data={"name": "zz-name"})
    harness.scripted_results["zz-id"] = [Rejected("zz-mail@example.org is full")]
    harness.run_tick("05:31")
    harness.run_tick("2026-08-15T05:31:00Z")
    export = harness.book.export("ZZ-mail@example.org")
    assert [each.message and each.message["text"] for each in export.deliveries] == [None, "Dear zz-name"]
    assert harness.book.erase("zz-mail@example.org") == 1
    for table in (
        "schedules",
        "plans",
        "deliveries",
        "outcomes",
        "outbox",
        "messages",
        "history",
        "provider_message_ids",
        "runs",
    ):
        assert "zz-" not in str(harness.execute_sql(f"SELECT * FROM duebook.{table}"))
    harness.book.set(Schedule("report", "zz-id", to="zz-id@example.org", at="18:00", data={"name": "back"}))
    assert harness.run_tick("2026-08-15T16:01:00Z") == []
    assert len(harness.run_tick("2026-08-16T16:01:00Z")) == 1


def test_former_address_is_exported_and_erased_independently_of_its_schedule(harness):
    harness.add_schedules("a", "b", to="old@example.org")
    harness.run_tick("05:31")
    harness.add_schedules("a", to="new@example.org")
    harness.run_tick("2026-08-15T05:31:00Z")
    export = harness.book.export("OLD@example.org")
    assert [saved.id for saved in export.schedules] == ["b"]
    assert sorted(proof.key for proof in export.deliveries) == [KEY, "report:b:2026-08-14", "report:b:2026-08-15"]
    assert harness.book.erase("OLD@example.org") == 2
    assert [delivery.to for delivery in harness.book.deliveries(notice="report", id="a")] == [None, "new@example.org"]
    assert list(harness.execute_sql("SELECT * FROM duebook.former_addresses")) == []
    with pytest.raises(NotFound):
        harness.book.export("old@example.org")
    assert harness.run_tick("2026-08-16T05:31:00Z") == ["a 2026-08-16"]


def dump_tables(harness):
    tables = ("schedules", "outcomes", "outbox", "history", "messages", "provider_message_ids")
    return str([harness.execute_sql(f"SELECT * FROM duebook.{table}") for table in tables])


@pytest.mark.parametrize("sent_first", [False, True])
def test_erasing_a_former_address_keeps_the_retry_to_the_new_address(harness, sent_first):
    harness.add_schedules("a", to="old@example.org")
    harness.scripted_results["a"] = [Deferred("450 <Old@example.org> is busy")]
    harness.run_tick("05:31")
    harness.add_schedules("a", to="new@example.org")
    if sent_first:
        harness.run_tick("05:40")
    assert harness.book.erase("old@example.org") == 1
    assert "old@" not in dump_tables(harness).lower()
    harness.run_tick("05:45")
    assert [outgoing.to for outgoing in harness.received] == [harness.book.delivery(KEY).to] == ["new@example.org"]


def test_former_address_cannot_be_erased_during_a_replay(harness):
    harness.configure({"idempotent": True})
    harness.add_schedules("a", to="old@example.org")
    harness.scripted_results["a"] = [InDoubt("no answer")]
    harness.run_tick("05:31")
    harness.add_schedules("a", to="new@example.org")
    with pytest.raises(InvalidInput, match=f"{KEY}, which is being sent"):
        harness.book.erase("old@example.org")
    harness.run_tick("05:40")
    assert harness.book.erase("old@example.org") == 1
    assert "old@" not in dump_tables(harness)


def test_bounce_from_an_erased_address_neither_restores_it_nor_suppresses_the_new_address(harness):
    harness.add_schedules("a", to="old@example.org")
    harness.run_tick("05:31")
    harness.add_schedules("a", to="new@example.org")
    harness.book.erase("old@example.org")
    bounce = ProviderEvent(kind="bounced", ref=harness.received[0].ref, dead_address=True, detail="550 old@example.org")
    assert harness.book.record_events(bounce) == 1
    assert "old@" not in dump_tables(harness)
    assert harness.run_tick("2026-08-15T05:31:00Z") == ["a 2026-08-15"]


def test_prune_keeps_unknown_deliveries_and_pruned_ones_cannot_be_backfilled(harness):
    harness.configure(settings={"retain": "7d"}, when="weekly on fri", keep_message=True)
    harness.add_schedules("a", "b")
    harness.scripted_results["b"] = [InDoubt("lost")]
    harness.run_tick("05:31")
    harness.run_tick("2026-08-22T12:00:00Z")
    assert harness.get_states() == {"b 2026-08-14": "unknown", "a 2026-08-21": "submitted", "b 2026-08-21": "submitted"}
    assert harness.book.backfill("report", "2026-08-10", yes=True) == 0


def test_proof_csv_escapes_formulas(harness):
    harness.add_schedules("=1+1", to="a@example.org", tenant="@SUM(A1)")
    harness.run_tick("05:31")
    (row,) = csv.DictReader(generate_csv_lines(harness.book.proofs()))
    assert (row["id"], row["tenant"], row["to"], len(row["digest"])) == ("'=1+1", "'@SUM(A1)", "a@example.org", 64)


def test_cohort_retry_excludes_shadow_deliveries_that_would_have_expired(harness):
    harness.configure(shadow=True, expire_after="1h")
    harness.add_schedules("a")
    harness.run_tick("09:00")
    assert "would have expired" in harness.book.delivery(KEY).reason
    assert harness.book.retry(cohort="2026-08-14", yes=True) == 0


def test_message_stored_for_a_retry_is_in_the_export_but_not_the_proof(harness):
    harness.add_schedules("a")
    harness.scripted_results["a"] = [ConnectionError("POST https://me:pw@api.example.org/send?api_key=hunter2 failed")]
    harness.run_tick("05:31")
    (proof,) = harness.book.proofs()
    assert proof.message is None and proof.reason.endswith("https://***@api.example.org/send?*** failed")
    assert harness.book.export("a").deliveries[0].message["text"] == "Hello"


@pytest.mark.parametrize("notice", [None, "report"])
def test_suppression_with_an_empty_reason_blocks_sending(harness, notice):
    harness.add_schedules("a", "b")
    assert harness.book.suppress("a@example.org", notice=notice, reason="")
    assert harness.run_tick("05:31") == ["b 2026-08-14"]
    assert harness.book.delivery(KEY).state == "skipped"
