"""A `Duebook` for a Django project."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.utils import timezone, translation
from msgspec.structs import asdict, replace

from duebook import config_file
from duebook.app import Duebook
from duebook.channels.base import Channel
from duebook.contrib.django import databases
from duebook.errors import NO_VALUE, InvalidInput, error_location
from duebook.models import Notice
from duebook.templates import Due
from duebook.util.clock import Clock


class DjangoBook(Duebook):
    """A `Duebook` stored in the database alias `using`.

    Each `render` and `check` function can use the ORM, and runs with the schedule's language and time zone activated.
    """

    def __init__(
        self, *, channels: Mapping[str, Channel], notices: Mapping[str, Notice], using: str = "default", **settings: Any
    ) -> None:
        notices = {name: _wrap_callbacks(notice, using) for name, notice in notices.items()}
        database = databases.DjangoDatabase(using, settings.pop("clock", None) or Clock())
        super().__init__(database, channels=channels, notices=notices, **settings)
        self.using = using

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] = "duebook.toml", *, using: str = "default") -> Self:
        settings = asdict(config_file.load_settings(Path(path)))
        with error_location(str(path)):
            if settings.pop("database") != f"sqlite:///{Path(path).absolute().parent / 'duebook.db'}":
                raise InvalidInput("database", NO_VALUE, "comes from Django's settings; remove it")
            return cls(using=using, **settings)


def _wrap_callbacks(notice: Notice, using: str) -> Notice:
    callbacks = {"render": notice.render, "check": notice.check}
    return replace(notice, **{name: _wrap_callback(each, using) for name, each in callbacks.items() if callable(each)})


def _wrap_callback(callback: Callable[[Due], Any], using: str) -> Callable[[Due], Any]:
    def call_sync(due: Due) -> Any:
        with databases.use_orm(using), _activate_locale(due):
            return callback(due)

    async def call_async(due: Due) -> Any:
        orm_context = databases.use_orm(using)
        async with ThreadSensitiveContext():  # runs all of this callback's queries on one thread
            try:
                await sync_to_async(orm_context.__enter__)()
                with _activate_locale(due):
                    return await callback(due)
            finally:
                await sync_to_async(orm_context.__exit__)(None, None, None)

    return functools.wraps(callback)(call_async if inspect.iscoroutinefunction(callback) else call_sync)


@contextmanager
def _activate_locale(due: Due) -> Iterator[None]:
    language = translation.override(translation.to_language(due.locale)) if due.locale else nullcontext()
    with language, timezone.override(due.due_at.tzinfo):
        yield
