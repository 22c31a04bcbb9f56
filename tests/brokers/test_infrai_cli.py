"""`duebook infrai`, tested against the fake server."""

import json

import pytest

from duebook.cli import main
from tests.support.infrai import API_KEY

SECRET = "the-tick-secret"


@pytest.fixture
def run_infrai(infrai, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {"INFRAI_URL": infrai.url})
    (tmp_path / ".env").write_text(f"INFRAI_API_KEY={API_KEY}\nDUEBOOK_TICK_SECRET={SECRET}\n")

    def run_command(*arguments, exit_code=0):
        with pytest.raises(SystemExit) as raised:
            main(["infrai", *arguments])
        output = "".join(capsys.readouterr())
        assert raised.value.code == exit_code, output
        assert SECRET not in output and API_KEY not in output
        return output

    return run_command


def test_job_lifecycle(run_infrai, infrai):
    assert "Created" in run_infrai("create", "https://app.example.org")
    assert "already calls" in run_infrai("create", "https://app.example.org")
    job = json.loads(run_infrai("list", "--json"))
    assert (job["cron"], job["tz"], job["url"]) == ("*/5 * * * *", "UTC", "https://app.example.org/v1/tick")

    run_infrai("pause", job["id"])
    assert "paused" in run_infrai("list")
    run_infrai("resume", job["id"])
    assert json.loads(run_infrai("get", job["id"], "--json"))["state"] == "active"
    assert "timeout_seconds" in run_infrai("get", job["id"])

    assert "not run yet" in run_infrai("runs", job["id"])
    for _ in range(5):
        run_infrai("trigger", job["id"])
    assert len(run_infrai("runs", job["id"], "--json").splitlines()) == 5
    output = run_infrai("runs", job["id"], "--limit", "3")
    assert (output.count("succeeded"), "more runs" in output) == (3, True)

    run_infrai("delete", job["id"])
    assert "no jobs" in run_infrai("list")
    assert "CRON_NOT_FOUND" in run_infrai("get", job["id"], exit_code=1)


def test_callback_url_defaults_to_public_url(run_infrai, tmp_path):
    settings = 'public_url = "https://app.example.org"\n[channels.out]\ntype = "folder"\npath = "out"\n'
    (tmp_path / "duebook.toml").write_text(settings + '[notices.n]\nchannel = "out"\nsubject = "s"\ntext = "t"\n')
    assert json.loads(run_infrai("create", "--json"))["url"] == "https://app.example.org/v1/tick"


def test_invalid_input_exits_2_without_a_request(run_infrai, infrai, tmp_path):
    assert "public HTTPS" in run_infrai("create", "http://app.example.org", exit_code=2)
    assert "900" in run_infrai("create", "https://app.example.org", "--timeout", "901", exit_code=2)
    (tmp_path / ".env").unlink()
    assert "INFRAI_API_KEY" in run_infrai("list", exit_code=2)
    assert infrai.requests == []


def test_check_requires_no_api_key_and_exits_1_on_a_mismatch(run_infrai, infrai, tmp_path):
    (tmp_path / ".env").unlink()
    assert run_infrai("check").count("matches") == len(infrai.capabilities)
    del infrai.capabilities["queue.nack"]
    assert "does not list the capability" in run_infrai("check", exit_code=1)
