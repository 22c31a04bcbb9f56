"""Load duebook.toml into `Settings`."""

import dataclasses
import datetime as dt
import os
import re
import sys
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args, get_origin
lazy from pkgutil import resolve_name

import msgspec
lazy from dotenv import dotenv_values

from duebook import brokers, channels
from duebook.errors import NO_VALUE, InvalidInput, error_location, suggest_name
from duebook.models import Alerts, Calendar, File, HttpCheck, Notice, Query
from duebook.settings import Settings

type _Table = dict[str, Any]

_VARIABLE_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SECRET_KEY_PATTERN = "url|secret|user|password|token|key|database|options"
_PATH_KEYS = ("path", "text_file", "html_file", "ics", "ca_file")
_CALLABLE_KEYS = ("render", "call", "oauth_token")


def load_settings(path: Path) -> Settings:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        remedy = f"{error.strerror}; check the path (--config), or create a project with `duebook init`"
        raise InvalidInput("config", str(path), remedy) from None
    except UnicodeDecodeError:
        raise InvalidInput("config", str(path), "is not UTF-8; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput("config", str(path), f"is not valid TOML: {error}") from None
    with error_location(str(path)):
        return _SettingsParser(path.absolute().parent).parse_settings(table)


def read_dotenv(directory: Path) -> dict[str, str]:
    """Return the variables in the `.env` file of `directory`, if it has one."""
    if not (path := directory / ".env").is_file():
        return {}
    try:
        values = dotenv_values(path, encoding="utf-8-sig", interpolate=False)
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidInput(".env", NO_VALUE, f"cannot be read as UTF-8 text ({type(error).__name__})") from None
    return {name: value for name, value in values.items() if value is not None}


def import_object(field: str, reference: object, directory: Path) -> Any:
    """Import the `module:name` in `reference`. `directory` is first in `sys.path` only during the import."""
    if not isinstance(reference, str) or ":" not in reference:
        raise InvalidInput(field, reference, "must have the form module:name")
    sys.path.insert(0, str(directory))
    try:
        return resolve_name(reference)
    except InvalidInput:
        raise
    except Exception as error:
        raise InvalidInput(field, reference, f"cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        with suppress(ValueError):  # the imported module may have edited sys.path
            sys.path.remove(str(directory))


class _SettingsParser:
    """Converts TOML tables to settings objects. Paths and modules are resolved relative to `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._environment = read_dotenv(directory) | dict(os.environ)

    def parse_settings(self, table: _Table) -> Settings:
        return self._build_object(
            Settings,
            {"database": Settings().database} | table,
            channels=partial(_parse_sections, "channels", partial(self._build_plugin, channels)),
            notices=partial(_parse_sections, "notices", self._parse_notice),
            calendars=partial(_parse_sections, "calendars", partial(self._build_object, Calendar)),
            broker=partial(_parse_section, "broker", partial(self._build_plugin, brokers)),
            alerts=partial(_parse_section, "alerts", partial(self._build_object, Alerts)),
        )

    def _build_plugin(self, package: ModuleType, table: _Table) -> Any:
        """Build a channel or a broker. Its `type` is a key of `package.TYPES`, or the `module:Class` of a dataclass."""
        type_name = self._expand_variables("type", table.get("type", ""))
        options = {key: value for key, value in table.items() if key != "type"}
        if isinstance(type_name, str):
            if type_name in package.TYPES:
                return self._build_object(getattr(package, package.TYPES[type_name]), options)
            if ":" in type_name and dataclasses.is_dataclass(cls := import_object("type", type_name, self._directory)):
                return self._build_object(cls, options)  # type: ignore[arg-type]
        raise InvalidInput("type", type_name, suggest_name(str(type_name), package.TYPES))

    def _parse_notice(self, table: _Table) -> Notice:
        return self._build_object(Notice, table, source=self._parse_source, check=self._parse_check)

    def _parse_check(self, value: object) -> object:
        if isinstance(value, dict):
            with error_location("check"):
                is_http = value.keys() & {"url", "secret"}
                return self._build_object(HttpCheck, value) if is_http else self._build_object(Query, value)
        if not isinstance(value, str) or "/" in value:  # the error omits the value, because a URL may hold a secret
            remedy = 'must be "module:name", { database = "…", query = "…" } or { url = "…", secret = "whsec_…" }'
            raise InvalidInput("check", NO_VALUE, remedy)
        return import_object("check", self._expand_variables("check", value), self._directory)

    def _parse_source(self, value: object) -> File | Query:
        table = _require_table("source", {"path": value} if isinstance(value, str) else value)
        with error_location("source"):
            is_query = table.keys() & {"query", "database"}
            return self._build_object(Query, table) if is_query else self._build_object(File, table)

    def _build_object[T](self, cls: type[T], table: _Table, **parsers: Callable[[Any], Any]) -> T:
        """Instantiate `cls` from `table`. `parsers` overrides `_parse_value` for the keys that it names."""
        fields = _get_fields(cls)
        for key in table.keys() - fields.keys():
            raise InvalidInput("key", key, f"is not recognized; {suggest_name(key, fields)}")
        for key in (key for key, (_, is_required) in fields.items() if is_required and key not in table):
            raise InvalidInput(key, NO_VALUE, "is missing; add it")
        parsers = {key: partial(self._parse_value, key, fields[key][0]) for key in table} | parsers
        return cls(**{key: parsers[key](value) for key, value in table.items()})

    def _parse_value(self, key: str, field_type: Any, raw_value: object) -> Any:
        expanded = self._expand_variables(key, raw_value)
        if key in _CALLABLE_KEYS:
            return import_object(key, expanded, self._directory)
        try:
            # Environment variables are strings, so an expanded value may be coerced to the field's type.
            value = msgspec.convert(expanded, str if key in _PATH_KEYS else field_type, strict=expanded == raw_value)
        except msgspec.ValidationError as error:
            is_literal = get_origin(field_type) is Literal
            remedy = f"use one of {', '.join(get_args(field_type))}" if is_literal else str(error)
            reported_value = NO_VALUE if re.search(_SECRET_KEY_PATTERN, key) else raw_value
            raise InvalidInput(key, reported_value, remedy[0].lower() + remedy[1:]) from None
        if key in _PATH_KEYS:
            return str(self._directory / value)
        if key == "database" and value.startswith("sqlite:///") and ":memory:" not in value:
            return f"sqlite:///{self._directory / value.removeprefix('sqlite:///')}"
        return value

    def _expand_variables(self, key: str, value: object) -> object:
        def get_variable(match: re.Match[str]) -> str:
            if match[1] not in self._environment:
                raise InvalidInput(key, match[0], f"{match[1]} is not set; set it in the environment or in .env")
            return self._environment[match[1]]

        if isinstance(value, list):
            return [self._expand_variables(key, item) for item in value]
        if isinstance(value, dt.date | dt.time):  # unquoted TOML dates and times
            return value.isoformat()
        return _VARIABLE_REFERENCE.sub(get_variable, value) if isinstance(value, str) else value


def _parse_sections[T](name: str, parse: Callable[[_Table], T], tables: object) -> dict[str, T]:
    return {key: _parse_section(f"{name}.{key}", parse, table) for key, table in _require_table(name, tables).items()}


def _parse_section[T](name: str, parse: Callable[[_Table], T], value: object) -> T:
    table = _require_table(name, value)
    with error_location(name):
        return parse(table)


def _require_table(name: str, value: object) -> _Table:
    if not isinstance(value, dict):
        raise InvalidInput(name, NO_VALUE, f"must be a table, as in [{name}]")
    return value


def _get_fields(cls: Any) -> Mapping[str, tuple[Any, bool]]:
    """Map each field name of a struct or dataclass to its type and whether it is required."""
    if not dataclasses.is_dataclass(cls):
        return {field.name: (field.type, field.required) for field in msgspec.structs.fields(cls)}
    fields = (field for field in dataclasses.fields(cls) if field.init)
    return {field.name: (field.type, field.default is field.default_factory is dataclasses.MISSING) for field in fields}
