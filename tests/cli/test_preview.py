import datetime as dt

import pytest

from duebook import Duebook, Email, InvalidInput, Notice, NotReady, Schedule, Skip
from duebook.channels import Function, Smtp


def set_clock(book, instant):
    book.clock.move_to(dt.datetime.fromisoformat(instant).timestamp())
    return book


@pytest.fixture
def sent():
    return []


@pytest.fixture
def make_book(tmp_path, sent):
    books = []

    def make_book(
        database=f"sqlite:///{tmp_path}/duebook.db", channel=None, settings=None, schedule_fields=None, **notice
    ):
        templates = {} if "render" in notice else {"subject": "For {{ date }}", "text": "{{ since }} {{ data.name }}"}
        notice = Notice(**{"channel": "out", "when": "daily", "at": "07:30", "tz": "Europe/Paris"} | templates | notice)
        channels = {"out": channel or Function(sent.append, idempotent=True)}
        books.append(book := Duebook(database, channels=channels, notices={"n": notice}, **(settings or {})))
        schedule = Schedule("n", "u1", "real@example.org", data={"name": "A"}, **(schedule_fields or {}))
        set_clock(book, "2027-03-26T12:00Z").set(schedule)
        return book

    yield make_book
    for book in books:
        book.close()


def test_preview_matches_the_sent_message(make_book, database, sent):
    book = make_book(database)
    for due_at in ("2027-03-27T06:30Z", "2027-03-28T05:30Z"):
        preview = book.preview("n", "u1")
        set_clock(book, due_at).tick()
        assert (preview.key, preview.message, preview.due_at) == (
            sent[-1].key,
            sent[-1].message,
            dt.datetime.fromisoformat(due_at),
        )
    set_clock(book, "2027-03-31T06:00Z").tick()  # `since` spans the missed days
    assert book.preview("n", "u1", date="2027-03-31").message == sent[-1].message


def test_preview_selects_an_immediately_due_step_first(make_book):
    book = make_book(when="7d,1d before deadline", text="{{ days_left }}", schedule_fields={"deadline": "2027-03-29"})
    assert book.preview("n", "u1").message.text == "3"
    assert book.preview("n", "u1", date=dt.date(2027, 3, 28)).message.text == "1"
    with pytest.raises(InvalidInput, match="the next is on 2027-03-28"):
        book.preview("n", "u1", date="2027-03-27")


def test_copy_has_its_own_key_ref_and_unsubscribe_link(make_book, sent):
    book = make_book(settings={"public_url": "https://example.org"}, text="{{ unsubscribe_url }}")
    initial_state = book.export("u1"), book.runs()
    for _ in range(2):
        assert book.preview("n", "u1", send_to="Me <me@example.org>").sent_to == "me@example.org"
    assert (book.export("u1"), book.runs()) == initial_state
    set_clock(book, "2027-03-27T06:30Z").tick()

    *copies, original = sent
    assert [(outgoing.id, outgoing.to) for outgoing in copies] == [("me@example.org", "me@example.org")] * 2
    assert len({outgoing.key for outgoing in sent}) == len({outgoing.ref for outgoing in sent}) == 3
    assert book.unsubscribe(original.message.text.rpartition("/")[2], dry_run=True) == "n"
    for link in (copies[0].message.text, copies[0].unsubscribe_url):
        with pytest.raises(InvalidInput):
            book.unsubscribe(link.rpartition("/")[2])


def test_copy_must_match_redirect_to(make_book, sent):
    book = make_book(settings={"redirect_to": "qa@example.org"})
    with pytest.raises(InvalidInput, match="redirect_to"):
        book.preview("n", "u1", send_to="me@example.org")
    book.preview("n", "u1", send_to="qa@example.org")
    assert [outgoing.to for outgoing in sent] == ["qa@example.org"]


def test_rejected_copy_reports_the_reason(make_book, mail_server):
    mail_server.script("RCPT", "550 5.1.1 no such user")
    book = make_book(channel=Smtp(mail_server.url, sender="a@example.org"))
    preview = book.preview("n", "u1", send_to="me@example.org")
    assert (preview.sent_to, "5.1.1" in preview.problem, book.suppressions()) == (None, True, [])


