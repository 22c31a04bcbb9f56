import csv
import io

import pytest

from duebook import limits
from duebook.errors import LedgerUnavailable
from duebook.models import InDoubt, Rejected
from duebook.results import DeliveryFilter
from tests.web.harness import DUE_LATER, DUE_NOW, quote_segment

SPECIAL_IDS = ["org/7/user:42", "zoé 李", "a//b/", "/lead", "100%25", "x/deliver", "a?b#c+d", " padded "]


def test_paths_accept_special_characters_in_ids_and_keys(server):
    for id in SPECIAL_IDS:
        assert server.request_json("PUT", f"/schedules/report/{quote_segment(id)}", DUE_NOW)["id"] == id
        assert server.request_json("GET", f"/schedules/report/{quote_segment(id)}")["id"] == id
    assert server.request_json("GET", "/schedules/report/org/7/user:42")["id"] == "org/7/user:42"
    server.book.scan()
    for queued in server.fetch_all("/deliveries", state="queued"):
        path = f"/deliveries/{quote_segment(queued['key'])}"
        assert server.request_json("GET", path) == queued
        assert server.request_json("POST", f"{path}/deliver")["state"] == "submitted"
        assert server.request_json("POST", f"{path}/deliver")["state"] == "submitted"
        assert server.request_json("GET", f"{path}/proof")["to"] == "zoe@example.org"
    assert sorted(message.id for message in server.sent) == sorted(SPECIAL_IDS)
    for id in SPECIAL_IDS:
        server.request_json("DELETE", f"/schedules/report/{quote_segment(id)}")
        server.assert_problem(404, "DELETE", f"/schedules/report/{quote_segment(id)}")


def test_schedule_response_is_a_valid_request_body(sqlite_server):
    saved = sqlite_server.request_json("PUT", "/schedules/report/a", DUE_LATER | {"data": {"name": "Zoé"}})
    assert sqlite_server.request_json("PUT", "/schedules/report/a", saved) == saved
    assert sqlite_server.request_json("POST", "/sync/report", [saved])["unchanged"] == 1
    assert sqlite_server.assert_problem(400, "PUT", "/schedules/report/b", saved)["field"] == "id"


@pytest.mark.parametrize("limit", [1, 3, 7, 100])
def test_pagination_returns_each_item_once(sqlite_server, limit):
    keys = sqlite_server.enqueue(*"abcdefg")
    sqlite_server.request_json("POST", "/import/report-2", [DUE_LATER | {"id": id} for id in "ab"])
    assert [delivery["key"] for delivery in sqlite_server.fetch_all("/deliveries", state="queued", limit=limit)] == keys
    assert "".join(schedule["id"] for schedule in sqlite_server.fetch_all("/schedules", limit=limit)) == "abcdefgab"
    assert (
        "".join(schedule["id"] for schedule in sqlite_server.fetch_all("/schedules", notice="report-2", limit=limit))
        == "ab"
    )
    sqlite_server.book.scan()
    assert [run["number"] for run in sqlite_server.fetch_all("/runs", limit=limit)] == [2, 1]


@pytest.mark.parametrize("field", [name for name in DeliveryFilter.__struct_fields__ if name != "keys"])
def test_filter_fields_work_in_queries_and_repair_bodies(sqlite_server, field):
    (key,) = sqlite_server.enqueue("a", tenant="north")
    cohort = sqlite_server.book.delivery(key).cohort
    matching, other = {
        "notice": ("report", "report-2"),
        "id": ("a", "b"),
        "tenant": ("north", "south"),
        "cohort": (cohort, "2020-01-01"),
        "since": (cohort, "2200-01-01"),
        "until": (cohort, "2020-01-01"),
        "state": ("failed", "expired"),
    }[field]
    sqlite_server.send_results["a"] = Rejected("mailbox full")
    sqlite_server.book.deliver(key)
    for value, expected_count in ((other, 0), (matching, 1)):
        filters = {"notice": "report", field: value}
        assert len(sqlite_server.fetch_all("/deliveries", **filters)) == expected_count
        assert sqlite_server.request_json("POST", "/retry", filters | {"yes": True}) == {"count": expected_count}


def test_cursor_stays_valid_after_its_page_is_sent(server):
    keys = server.enqueue(*"abcd")
    page = server.request_json("GET", "/deliveries", state="queued", limit=2)
    server.book.deliver(*keys[:2])
    remaining = server.fetch_all("/deliveries", state="queued", after=page["next"])
    assert [delivery["key"] for delivery in remaining] == keys[2:]


