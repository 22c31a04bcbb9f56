def run_tick(harness, day, utc_time="06:00", *, url=None, **configuration):
    """Tick in August 2026 with a new `Duebook`, as a new process would. Return the subjects received."""
    harness.close()
    harness.database_url = url or harness.database_url
    harness.configure(**configuration)
    subjects = harness.run_tick(f"2026-08-{day}T{utc_time}:00Z")
    harness.close()
    return subjects


def get_alerts(harness):
    return {alert.alert: alert for alert in harness.book.alerts()}


def assert_sends_normally(harness, day, **options):
    assert run_tick(harness, day, **options) == [f"a 2026-08-{day}"]
    assert (harness.summary.trouble, get_alerts(harness)) == ([], {})


def assert_is_blocked(harness, day, **options):
    assert run_tick(harness, day, **options) == []
    assert "duebook adopt --yes" in harness.summary.trouble[0]
    assert get_alerts(harness)["stuck"].command == "duebook adopt --yes"
