"""PATCH changes only the fields in its body."""

PATH = "/schedules/report/a"


def test_patch_keeps_omitted_fields_and_clears_null_ones(sqlite_server):
    body = {
        "to": "a@example.org",
        "tz": "Asia/Tokyo",
        "when": "daily",
        "at": "07:30",
        "locale": "fr",
        "data": {"name": "Zoé"},
    }
    saved = sqlite_server.request_json("PUT", PATH, body)
    changes = {"to": "new@example.org", "locale": None}
    assert sqlite_server.request_json("PATCH", PATH, changes) == saved | changes
    assert sqlite_server.assert_problem(400, "PATCH", PATH, {"tz": "Nowhere"})["field"] == "tz"


def test_patch_does_not_create_a_schedule(sqlite_server):
    assert sqlite_server.assert_problem(404, "PATCH", PATH, {"to": "a@example.org"})["field"] == "id"
