"""Read-only aggregates for status, alerts, metrics and forecasts."""

from collections.abc import Iterable, Sequence

from duebook.db.counts import CountPartition
from duebook.db.deliveries import DeliveryRow
from duebook.db.transaction import Row, Transaction


class CohortRow(Row, frozen=True):
    cohort: str
    notice: str


class CountRow(Row, frozen=True):
    cohort: str
    notice: str
    tenant: str
    state: str
    count: int
    increased_at: float


class UsageRow(Row, frozen=True):
    notice: str
    model: str
    calls: int
    input_tokens: int
    output_tokens: int


class HourlyStatsRow(Row, frozen=True):
    hour: int
    notice: str
    renders: int
    render_seconds: float
    sends: int
    send_seconds: float
    retries: int
    duplicates: int


class QueueGroup(Row, frozen=True):
    """Outbox rows with equal fields, that became ready within ten seconds of each other."""

    cohort: str
    tenant: str
    expires_at: int | None
    tz: str | None
    is_in_flight: bool
    is_blocked: bool
    ready_at: float
    count: int


class DeferralGroup(Row, frozen=True):
    """The queued deliveries of a cohort that the provider has deferred or rejected."""

    notice: str
    cohort: str
    first_failed_at: float
    count: int


class InvalidPlans(Row, frozen=True):
    count: int
    id: str
    """The id of one example."""
    error: str


class DueCount(Row, frozen=True):
    at: int
    count: int


class PlanSample(Row, frozen=True):
    notice: str
    tenant: str
    next_at: int
    timing: str


def list_counts(
    tx: Transaction, first: str, last: str, *, notice: str | None, tenant: str | None, by_tenant: bool
) -> list[CountRow]:
    """Return the totals of the cohorts from `first` to `last`."""
    return tx.fetch_all(
        CountRow, "reports.list_counts", first=first, last=last, notice=notice, tenant=tenant, by_tenant=by_tenant
    )


def list_recently_queued_cohorts(tx: Transaction, *, since: float, before: str, notice: str | None) -> list[CohortRow]:
    """Return the cohorts earlier than `before` that have queued a delivery since the day of `since`."""
    name = "reports.list_recently_queued_cohorts"
    return tx.fetch_all(CohortRow, name, since=int(since), before=before, notice=notice)


def list_increased_counts(tx: Transaction, state: str, *, since: float, include_imported: bool) -> list[CountRow]:
    """Return the positive totals of `state` that increased after `since`."""
    excluded = -1 if include_imported else int(CountPartition.IMPORTED)
    return tx.fetch_all(
        CountRow, "reports.list_increased_counts", state=state, since=int(since), excluded_partition=excluded
    )


def sum_usage(tx: Transaction, *, since: float, until: float, notice: str | None, tenant: str | None) -> list[UsageRow]:
    return tx.fetch_all(UsageRow, "reports.sum_usage", since=since, until=until, notice=notice, tenant=tenant)


def list_hourly_stats(tx: Transaction, since: float) -> list[HourlyStatsRow]:
    """Start at the hour that contains `since`."""
    return tx.fetch_all(HourlyStatsRow, "reports.list_hourly_stats", since=int(since))


def summarize_queue(tx: Transaction, notice: str, *, by_zone: bool) -> list[QueueGroup]:
    return tx.fetch_all(QueueGroup, "reports.summarize_queue", notice=notice, by_zone=by_zone)


def summarize_deferrals(tx: Transaction, notice: str, *, due_after: float) -> list[DeferralGroup]:
    return tx.fetch_all(DeferralGroup, "reports.summarize_deferrals", notice=notice, due_after=int(due_after))


def count_overdue_plans(tx: Transaction, notice: str) -> int:
    return tx.fetch_value(int, "reports.count_overdue_plans", notice=notice)


def count_active_plans(tx: Transaction, notice: str) -> int:
    return tx.fetch_value(int, "reports.count_active_plans", notice=notice)


def summarize_invalid_plans(tx: Transaction, notice: str) -> InvalidPlans | None:
    return tx.fetch_first(InvalidPlans, "reports.summarize_invalid_plans", notice=notice)


def count_schedules_past_day(
    tx: Transaction, *, notice: str, calendar: str, default_calendar: str | None, last_day: str
) -> int:
    """Count the active schedules on `calendar` that do not end by `last_day`."""
    return tx.fetch_value(
        int,
        "reports.count_schedules_past_day",
        notice=notice,
        calendar=calendar,
        default_calendar=default_calendar,
        last_day=last_day,
    )


def count_due_by_minute(
    tx: Transaction, notice: str, until: int, tenants: Sequence[str] | None = None
) -> list[DueCount]:
    if tenants is None:
        return tx.fetch_all(DueCount, "reports.count_due_by_minute", notice=notice, until=until)
    batch = [(tenant,) for tenant in tenants]
    return tx.fetch_all(DueCount, "reports.count_tenants_due_by_minute", batch, notice=notice, until=until)


def get_max_schedule_number(tx: Transaction) -> int:
    return tx.fetch_value(int, "reports.get_max_schedule_number")


def find_plans(tx: Transaction, schedules: Iterable[int], until: int) -> list[PlanSample]:
    """Return the plans of `schedules` that are due before `until`."""
    return tx.fetch_all(PlanSample, "reports.find_plans", [(number,) for number in schedules], until=until)


def find_collapsed_delivery(tx: Transaction, schedule: int, day: str) -> DeliveryRow | None:
    """Return the schedule's last delivery up to `day`, if it represents several missed occurrences."""
    return tx.fetch_first(DeliveryRow, "reports.find_collapsed_delivery", schedule=schedule, day=day)


def list_next_due_schedules(tx: Transaction, notice: str, limit: int) -> list[int]:
    return tx.fetch_column(int, "reports.list_next_due_schedules", notice=notice, limit=limit)