@pytest.mark.parametrize(
    ("render", "outcome", "reason"),
    [
        (lambda due: Skip("no activity"), "skipped", "no activity"),
        (lambda due: NotReady(), "not ready", "not ready"),
        (lambda due: Email(due.data["absent"]), "failed", "absent"),
    ],
)
def test_no_copy_is_sent_without_a_rendered_message(make_book, sent, render, outcome, reason):
    preview = make_book(render=render).preview("n", "u1", send_to="me@example.org")
    assert (preview.outcome, reason in preview.reason, sent) == (outcome, True, [])


CONFIG = """
[channels.mail]
type = "folder"
path = "outbox"
[notices.n]
channel = "mail"
when = "daily"
at = "07:30"
subject = "For {{ date }}"
text = "Hello {{ data.name }}, since {{ since }}"
"""
CASE = 'date = 2027-03-28\nto = "a@example.org"\ntz = "Europe/Paris"\ndata = { name = "Zoé" }\n'


@pytest.fixture
def fixture_directory(tmp_path):
    (tmp_path / "duebook.toml").write_text(CONFIG)
    (directory := tmp_path / "cases").mkdir()
    (directory / "spring.toml").write_text(CASE)
    return directory


def test_fixtures_are_saved_and_then_compared(run_cli, fixture_directory, tmp_path):
    arguments = "preview", "n", "--fixtures", fixture_directory
    assert "--update" in run_cli(*arguments, exit_code=1).stdout
    run_cli(*arguments, "--update")
    assert (fixture_directory / "spring.expected").read_text().endswith("Hello Zoé, since 2027-03-27 07:30:00+01:00\n")
    run_cli(*arguments)
    (tmp_path / "duebook.toml").write_text(CONFIG.replace("Hello", "Hi"))
    stdout = run_cli(*arguments, exit_code=1).stdout
    assert "-Hello Zoé" in stdout and "+Hi Zoé" in stdout
    assert not (tmp_path / "duebook.db").exists()


def test_fixture_is_not_saved_after_a_check_or_render_failure(fixture_directory, tmp_path):
    (fixture_directory / "nameless.toml").write_text(CASE.replace("name =", "other ="))
    (fixture_directory / "checks.py").write_text(
        "def check_short(message, due):\n    assert len(message.text) < 5\n"
        "def check_named(message, due):\n    return due.data['name'] in message.subject\n"
        "def check_passing(message, due):\n    return True\n"
    )
    nameless, spring = Duebook.from_file(tmp_path / "duebook.toml").preview_fixtures(
        "n", fixture_directory, update=True
    )
    assert "data.name" in nameless.problems[0]
    assert spring.problems == ["check_short: assert len(message.text) < 5", "check_named returned False"]
    assert not list(fixture_directory.glob("*.expected"))


@pytest.mark.parametrize(
    ("case", "expected_error"),
    [
        (CASE + "locael = 'fr'", "did you mean 'locale'"),
        (CASE.replace("date = 2027-03-28", ""), "date: is missing"),
        (CASE.replace("2027-03-28", "7"), "date 7"),
        (CASE.replace('"Europe/Paris"', "5"), "tz 5"),
        (CASE + "at = [", "TOML"),
    ],
)
def test_error_names_the_invalid_fixture(fixture_directory, tmp_path, case, expected_error):
    (fixture_directory / "spring.toml").write_text(case)
    with pytest.raises(InvalidInput, match=f"spring.toml.*{expected_error}"):
        Duebook.from_file(tmp_path / "duebook.toml").preview_fixtures("n", fixture_directory)


def test_preview_rejects_invalid_arguments(run_cli, fixture_directory, tmp_path):
    assert "holds no cases" in run_cli("preview", "n", "--fixtures", "absent", exit_code=2).stderr
    run_cli("preview", "n", "--fixtures", fixture_directory, "--send-to", "me@example.org", exit_code=2)
    assert "holds no ledger" in run_cli("preview", "n", "u1", exit_code=2).stderr
    assert not (tmp_path / "duebook.db").exists()