def test_import_is_atomic_and_bulk_removal_requires_confirmation(server):
    rows = [DUE_LATER | {"id": n} for n in range(30)]
    rows_with_error = [*rows, DUE_LATER | {"id": "x", "tz": "Mars/Olympus"}]
    problem = server.assert_problem(400, "POST", "/import/report", rows_with_error)
    assert "skip_invalid=true" in problem["detail"]
    assert "Mars/Olympus" in problem["problems"][0]
    assert server.request_json("POST", "/import/report", rows, dry_run=True)["added"] == 30
    assert server.fetch_all("/schedules") == []
    assert server.request_json("POST", "/import/report", rows_with_error, skip_invalid=True)["added"] == 30

    for subset in (rows[:2], []):
        assert "yes=true" in server.assert_problem(409, "POST", "/sync/report", subset)["detail"]
    assert server.assert_problem(400, "POST", "/sync/report")["field"] == "source"
    assert server.request_json("POST", "/sync/report", rows[:2], yes=True)["removed"] == 28


def test_calendar_routes_and_next_occurrences(sqlite_server, tmp_path):
    sqlite_server.request_json("PUT", "/calendars/school", {"weekdays": "mon-fri", "closed": ["2026-08-17"]})
    assert sqlite_server.request_json("GET", "/calendars") == {
        "school": sqlite_server.request_json("GET", "/calendars/school")
    }
    rule = {"when": "daily", "at": "07:30", "tz": "Europe/Paris", "calendar": "school", "after": "2026-08-14"}
    assert sqlite_server.request_json("GET", "/next", limit=2, **rule)["items"] == [
        "2026-08-14T07:30:00+02:00",
        "2026-08-18T07:30:00+02:00",
    ]
    assert (
        sqlite_server.assert_problem(400, "PUT", "/calendars/school", {"ics": str(tmp_path / "a.ics")})["field"]
        == "ics"
    )
    sqlite_server.request_json("DELETE", "/calendars/school")
    sqlite_server.assert_problem(404, "GET", "/calendars/school")


def test_repair_routes(server):
    server.send_results |= {"a": Rejected("no"), "b": Rejected("no"), "c": InDoubt("connection lost")}
    *_, unknown_key, submitted_key = server.enqueue(*"abcd")
    server.request_json("POST", "/tick")
    server.assert_problem(409, "POST", "/retry", {"notice": "report"})
    assert server.request_json("POST", "/retry", {"notice": "report", "yes": True}) == {"count": 2}
    assert server.assert_problem(400, "POST", "/resolve", {"keys": [unknown_key]})["field"] == "sent"
    assert server.request_json("POST", "/reconcile")["unknown"] == 1
    assert server.request_json("POST", "/resolve", {"keys": [unknown_key], "sent": True}) == {"count": 1}
    assert server.request_json("POST", "/send-again", {"keys": [submitted_key]}) == {"count": 1}
    server.request_json("POST", "/tick")
    assert "".join(sorted(message.id for message in server.sent)) == "aabbcdd"

    server.request_json("PUT", "/schedules/report-2/e", DUE_LATER | {"when": "daily", "start": "2020-01-01"})
    backfill = {"notice": "report-2", "since": "2024-01-01", "until": "2024-01-03"}
    server.assert_problem(409, "POST", "/backfill", backfill)
    assert server.request_json("POST", "/backfill", backfill | {"yes": True}) == {"count": 3}
    assert server.request_json("POST", "/restored", {"until": "2024-02-01T00:00:00Z"}) == {"count": 3}
    assert server.assert_problem(400, "POST", "/prune")["field"] == "retain"


def test_pause_and_resume(sqlite_server):
    sqlite_server.enqueue("a")
    sqlite_server.request_json("POST", "/pause", {"notice": "report"})
    assert sqlite_server.request_json("POST", "/tick")["submitted"] == 0
    sqlite_server.request_json("POST", "/resume")
    assert sqlite_server.request_json("POST", "/tick")["submitted"] == 1


def test_suppression_export_and_erasure_routes(server):
    server.enqueue("a/1")
    server.request_json("PUT", "/suppressions/Zoe@example.org")
    assert server.request_json("POST", "/tick")["skipped"] == 1
    assert [suppression["address"] for suppression in server.fetch_all("/suppressions")] == ["zoe@example.org"]
    assert server.request_json("GET", "/people/zoe@example.org")["deliveries"][0]["state"] == "skipped"
    assert server.request_json("DELETE", "/people/a%2F1") == {"count": 1}
    server.assert_problem(404, "GET", "/people/zoe@example.org")
    server.request_json("DELETE", "/suppressions/zoe@example.org")
    server.assert_problem(404, "DELETE", "/suppressions/zoe@example.org")


def test_proof_csv_escapes_formulas(sqlite_server):
    sqlite_server.enqueue("=1+1", *map(str, range(600)))
    rows = list(csv.DictReader(io.StringIO(sqlite_server.api.get("/proof.csv").text)))
    assert (len(rows), rows[0]["id"]) == (601, "'=1+1")
    assert [proof["key"] for proof in sqlite_server.fetch_all("/proof")] == [row["key"] for row in rows]
    sqlite_server.assert_problem(400, "GET", "/proof.csv", cohort="Tuesday")


