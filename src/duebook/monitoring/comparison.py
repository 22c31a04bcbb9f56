"""Compare the ledger's deliveries with a previous sender's log."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator, Sequence

from duebook import recurrence
from duebook.admin import legacy_log
from duebook.admin.legacy_log import LogRecord, Match
from duebook.admin.occurrences import get_first_candidate_day, to_local_date
from duebook.db.deliveries import Cause, DeliveryId, DeliveryRow, find_deliveries
from duebook.db.listing import iterate_delivery_pages
from duebook.db.schedules import find_schedules_by_number
from duebook.monitoring.formatting import format_duration, format_local_time
from duebook.monitoring.results import Comparison, Difference, DifferenceKind
from duebook.monitoring.snapshot import Snapshot
from duebook.notice_config import NoticeConfig
from duebook.results import DeliveryFilter, to_datetime

_MAX_DATE_OFFSET_DAYS = 7


def compare_log(snapshot: Snapshot, log: dict[str, list[LogRecord]], tolerance: float) -> Comparison:
    results = [
        _NoticeComparer(snapshot, snapshot.app.notices[notice], tolerance).compare(rows) for notice, rows in log.items()
    ]
    differences = sorted(
        (*result.differences for result in results), key=lambda each: (each.notice, each.id, each.line or 0)
    )
    return Comparison(sum(result.agreed for result in results), differences, sum(result.outside for result in results))


class _NoticeComparer:
    def __init__(self, snapshot: Snapshot, config: NoticeConfig, tolerance: float) -> None:
        self._snapshot, self._config, self._tolerance = snapshot, config, tolerance
        self._paired: dict[DeliveryId, LogRecord] = {}
        self._unpaired: list[Match] = []
        self._differences: list[Difference] = []
        self._agreed = self._outside = 0

    def compare(self, rows: Sequence[LogRecord]) -> Comparison:
        days = set()
        for page in legacy_log.iterate_pages(rows):
            schedules = legacy_log.find_candidate_schedules(self._snapshot.tx, self._config, page)
            matches = list(
                legacy_log.match_records(self._snapshot.app, self._snapshot.tx, self._config, page, schedules)
            )
            self._pair_matches(matches)
            days |= {each.record.get_date(each.tz) for each in matches}
            days |= {to_local_date(instant, m.tz) for m in matches if (instant := m.record.get_instant(m.tz))}
        candidates = defaultdict(list)
        for delivery, tz in self._iterate_unpaired_deliveries(min(days), max(days)):
            candidates[delivery.schedule].append((delivery, tz))
        for match in self._unpaired:
            self._pair_nearest(match, candidates[match.schedule.number] if match.schedule else [])
        for delivery, tz in (*each for each in candidates.values()):
            self._add_difference(
                "extra", None, delivery, f"due {format_local_time(delivery.due_at, tz)}, and not in the log"
            )
        return Comparison(self._agreed, self._differences, self._outside)

    def _pair_matches(self, matches: Sequence[Match]) -> None:
        ids = [(m.schedule.number, m.occurrence.name) if m.schedule and m.occurrence else None for m in matches]
        rows = find_deliveries(self._snapshot.tx, sorted(set(filter(None, ids))))
        deliveries = {delivery.delivery_id: delivery for delivery in rows if delivery.state != "skipped"}
        # Records on the delivery's due date are paired first.
        for match, delivery_id in sorted(
            zip(matches, ids, strict=True), key=lambda pair: not legacy_log.is_same_day(pair[0])
        ):
            if delivery_id in self._paired:
                problem = f"the old sender had already sent {delivery_id[1]}, on line {self._paired[delivery_id].line}"
                self._unpaired.append(match._replace(problem=problem))
            elif delivery_id in deliveries:
                self._compare_times(match, deliveries[delivery_id])
            else:
                self._unpaired.append(match)

    def _compare_times(self, match: Match, delivery: DeliveryRow) -> None:
        record, tz = match.record, match.tz
        self._paired[delivery.delivery_id] = record
        instant = record.get_instant(tz)
        offset = instant - delivery.due_at if instant else 0
        is_close = instant and not record.date and abs(offset) <= self._tolerance
        due = f"due {format_local_time(delivery.due_at, tz)}"
        if not is_close and record.get_date(tz) != to_local_date(delivery.due_at, tz):
            self._add_difference(
                "other-date", record, delivery, f"{due}; the old sender sent it for {record.get_date(tz)}"
            )
        elif abs(offset) > self._tolerance:
            direction = "later" if offset > 0 else "earlier"
            detail = f"{due}; the old sender sent it {format_duration(abs(offset))} {direction}"
            self._add_difference("other-time", record, delivery, detail)
        else:
            self._agreed += 1

    def _pair_nearest(self, match: Match, candidates: list[tuple[DeliveryRow, str]]) -> None:
        """Pair a record that has no delivery with the nearest of `candidates`, or report it as missing."""

        def count_offset_days(each: tuple[DeliveryRow, str]) -> int:
            return abs((to_local_date(each[0].due_at, match.tz) - match.record.get_date(match.tz)).days)

        nearest = min(candidates, key=count_offset_days, default=None)
        is_outside = self._is_outside_ledger(match)
        if (
            nearest
            and count_offset_days(nearest) <= _MAX_DATE_OFFSET_DAYS
            and not (is_outside and legacy_log.is_same_day(match))
        ):
            candidates.remove(nearest)
            self._compare_times(match, nearest[0])
        elif is_outside:
            self._outside += 1
        else:
            self._add_difference("missing", match.record, None, match.problem or "the ledger has no such delivery")

    def _is_outside_ledger(self, match: Match) -> bool:
        if not (notice := self._snapshot.notices.get(self._config.name)) or not notice.scanned_at:
            return True
        sent_at = match.record.get_instant(match.tz)
        noon = recurrence.resolve_instant(f"{match.record.get_date(match.tz)}T12:00:00", match.tz)
        due_at = match.occurrence.at if match.occurrence else sent_at or noon
        return due_at > notice.scanned_at or max(due_at, sent_at or 0) < (match.schedule or notice).created_at

    def _iterate_unpaired_deliveries(self, first: dt.date, last: dt.date) -> Iterator[tuple[DeliveryRow, str]]:
        """Yield those due from `first` to `last`, with their zones. Live tenants no longer appear in the log."""
        config, tx = self._config, self._snapshot.tx
        since = get_first_candidate_day(config.defaults.when, first)
        for page in iterate_delivery_pages(tx, DeliveryFilter(notice=config.name, since=since)):
            unpaired = [
                e for e in page
                if e.delivery_id not in self._paired and e.state != "skipped" and e.cause != Cause.IMPORTED
                and (e.state == "shadow" or not config.notice.shadow or config.is_shadow(e.tenant))
            ]  # fmt: skip
            rows = find_schedules_by_number(tx, (delivery.schedule for delivery in unpaired))
            zones = {row.number: row.tz or config.defaults.tz or "UTC" for row in rows}
            yield from ((e, tz) for e in unpaired if first <= to_local_date(e.due_at, tz := zones[e.schedule]) <= last)

    def _add_difference(
        self, kind: DifferenceKind, record: LogRecord | None, delivery: DeliveryRow | None, detail: str
    ) -> None:
        difference = Difference(
            difference=kind,
            notice=self._config.name,
            id=delivery.id if delivery else record.person if record else "",
            line=record.line if record else None,
            sent_at=(record.sent_at or record.date) if record else None,
            occurrence=delivery.occurrence if delivery else None,
            due_at=to_datetime(delivery.due_at) if delivery else None,
            detail=detail,
        )
        self._differences.append(difference)
