"""The schedules and the configuration that a case runs."""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import Any

from duebook import Schedule, upcoming

DAY_SECONDS = 86_400
# No schedule is due from 16:00 to 20:00 UTC, so exactly one occurrence of each is between SAVED_AT and TICK_AT.
SAVED_AT = datetime.fromisoformat("2026-08-13T17:00:00Z").timestamp()
TICK_AT = SAVED_AT + DAY_SECONDS
ZONES = (
    "America/Los_Angeles", "America/New_York", "America/Sao_Paulo", "Europe/London",
    "Europe/Paris", "Asia/Kolkata", "Asia/Tokyo", "Australia/Sydney",
)  # fmt: skip
_TENANTS = [f"t{index}" for index in range(5000)]
_CUMULATIVE_TENANT_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_TENANTS) + 1)))  # Zipf's law

NO_OP_CHANNEL = frozendict(type="function", call="bench.callbacks:discard_message")
TEMPLATES = frozendict(subject="Your report", text="Hello {{ data.name }}")


def build_schedule(index: int, **fields: Any) -> Schedule:
    return Schedule("report", f"u{index}", f"u{index}@example.org", data={"name": f"Reader {index}"}, **fields)


def generate_varied_schedules(count: int, **fields: Any) -> Iterator[Schedule]:
    """Yield schedules with a seeded random zone, tenant and minute from 06:00 to 08:59, overridden by `fields`."""
    rng = random.Random(1)
    for index in range(count):
        (tenant,) = rng.choices(_TENANTS, cum_weights=_CUMULATIVE_TENANT_WEIGHTS)
        local_time = f"{rng.randrange(6, 9):02}:{rng.randrange(60):02}"
        yield build_schedule(index, **{"tz": rng.choice(ZONES), "at": local_time, "tenant": tenant} | fields)


def generate_deadline_schedules(count: int, max_age_years: int = 0) -> Iterator[Schedule]:
    """Yield varied schedules with a deadline, or its anniversary, 1, 7 or 30 days after their next local morning."""
    rng = random.Random(2)
    for schedule in generate_varied_schedules(count):
        (morning,) = upcoming(
            "daily", tz=schedule.tz, at=schedule.at, after=datetime.fromtimestamp(SAVED_AT, UTC), count=1
        )
        deadline = morning.date() + timedelta(days=rng.choice((1, 7, 30)))
        schedule.deadline = deadline.replace(year=deadline.year - rng.randint(0, max_age_years))
        schedule.start = morning  # excludes the steps that are already past
        yield schedule


def generate_identical_schedules(count: int) -> Iterator[Schedule]:
    return (build_schedule(index, tz="Europe/Paris") for index in range(count))


def _build_query_check(database_url: str) -> dict[str, str]:
    """An index lookup on the ledger's engine. The `schedules` table substitutes for one of the application's."""
    table = "duebook_schedules" if database_url.startswith("sqlite") else "duebook.schedules"
    return {"database": database_url, "query": f"SELECT number FROM {table} WHERE notice = :notice AND id = :id"}


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The defaults are the standard workload. Each mapping holds keys of duebook.toml."""

    settings: Mapping[str, Any] = frozendict()
    channel: Mapping[str, Any] = NO_OP_CHANNEL
    notice: Mapping[str, Any] = frozendict()
    content: Mapping[str, Any] = TEMPLATES
    generate_schedules: Callable[[int], Iterator[Schedule]] = generate_varied_schedules
    has_query_check: bool = False

    def build_config(self, database_url: str) -> dict[str, Any]:
        notice = {"channel": "out", "when": "daily", "at": "07:30", **self.content, **self.notice}
        if self.has_query_check:
            notice["check"] = _build_query_check(database_url)
        return {
            "database": database_url,
            "allow_fake_clock": True,
            **self.settings,
            "channels": {"out": dict(self.channel), **self.settings.get("channels", {})},
            "notices": {"report": notice, **self.settings.get("notices", {})},
        }


STANDARD_WORKLOAD = Workload()
DUE_IMMEDIATELY = frozendict(when="every 24h", tz="UTC")
"""Notice keys for cases on the real clock: a schedule is due as soon as it is saved."""
