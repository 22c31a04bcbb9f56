"""test_django.py runs this inside the school example, both as a plain script and under Django's test runner."""

import django
import pytest

django.setup()

from django.core import mail  # noqa: E402
from django.core.management import CommandError, call_command  # noqa: E402
from django.db import connection, transaction  # noqa: E402
from django.db.backends.signals import connection_created  # noqa: E402
from django.test import SimpleTestCase, TestCase  # noqa: E402
from django.utils import timezone  # noqa: E402
from reports.models import School  # noqa: E402

from duebook import Email, InvalidInput, Notice, Schedule  # noqa: E402
from duebook.contrib.django import DjangoBook, DjangoMail  # noqa: E402


def count_schools(due):
    return Email(f"{School.objects.count()} schools", "sync")


async def acount_schools(due):
    return Email(f"{await School.objects.acount()} schools", "async")


book = DjangoBook(
    channels={"mail": DjangoMail()},
    notices={
        name: Notice(channel="mail", when="every 24h", tz="UTC", render=render)
        for name, render in (("sync", count_schools), ("async", acount_schools))
    },
)


def sign_up(id, **options):
    School.objects.bulk_create([School(name=id)])
    for notice in ("sync", "async"):
        book.set(Schedule(notice, id, to=f"{id}@example.org"), **options)


def list_schedule_ids():
    return [schedule.id for schedule in book.schedules("sync")]


class TransactionalTests(TestCase):
    def test_tick_sees_uncommitted_rows(self):
        sign_up("test", connection=connection)
        assert book.tick().submitted == 2
        assert [message.subject for message in mail.outbox] == ["1 schools"] * 2

    test_rows_do_not_leak_between_tests = test_tick_sees_uncommitted_rows

    def test_check_uses_the_orm_and_the_time_zone(self):
        def check(due):
            return {"count": School.objects.count(), "zone": timezone.get_current_timezone_name()}

        templates = {"subject": "{{ data.count }} {{ data.zone }}", "text": "Hello"}
        notice = Notice(channel="mail", when="every 24h", tz="Asia/Tokyo", check=check, **templates)
        checked_book = DjangoBook(channels={"mail": DjangoMail()}, notices={"checked": notice})
        School.objects.bulk_create([School(name="test")])
        checked_book.set(Schedule("checked", to="test@example.org"))
        checked_book.tick()
        assert [message.subject for message in mail.outbox] == ["1 Asia/Tokyo"]

    def test_rollback_discards_the_schedule(self):
        with transaction.atomic():
            sign_up("test")
            transaction.set_rollback(True)
        assert list_schedule_ids() == []


class NoDatabaseTests(SimpleTestCase):
    def test_production_ledger_is_inaccessible(self):
        with pytest.raises(AssertionError, match="not allowed"):
            book.set(Schedule("sync", to="stray@example.org"))


def main():
    with connection.schema_editor() as editor:
        editor.create_model(School)
    for options in ({"connection": connection}, {}):
        with transaction.atomic():
            sign_up("rolled-back", **options)  # also creates the ledger's tables
            transaction.set_rollback(True)
        with pytest.raises(InvalidInput, match="holds no ledger"):
            list_schedule_ids()
    with transaction.atomic():
        sign_up("kept", connection=connection)
    sign_up("removed", connection=connection)  # in autocommit
    assert list_schedule_ids() == ["kept", "removed"]

    book.scan()
    for rollback, expected_state in ((True, "queued"), (False, "skipped")):
        with transaction.atomic():
            book.remove("sync", "removed", connection=connection)
            book.set(Schedule("async", "removed", to="removed@example.org", active=False), connection=connection)
            transaction.set_rollback(rollback)
        assert [delivery.state for delivery in book.deliveries() if delivery.id == "removed"] == [expected_state] * 2

    opened_connections = []
    connection_created.connect(lambda connection, **_: opened_connections.append(connection), weak=False)
    assert book.tick().submitted == 2
    assert [each.connection for each in opened_connections] == [None, None]

    call_command("duebook", "ledger", "--json")
    with pytest.raises(CommandError):
        call_command("duebook", "pause", "mistyped")


if __name__ == "__main__":
    main()
