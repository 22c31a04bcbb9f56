"""`duebook set` changes only the options that it is given."""

CONFIGURATION = """
database = "sqlite:///duebook.db"
channels.mail = { type = "smtp", url = "smtp://127.0.0.1:1025", sender = "reports@example.org" }
notices.report = { channel = "mail", when = "daily", at = "07:30", subject = "Report", text = "Hello" }
"""


def test_set_keeps_omitted_options(run_cli, tmp_path):
    def run_set(*options):
        return run_cli("set", "report", "a@example.org", *options, "--json").records[0]

    (tmp_path / "duebook.toml").write_text(CONFIGURATION)
    saved = run_set("--tz", "Asia/Tokyo", "--locale", "fr", "--data", "name=Zoé")
    expected = saved | {"to": "new@example.org", "locale": None, "data": {"name": "Zoé", "plan": "pro"}}
    assert run_set("--to", "new@example.org", "--locale", "", "--data", "plan=pro") == expected
    assert run_set("--data", "{}") == expected | {"data": {}}
