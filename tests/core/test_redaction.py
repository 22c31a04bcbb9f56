"""Secrets and message bodies stay out of output, logs and reprs on every failure path."""

import csv
import email
import email.policy
import io
import json
import logging
import stat

import pytest

from duebook import Alerts, Duebook, Email, Notice, Query, Schedule, Sms, channels
from duebook.cli import main
from duebook.models import Outgoing
from tests.support import providers
from tests.support.mail import HANG_UP, MailServer
from tests.support.providers import API_KEY, REPLIES, SIGNING_SECRET, Reply, StandIn
from tests.support.servers import find_free_port

SECRET, BODY = API_KEY, "marked-body-4471"
SENSITIVE_VALUES = SECRET, BODY, SIGNING_SECRET.removeprefix("whsec_")
NOTICE = {"channel": "out", "when": "daily", "at": "07:30", "tz": "UTC"}
BEFORE_DUE, AFTER_DUE = 1_786_672_800, 1_786_692_660  # 02:00 and 07:31 on 14 August 2026


@pytest.fixture
def run_cli(capsys, caplog, monkeypatch):
    """Return a function that runs a command and returns its exit code and its stdout, stderr and log text."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    caplog.set_level(logging.DEBUG, "duebook")

    def run_cli(*arguments, open_book=None):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments], open_book and open_book())
        output = "".join(capsys.readouterr()) + caplog.text
        caplog.clear()
        return exit_info.value.code, output

    return run_cli


def find_leaks(text):
    return [line for line in text.splitlines() if any(value in line for value in SENSITIVE_VALUES)]


def build_book_factory(tmp_path, channel, now=AFTER_DUE, **notice):
    def open_book():
        book = Duebook(
            f"sqlite:///{tmp_path}/d.db", channels={"out": channel}, notices={"r": Notice(**NOTICE, **notice)}
        )
        book.clock.move_to(now)
        return book

    return open_book


def collect_failure_output(run_cli, tmp_path, channel, **notice):
    """Attempt one send, which must fail, and return all output that is visible to an operator."""
    is_sms = channel.carries == "sms"
    notice = notice or ({"text": BODY} if is_sms else {"subject": "Report", "text": BODY})
    with build_book_factory(tmp_path, channel, BEFORE_DUE, **notice)() as book:
        book.set(Schedule("r", "a", to="+12025550123" if is_sms else "a@example.org", data={"note": BODY}))
    open_book = build_book_factory(tmp_path, channel, **notice)
    outputs = [
        run_cli("tick", "--budget", "1s", "--json", open_book=open_book)[1],
        run_cli("doctor", open_book=open_book)[1],
    ]
    for arguments in ("ledger", "runs", "status", "alerts", "explain r a", "proof"):
        outputs.append(run_cli(*arguments.split(), "--json", open_book=open_book)[1])
    with open_book() as book:
        (delivery,) = book.deliveries()
        assert delivery.state != "submitted" and delivery.reason  # the failure path ran
        return "\n".join([*outputs, book.metrics(), repr(book), repr(channel), repr(delivery)])


@pytest.mark.parametrize("status", [400, 401, 500])
@pytest.mark.parametrize("kind", REPLIES)
def test_api_key_echoed_by_a_provider_is_redacted(run_cli, tmp_path, kind, status):
    error_message = f"{SECRET} is refused"
    response_body = {
        "name": "error",
        "message": error_message,
        "Message": error_message,
        "errors": [{"message": error_message}],
    }
    with StandIn(Reply(status, response_body)) as server:
        assert find_leaks(collect_failure_output(run_cli, tmp_path, providers.channel(kind, server.url))) == []


@pytest.mark.parametrize("fault", ["disconnect", "connection refused"])
@pytest.mark.parametrize("kind", REPLIES)
def test_provider_connection_failure_leaks_nothing(run_cli, tmp_path, kind, fault):
    with StandIn(HANG_UP) as server:
        url = server.url if fault == "disconnect" else f"http://127.0.0.1:{find_free_port()}"
        assert find_leaks(collect_failure_output(run_cli, tmp_path, providers.channel(kind, url))) == []


@pytest.mark.parametrize("fault", ["550 5.7.1 no", "451 4.3.0 later", HANG_UP])
def test_smtp_message_rejection_leaks_nothing(run_cli, tmp_path, fault):
    with MailServer() as server:
        server.script("message", fault)
        assert find_leaks(collect_failure_output(run_cli, tmp_path, providers.channel("smtp", server.url))) == []


@pytest.mark.parametrize("fault", [f"554 {SECRET} is refused", HANG_UP, "220 ready, with no login to offer"])
def test_smtp_login_failure_leaks_nothing(run_cli, tmp_path, fault):
    with MailServer() as server:
        server.script("connect", *[fault] * 20)
        channel = providers.channel("smtp", server.url.replace("//", f"//me:{SECRET}@"))
        assert find_leaks(collect_failure_output(run_cli, tmp_path, channel)) == []


@pytest.mark.parametrize(
    "notice",
    [
        {"subject": "Report", "text": BODY + " {{ data.absent }}"},
        {"subject": "Report", "text": "{{ data.note.absent.deeper }}"},
        {"render": lambda due: BODY},
        {"render": lambda due: Email(subject="Report", text=BODY.encode())},
        {"render": lambda due: Email(subject="Report", text=BODY + "\ud800")},
        {"render": lambda due: Email(subject="Report", text=BODY, attachments=[(BODY, BODY)])},
        {"render": lambda due: Email(subject="Report", text=BODY, headers={"Bcc": "b@example.org"})},
    ],
)
def test_render_failure_leaks_nothing(run_cli, tmp_path, notice):
    assert find_leaks(collect_failure_output(run_cli, tmp_path, channels.Folder(tmp_path / "out"), **notice)) == []


@pytest.mark.parametrize(
    "text",
    [
        "{{ data.note | format_date }}",
        "{{ data.note | int }}",
        "{{ data[data.note] }}",
        "{{ date.fromisoformat(data.note) }}",
    ],
)
def test_offending_template_value_is_only_in_the_erasable_reason(run_cli, tmp_path, text):
    channel, notice = channels.Folder(tmp_path / "out"), {"subject": "Report", "text": text}
    with build_book_factory(tmp_path, channel, BEFORE_DUE, **notice)() as book:
        book.set(Schedule("r", "a", to="a@example.org", data={"note": BODY}))
    open_book = build_book_factory(tmp_path, channel, **notice)
    outputs = [run_cli(command, "--json", open_book=open_book)[1] for command in ("tick", "runs", "status", "alerts")]
    assert text in outputs[0]
    assert find_leaks("\n".join(outputs)) == []
    assert BODY in run_cli("explain", "r", "a", "--json", open_book=open_book)[1]
    with open_book() as book:
        book.erase("a@example.org")
    assert find_leaks(run_cli("proof", "--json", open_book=open_book)[1]) == []


@pytest.mark.parametrize(
    "settings",
    [
        'database = "postgresql://me:SECRET@127.0.0.1:PORT/db"',
        'database = "postgresql://127.0.0.1:PORT/db?password=SECRET&nonsense=1"',
        'database = "postgresql://me:SECRET%zz@127.0.0.1:PORT/db"',
        'database = "postgresql://me:SECRET@[127.0.0.1:PORT/db"',
        'database = "mysql://me:SECRET@127.0.0.1:PORT/db"',
        'database = "host=127.0.0.1 port=PORT password=SECRET"',
        'alerts = { heartbeat_url = "SECRET" }',
        'broker = { type = "rabbitmq", url = "amqp//me:SECRET@127.0.0.1:PORT" }',
        'channels.b = { type = "smtp", url = "smtp://me:SECRET/@127.0.0.1:PORT" }',
        'channels.b = { type = "smtp", url = "smtp://127.0.0.1:PORT", user = ["SECRET"] }',
        'channels.b = { type = "smtp", url = "smtp://127.0.0.1:PORT", pasword = "SECRET" }',
        'channels.b = { type = "smtp", url = "smtp://127.0.0.1:PORT", password = SECRET }',
        'channels.b = { type = "resend", base_url = "http://127.0.0.1:PORT", api_key = "SECRET " }',
        'channels.b = { type = "webhook", url = "http://127.0.0.1:PORT/SECRET", secret = "SECRET!" }',
        'notices.r.source = { database = "postgresql://me:SECRET@127.0.0.1:PORT/db", query = "select 1" }',
        'notices.r.source = { database = "postgresql://me:SECRET%zz@127.0.0.1:PORT/db", query = "select 1" }',
        'notices.r.source = { database = "mysql://me:SECRET@127.0.0.1:PORT/db", query = "select 1" }',
    ],
)
def test_invalid_settings_leak_nothing(run_cli, tmp_path, settings):
    lines = [settings.replace("SECRET", SECRET).replace("PORT", str(find_free_port()))]
    lines += ['channels.out = { type = "folder", path = "out" }']
    lines += [f'notices.r.{key} = "{value}"' for key, value in (NOTICE | {"subject": "s", "text": BODY}).items()]
    (config := tmp_path / "duebook.toml").write_text("\n".join(lines))
    results = [
        run_cli("--config", config, *arguments.split())
        for arguments in ("tick", "doctor", "runs --json", "alerts --json")
    ]
    assert any(exit_code for exit_code, _ in results)
    assert find_leaks("\n".join(output for _, output in results)) == []


@pytest.mark.parametrize(
    "value",
    [
        Query(f"postgresql://me:{SECRET}@127.0.0.1/db", "select 1"),
        Alerts(heartbeat_url=f"https://example.org/{SECRET}"),
        Email(subject="Report", text=BODY, html=BODY, attachments=[BODY.encode()]),
        Sms(BODY),
        Outgoing("r:a:2026-08-14", "0f", "r", "a", "2026-08-14", 0, "a@example.org", Sms(BODY), {}, SECRET),
    ],
    ids=lambda value: type(value).__name__,
)
def test_repr_omits_secrets_and_bodies(value):
    assert find_leaks(repr(value)) == []


def test_untrusted_text_is_escaped_and_files_are_owner_only(run_cli, tmp_path):
    id, name = "=cmd|[red]x", "<b>{{ 7*7 }}</b>\x1b[2J\r\nBcc: b@example.org"
    notice = {"subject": "{{ data.name }}", "html": "{{ data.name }}", "keep_message": True}
    with build_book_factory(tmp_path, channel := channels.Folder(tmp_path / "out"), BEFORE_DUE, **notice)() as book:
        book.set(Schedule("r", id, to="a@example.org", tenant="@SUM(1)", data={"name": name}))
    open_book = build_book_factory(tmp_path, channel, **notice)
    assert json.loads(run_cli("tick", "--json", open_book=open_book)[1].splitlines()[0])["submitted"] == 1

    (file,) = (tmp_path / "out").glob("*.eml")
    message = email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
    assert message["Bcc"] is None and "&lt;b&gt;{{ 7*7 }}" in message.get_body(("html",)).get_content()
    assert (
        id in run_cli("schedules", open_book=open_book)[1]
        and "\x1b" not in run_cli("preview", "r", id, open_book=open_book)[1]
    )
    (row,) = csv.DictReader(io.StringIO(run_cli("proof", "--csv", open_book=open_book)[1]))
    assert (row["id"], row["tenant"]) == (f"'{id}", "'@SUM(1)")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (file, *tmp_path.glob("d.db*"))} == {0o600}
