"""The Django app. Its `post_migrate` receiver creates and upgrades the ledger."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_migrate
from django.utils.module_loading import import_string

from duebook.contrib.django import databases
from duebook.contrib.django.book import DjangoBook
from duebook.errors import NO_VALUE, InvalidInput


class DuebookConfig(AppConfig):  # type: ignore[misc]
    name = "duebook.contrib.django"
    label = "duebook"

    def ready(self) -> None:
        databases.record_production_databases()
        post_migrate.connect(_migrate_ledger, sender=self)


def get_project_book() -> DjangoBook:
    remedy = 'set it to the dotted path of a DjangoBook, as in DUEBOOK = "reports.book.book"'
    if not isinstance(path := getattr(settings, "DUEBOOK", None), str):
        raise InvalidInput("settings.DUEBOOK", NO_VALUE, remedy)
    if not isinstance(book := import_string(path), DjangoBook):
        raise InvalidInput("settings.DUEBOOK", path, remedy)
    return book


def _migrate_ledger(using: str, **kwargs: Any) -> None:
    if (book := get_project_book()).using == using:
        book.migrate()
