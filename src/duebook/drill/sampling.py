"""Build a `NoticeModel` from a project: a notice's settings, its calendars and a sample of its schedules."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from duebook.app import Duebook
from duebook.context import AppContext
from duebook.drill.model import CHANNEL_NAME, PLACEHOLDER_ADDRESS, Finding, NoticeModel
from duebook.errors import InvalidInput
from duebook.models import Schedule
from duebook.notice_config import NoticeConfig
from duebook.preview import messages
from duebook.preview.calendars import load_calendars
from duebook.recurrence.calendar_checks import remove_ambiguities
from duebook.scheduling.source_sync import read_stable_rows
from duebook.scheduling.validation import validate_schedule
from duebook.util import async_bridge

_MAX_SCANNED_SCHEDULES = 100_000
_MAX_SAMPLES = 40
_PLACEHOLDER_TEMPLATES = frozendict(subject="Drill", text="{{ key }}", text_file=None, html=None, html_file=None)


def build_model(book: Duebook, name: str) -> tuple[NoticeModel, Finding]:
    """Return the model of notice `name`, and the result of rendering its templates."""
    context = AppContext(book.settings, book.database)
    config = context.get_notice(name)
    real_samples = _sample_schedules(book, config)
    samples = real_samples or [_synthesize_schedule(config)]
    address = "+12025550100" if config.channel.carries == "sms" else PLACEHOLDER_ADDRESS
    model = NoticeModel(
        name=name,
        notice=replace(
            config.notice, channel=CHANNEL_NAME, source=None, render=None, check=None, shadow=False, live_tenants=()
        ),
        carries=config.channel.carries,
        calendars={
            name: remove_ambiguities(calendar)
            for name, calendar in load_calendars(book.settings, book.database).items()
        },
        samples=[replace(sample, id="drill", to=address, start=None, end=None) for sample in samples],
        now=int(book.clock.now()),
        has_public_url=bool(book.settings.public_url),
    )
    finding = _check_templates(context, config, model, is_synthetic=not real_samples)
    if finding.result != "ok":
        model = replace(model, notice=replace(model.notice, **_PLACEHOLDER_TEMPLATES))
    return model, finding


def _sample_schedules(book: Duebook, config: NoticeConfig) -> list[Schedule]:
    """Return one schedule per time zone, then one per distinct timing or locale, up to `_MAX_SAMPLES`."""
    by_zone: dict[str | None, Schedule] = {}
    by_variant: dict[tuple[object, ...], Schedule] = {}
    for schedule in islice(_read_schedules(book, config), _MAX_SCANNED_SCHEDULES):
        zone = schedule.tz or config.defaults.tz
        if schedule.active is not False and (zone not in by_zone or len(by_variant) < _MAX_SAMPLES):
            by_zone.setdefault(zone, schedule)
            by_variant.setdefault((zone, schedule.when, schedule.at, schedule.calendar, schedule.locale), schedule)
    samples = {id(schedule): schedule for schedule in (*by_zone.values(), *by_variant.values())}
    return list(samples.values())[: max(len(by_zone), _MAX_SAMPLES)]


def _read_schedules(book: Duebook, config: NoticeConfig) -> Iterator[Schedule]:
    """Yield the ledger's schedules or, if it has none yet, the valid rows of the notice's source."""
    saved = None
    for saved in book.schedules(config.name) if book.database.exists() else ():
        yield Schedule(*(getattr(saved, field) for field in Schedule.__struct_fields__))
    if saved is None and config.notice.source:
        yield from (row.schedule for row in read_stable_rows(config, config.notice.source) if not row.error)


def _synthesize_schedule(config: NoticeConfig) -> Schedule:
    zone, when, at = (
        config.defaults.tz or "Europe/Paris",
        config.defaults.when or "daily",
        config.defaults.at or "09:00",
    )
    return Schedule(config.name, tz=zone, when=when, at=at, deadline="2030-01-01" if "deadline" in when else None)


def _check_templates(context: AppContext, config: NoticeConfig, model: NoticeModel, *, is_synthetic: bool) -> Finding:
    if config.notice.render:
        reason = "`render` may have side effects, so placeholder text is sent; test it with `duebook preview`"
        return Finding(model.name, "templates", "not run", "", reason)
    if config.check:
        reason = "the drill does not run `check`, whose values the templates may use; test them with `duebook preview`"
        return Finding(model.name, "templates", "not run", "", reason)
    previews = [preview for sample in model.samples if (preview := _render_sample(context, config, model, sample))]
    errors = [preview.reason for preview in previews if preview.outcome == "failed"]
    if not previews or (errors and is_synthetic):
        reason = "no schedule has an upcoming occurrence, so placeholder text is sent"
        return Finding(model.name, "templates", "not run", "", reason)
    observed = f"{len(previews) - len(errors)} rendered" + (f"; {errors[0]}" if errors else "")
    return Finding(model.name, "templates", "failed" if errors else "ok", f"{len(previews)} rendered", observed)


def _render_sample(
    context: AppContext, config: NoticeConfig, model: NoticeModel, sample: Schedule
) -> messages.Preview | None:
    try:
        schedule = model.make_schedule(sample, model.now)
        occurrence = next(model.iterate_occurrences(schedule), None)
    except InvalidInput:  # the scenarios report invalid schedules
        return None
    draft = occurrence and messages.Draft(config, validate_schedule(schedule, config), occurrence, model.now)
    return async_bridge.run_sync(messages.render_preview(context, draft)) if draft else None
