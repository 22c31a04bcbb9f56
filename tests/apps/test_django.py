import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.conf import settings
from django.test import override_settings

from duebook import Attachment, Email
from duebook.channels import Accepted, Deferred, Down, InDoubt, Outgoing, Rejected, Throttled
from duebook.contrib.django import DjangoMail
from tests.channels.helpers import send_messages
from tests.support.mail import HANG_UP

MANAGE = ("python", "manage.py")


@pytest.fixture
def school_project(copy_example, database):
    project = copy_example("school")
    shutil.copy(Path(__file__).with_name("django_project.py"), project.directory)
    project.env["DJANGO_SETTINGS_MODULE"] = "settings"
    if (url := urlsplit(database)).scheme == "postgresql":
        project.env |= {"PGDATABASE": url.path[1:], "PGHOST": url.hostname, "PGPORT": str(url.port)}
        project.env["PGUSER"] = url.username
    return project


def test_transactions_and_orm_outside_the_test_runner(school_project, mail_server):
    school_project.run("python", "django_project.py")
    assert (mail_server.recipients(), mail_server.subjects()) == (["kept@example.org"] * 2, ["2 schools"] * 2)


def test_django_runner_uses_only_the_test_database(school_project, mail_server):
    assert "Ran 8 tests" in school_project.run(*MANAGE, "test", "reports", "django_project")
    assert "Ran 1 test" in school_project.run(*MANAGE, "test", "django_project.NoDatabaseTests")
    assert "holds no ledger" in school_project.run(*MANAGE, "duebook", "schedules", exit_code=2)
    assert mail_server.connections == 0


def test_school_readme_commands(school_project):
    readme_lines = (school_project.directory / "README.md").read_text().splitlines()
    school_project.run(*MANAGE, "migrate")
    school_project.run("sh", "-c", next(line[2:] for line in readme_lines if "manage.py shell" in line))
    output = school_project.run(*MANAGE, "duebook", "schedules", "--json", "--settings", "settings")
    assert json.loads(output)["calendar"] == "school-1"


@pytest.fixture
def send(mail_server):
    if not settings.configured:
        settings.configure()

    def send(message=Email("Hello", "Text")):  # noqa: B008
        outgoing = Outgoing(
            "n:i:o", "abc123", "n", "i", "o", 0, "zoe@example.org", message, {}, "https://example.org/u"
        )
        return send_messages(DjangoMail(), outgoing)[0]

    options = {"host": "127.0.0.1", "port": mail_server.port}
    mailers = {"default": {"BACKEND": "django.core.mail.backends.smtp.EmailBackend", "OPTIONS": options}}
    with override_settings(MAILERS=mailers, DEFAULT_FROM_EMAIL="Zé <app@example.org>"):
        yield send


def test_mail_backend_sends_all_parts_and_headers(send, mail_server):
    result = send(Email("Été\nchaud", "Text", "<p>Html</p>", attachments=[Attachment("a.pdf", b"\xff\0")]))
    (message,) = mail_server.messages()
    assert result == Accepted("<abc123@example.org>") == Accepted(message["Message-ID"])
    assert (message["Subject"], message["From"]) == ("Été chaud", "Zé <app@example.org>")
    assert message["List-Unsubscribe"] == "<https://example.org/u>"
    assert [part.get_content() for part in message.walk() if not part.is_multipart()] == [
        "Text\r\n",  # Django ends each text part with a line break
        "<p>Html</p>\r\n",
        b"\xff\0",
    ]


@pytest.mark.parametrize(
    ("stage", "reply", "expected_type"),
    [
        ("connect", HANG_UP, Down),
        ("MAIL", "530 5.7.0 Authentication required", Down),
        ("MAIL", "421 4.7.0 Slow down", Throttled),
        ("RCPT", "450 4.2.0 Greylisted", Deferred),
        ("RCPT", "550 5.1.1 No such user", Rejected),
        ("message", "554 5.7.1 Spam", Rejected),
        ("message", HANG_UP, InDoubt),
    ],
)
def test_mail_backend_classifies_smtp_replies(send, mail_server, stage, reply, expected_type):
    mail_server.script(stage, reply)
    assert type(send()) is expected_type
    assert len(mail_server.accepted) == (expected_type is InDoubt)