def test_monitoring_and_preview_routes(server):
    server.send_results["a/1"] = Rejected("mailbox full")
    server.enqueue("a/1", "b")
    server.request_json("POST", "/tick")
    assert server.request_json("GET", "/status", notice="report")["totals"]["owed"] == 2
    assert [alert["alert"] for alert in server.fetch_all("/alerts")] == ["failed"]
    assert "mailbox full" in server.fetch_all("/explain/report/a%2F1")[0]["answer"]
    assert [burst["count"] for burst in server.request_json("GET", "/forecast", ahead="25h")["bursts"]] == [2]
    assert len(server.fetch_all("/load")[0]["hours"]) == 49
    assert "ok" in {finding["result"] for finding in server.fetch_all("/doctor")}
    assert 'duebook_alerts_firing{alert="failed"} 1' in server.api.get(f"{server.url}/metrics").text

    assert server.request_json("GET", "/preview/report/b")["message"]["subject"] == "Hello"
    server.request_json("POST", "/preview/report/b", {"send_to": "me@example.org"})
    assert [message.to for message in server.sent[2:]] == ["me@example.org"]


def test_problem_details_name_the_invalid_field(sqlite_server):
    schedule_path = "/schedules/report/a"
    for status, method, path, body, params, field, expected_detail in [
        (400, "PUT", schedule_path, DUE_NOW | {"deadlin": "x"}, {}, "deadlin", "did you mean 'deadline'?"),
        (400, "PUT", schedule_path, DUE_NOW | {"active": "yes"}, {}, "active", "expected `bool"),
        (400, "PUT", schedule_path, DUE_NOW | {"tz": "Europe/Pariss"}, {}, "tz", "Europe/Paris"),
        (400, "PUT", schedule_path, [], {}, "body", "expected `object`"),
        (400, "PUT", schedule_path, None, {}, "body", "JSON"),
        (400, "POST", "/import/report", [DUE_NOW, {"tenent": "x"}], {}, "[1].tenent", "did you mean 'tenant'?"),
        (400, "POST", "/import/report", [DUE_NOW], {"dryrun": 1}, "dryrun", "did you mean 'dry_run'?"),
        (400, "POST", "/send-again", {"notice": "report", "keys": [], "yes": True}, {}, "keys", ">= 1"),
        (400, "POST", "/retry", {"tenent": "x", "yes": True}, {}, "tenent", "did you mean 'tenant'?"),
        (400, "GET", "/deliveries", None, {"stat": "queued"}, "stat", "did you mean 'state'?"),
        (400, "GET", "/deliveries", None, {"state": "sent"}, "state", "sent"),
        (400, "GET", "/deliveries", None, {"limit": 0}, "limit", ">= 1"),
        (400, "GET", "/next", None, {"when": "daily"}, "tz", "missing"),
        (404, "PUT", "/schedules/reprot/a", DUE_NOW, {}, "notice", "did you mean 'report'?"),
        (404, "POST", "/deliveries/report:a:2026-08-14/deliver", None, {}, "key", "not in the ledger"),
    ]:
        problem = sqlite_server.assert_problem(status, method, path, body, **params)
        assert (problem.get("field"), expected_detail in problem["detail"]) == (field, True), problem
    assert sqlite_server.fetch_all("/schedules") == []


def test_oversized_and_malformed_bodies_are_rejected(sqlite_server):
    def post_import(content):
        return sqlite_server.api.post("/import/report", content=content).status_code

    oversized = b" " * (limits.REQUEST_BYTES + 1)
    assert post_import(oversized) == post_import(iter([oversized])) == 413
    for depth in (limits.DATA_DEPTH + 1, 100_000):
        assert (
            post_import(
                b'[{"to":"a@example.org","when":"every 1h","data":' + b'{"a":' * depth + b"1" + b"}" * depth + b"}]"
            )
            == 400
        )
    assert (
        "more than 1,000,000" in sqlite_server.api.post("/import/report", content=b"[" + b"{}," * 10**6 + b"{}]").text
    )
    assert post_import(b'[{"to": "\xff"}]') == post_import(b"[{") == 400


@pytest.mark.parametrize(("error", "status"), [(LedgerUnavailable, 503), (KeyError, 500)])
def test_server_errors_omit_personal_data(sqlite_server, monkeypatch, caplog, error, status):
    address = "zoe@example.org"

    def raise_error(*_):
        raise error(address)

    monkeypatch.setattr(sqlite_server.book, "export", raise_error)
    assert address not in str(sqlite_server.assert_problem(status, "GET", f"/people/{address}")) + caplog.text
