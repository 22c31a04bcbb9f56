"""Load a notice's templates for each locale."""

import re
from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

import msgspec

from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import Email, Message, Notice, Sms
from duebook.templates import locales
from duebook.templates.due import Due
from duebook.templates.engine import Template, read_template
from duebook.util.addresses import AddressKind

_SUBJECT_LINE = re.compile(r"Subject:[ \t]*(.*)\n{0,2}")


class Templates:
    """Compiles every template eagerly, so that errors surface at startup and not at send time."""

    def __init__(self, notice: Notice, carries: AddressKind) -> None:
        self._is_sms = carries == "sms"
        self._subjects = {} if notice.subject is None else {"": Template("subject", notice.subject)}
        texts = self._load_bodies("text", notice.text, notice.text_file)
        htmls = self._load_bodies("html", notice.html, notice.html_file)
        if carries == "email" and "" not in self._subjects:
            raise InvalidInput("subject", NO_VALUE, "is missing; an email needs subject and text, or render")
        if carries == "email" and not (texts or htmls):
            raise InvalidInput("text", NO_VALUE, "is missing; set text, text_file, html, html_file or render")
        if carries == "sms" and not texts:
            raise InvalidInput("text", NO_VALUE, "is missing; an SMS needs text, text_file or render")
        parts = self._subjects, texts, htmls
        self._get_parts = lru_cache(maxsize=1024)(lambda locale: [_select_template(part, locale) for part in parts])
        self.uses_since = any("since" in template.variables for part in parts for template in part.values())
        sources = [{locale: list(template.sources.values()) for locale, template in part.items()} for part in parts]
        self.fingerprint = sha256(msgspec.json.encode(sources, order="sorted")).hexdigest()

    def render(self, due: Due) -> Message:
        subject, text, html = self._get_parts(due.locale)
        if self._is_sms and text:
            return Sms(text.render(due).rstrip("\n"))
        return Email(
            subject.render(due) if subject else "",
            text.render(due) if text else None,
            html.render(due) if html else None,
        )

    def _load_bodies(self, field: str, inline_source: str | None, file: str | None) -> dict[str, Template]:
        """Return the templates of `field` by locale tag. The default has the tag ""."""
        is_html = field == "html"
        if file is None:
            return {} if inline_source is None else {"": Template(field, inline_source, is_html=is_html)}
        if inline_source is not None:
            raise InvalidInput(f"{field}_file", file, f"set either {field} or {field}_file, not both")
        bodies: dict[str, Template] = {}
        for locale, path in _find_translations(Path(file)):
            if locale in bodies:
                raise InvalidInput(f"{field}_file", path.name, f"has the same locale as {bodies[locale].name}")
            source = self._extract_subject(locale, path.name, read_template(f"{field}_file", path))
            bodies[locale] = Template(path.name, source, is_html=is_html, directory=path.parent)
        return bodies

    def _extract_subject(self, locale: str, name: str, source: str) -> str:
        """Register a leading "Subject:" line as the subject for `locale`, and return `source` without it."""
        if not (match := _SUBJECT_LINE.match(source)):
            return source
        template = Template(f"{name} (subject)", match[1])
        subject = self._subjects.setdefault(locale, template)
        if subject.sources[subject.name] != template.sources[template.name]:
            raise InvalidInput("subject", NO_VALUE, f"differs between {subject.name} and {name}; remove one")
        # Substitute a comment with as many lines, to preserve line numbers in errors.
        return "{#" + "\n" * match[0].count("\n") + "#}" + source[match.end() :]


def _select_template(templates: dict[str, Template], locale: str | None) -> Template | None:
    return next((templates[tag] for tag in locales.iter_fallback_tags(locale) if tag in templates), None)


def _find_translations(default_path: Path) -> Iterator[tuple[str, Path]]:
    """Yield `default_path`, then each sibling whose name adds a locale tag: report.fr.html for report.html."""
    yield "", default_path
    expected_parts = default_path.name.split(".")
    for path in sorted(default_path.parent.glob("*.*")):
        parts = path.name.split(".")
        for index in range(1, len(parts)):
            if parts[:index] + parts[index + 1 :] == expected_parts and locales.is_locale(parts[index]):
                yield locales.normalize_tag(parts[index]), path
                break
