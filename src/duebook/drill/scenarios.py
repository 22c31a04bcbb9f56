"""Each scenario injects a fault, then compares the state and received count of every delivery with the model."""

import datetime as dt
import math
import pickle
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, takewhile
from typing import Literal, NamedTuple

from duebook import recurrence
from duebook.app import Duebook
from duebook.drill.model import DAY_SECONDS, Finding, NoticeModel
from duebook.drill.sandbox import CONCURRENCY, LEASE_SECONDS, Sandbox, open_sandbox
from duebook.errors import InvalidInput
from duebook.models import Schedule

_RECIPIENT_COUNT = 20
_MAX_WINDOWS = 200
_WORKER_TIMEOUT_SECONDS = 60
_MIN_WINDOW_SECONDS = 45
"""The simulated clock keeps running, so a send window must be longer than a throttle's backoff or a lease."""
_LEAD_TIMES_SECONDS = (10, 300, 3 * 3600, *(days * DAY_SECONDS for days in (3, 15, 70, 400)))
"""Candidate intervals between a schedule's start and a DST transition. The first with an occurrence is used."""


class _Outcome(NamedTuple):
    result: Literal["ok", "failed", "not run"]
    expected: str
    observed: str


def run_notice_scenarios(model: NoticeModel) -> Iterator[Finding]:
    try:
        if isinstance(first_send := _find_first_send(model), _Outcome):
            yield Finding(model.name, "sending", *first_send)
            return
        for name, run_scenario in _SCENARIOS.items():
            yield Finding(model.name, name, *run_scenario(model, *first_send))
        for sample in {(model.get_zone_name(s), s.when, s.at, s.calendar): s for s in model.samples}.values():
            name = f"clock change, {model.get_zone_name(sample)}"
            yield Finding(model.name, name, *_run_dst_transition(model, sample))
    except InvalidInput as error:
        yield Finding(model.name, "schedules", "failed", "all schedules are valid", str(error))


def _find_first_send(model: NoticeModel) -> tuple[Schedule, int] | _Outcome:
    """Return a schedule and an instant at which it can send, or an outcome that explains why there is none."""
    has_short_window = False
    for sample in model.samples:
        schedule = model.make_schedule(sample, model.skip_quiet_hours(sample, model.now))
        for window in islice(model.iterate_windows(schedule), _MAX_WINDOWS):
            send_at = model.skip_quiet_hours(schedule, window.due_at)
            if window.expires_at - send_at >= _MIN_WINDOW_SECONDS:
                return schedule, send_at
            has_short_window |= window.expires_at > send_at
    if has_short_window:
        return _Outcome("not run", "", f"messages expire within {_MIN_WINDOW_SECONDS} seconds, before a fault can end")
    observed = "no occurrence is upcoming, or each expires during quiet hours; see `duebook next`"
    return _Outcome("failed", "a message can be sent", observed)


def _run_concurrent_ticks(model: NoticeModel, schedule: Schedule, send_at: int) -> _Outcome:
    with open_sandbox(model, schedule, _RECIPIENT_COUNT, [send_at]) as sandbox:
        _call_concurrently(sandbox, send_at, 4, lambda book: book.tick())
        return _compare_states(sandbox)


def _run_broker_redelivery(model: NoticeModel, schedule: Schedule, send_at: int) -> _Outcome:
    """Deliver the same keys from two concurrent consumers, and then a third time."""
    with open_sandbox(model, schedule, _RECIPIENT_COUNT, [send_at]) as sandbox:
        sandbox.set_clock(send_at).scan()
        if keys := list(sandbox.get_states()):
            _call_concurrently(sandbox, send_at, 2, lambda book: book.deliver(*keys))
            sandbox.book.deliver(*keys)
        return _compare_states(sandbox)


def _run_long_pause(model: NoticeModel, schedule: Schedule, send_at: int) -> _Outcome:
    """Pause for three occurrences, and until the first has expired if it has an expiry."""
    windows = list(islice(model.iterate_windows(schedule), _MAX_WINDOWS))
    expires_at = windows[0].expires_at if windows[0].expires_at < math.inf else 0
    if len(windows) == _MAX_WINDOWS:
        expires_at = min(expires_at, windows[-1].due_at)
    resume_at = model.skip_quiet_hours(schedule, int(max(send_at, windows[:3][-1].due_at, expires_at)))
    with open_sandbox(model, schedule, 3, [resume_at]) as sandbox:
        sandbox.book.pause()
        sandbox.set_clock(send_at).tick()
        early_count = len(sandbox.server.received)
        sandbox.set_clock(resume_at).resume()
        sandbox.book.tick()
        outcome = _compare_states(sandbox)
    return _Outcome("failed", outcome.expected, f"{early_count} sent while paused") if early_count else outcome


def _run_throttle(model: NoticeModel, schedule: Schedule, send_at: int) -> _Outcome:
    with open_sandbox(model, schedule, _RECIPIENT_COUNT, [send_at]) as sandbox:
        sandbox.server.plan("throttle", after=5)
        sandbox.set_clock(send_at).tick()
        result, expected, observed = _compare_states(sandbox)
        rejected_count = len(sandbox.server.refused)
        if retried_count := sum(delivery.attempts > 1 for delivery in sandbox.book.deliveries()):
            observed += f"; {retried_count} consumed a retry attempt"
    result = result if rejected_count == 1 and not retried_count else "failed"
    return _Outcome(result, f"1 rejected; {expected}", f"{rejected_count} rejected; {observed}")


def _run_killed_worker(model: NoticeModel, schedule: Schedule, send_at: int) -> _Outcome:
    """Kill a worker after the server has accepted messages but before it has acknowledged them."""
    with open_sandbox(model, schedule, _RECIPIENT_COUNT, [send_at]) as sandbox:
        sandbox.set_clock(send_at).scan()
        sandbox.server.plan("silence", after=5, times=_RECIPIENT_COUNT)
        if not _kill_worker_during_send(sandbox, send_at):
            return _Outcome("failed", "a worker is killed during a send", "the worker exited or timed out first")
        sandbox.server.recover()
        sandbox.set_clock(send_at + 2 * LEASE_SECONDS).drain()
        states, received_counts = sandbox.get_states(), sandbox.count_received()

    max_in_doubt, due_count = 2 * CONCURRENCY, Counter(sandbox.expected_states.values())["submitted"]
    if model.notice.on_unknown == "send-again":
        in_doubt_keys = {key for key, count in received_counts.items() if count == 2}
        expected = f"{due_count} sent, up to {max_in_doubt} twice (send-again)"
    else:
        in_doubt_keys = {key for key, state in states.items() if state == "unknown" and received_counts[key] <= 1}
        expected = f"{due_count} sent once, or unknown (up to {max_in_doubt})"
    passed = (
        0 < len(in_doubt_keys) <= max_in_doubt
        and states.keys() == sandbox.expected_states.keys()
        and in_doubt_keys.issuperset(_find_mismatches(sandbox.expected_states, states, received_counts))
    )
    return _Outcome("ok" if passed else "failed", expected, _summarize_states(states, received_counts))


def _kill_worker_during_send(sandbox: Sandbox, send_at: int) -> bool:
    """Start a worker subprocess and kill it. Return whether it had `CONCURRENCY` unacknowledged sends."""
    # -P omits the working directory from sys.path, so the worker cannot import project code.
    command = [sys.executable, "-P", "-c", "from duebook.drill.sandbox import run_worker; run_worker()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as worker:
        try:
            assert worker.stdin
            with worker.stdin:
                pickle.dump((sandbox.config, send_at), worker.stdin)
            deadline = time.monotonic() + _WORKER_TIMEOUT_SECONDS
            while worker.poll() is None and time.monotonic() < deadline:
                if sum(received.fault == "silence" for received in sandbox.server.received) >= CONCURRENCY:
                    return True
                time.sleep(0.01)
            return False
        finally:
            worker.kill()


def _run_dst_transition(model: NoticeModel, sample: Schedule) -> _Outcome:
    zone = recurrence.get_zone(model.get_zone_name(sample))
    if not (transition_at := _find_next_transition(zone, model.now)):
        return _Outcome("not run", "", "the zone's UTC offset does not change in the next year")
    schedule, before_count, expected_times = _make_spanning_schedule(model, sample, transition_at)
    if len(expected_times) == before_count:
        date = recurrence.format_instant(transition_at)[:10]
        return _Outcome("not run", "", f"the schedule has no occurrence after the transition on {date}")
    tick_times = sorted({model.skip_quiet_hours(schedule, due_at) for due_at in expected_times})
    with open_sandbox(model, schedule, 1, tick_times) as sandbox:
        for tick_at in tick_times:
            sandbox.set_clock(tick_at).tick()
        result, expected, observed = _compare_states(sandbox)
        due_times = sorted(int(delivery.due_at.timestamp()) for delivery in sandbox.book.deliveries())

    def format_adjacent(times: Sequence[int]) -> str:
        adjacent_times = times[max(before_count - 1, 0) : before_count + 1]
        return ", ".join(f"{dt.datetime.fromtimestamp(instant, zone):%d %b %H:%M}" for instant in adjacent_times)

    result = result if due_times[: len(expected_times)] == expected_times else "failed"
    return _Outcome(
        result, f"{expected}; {format_adjacent(expected_times)}", f"{observed}; {format_adjacent(due_times)}"
    )


def _make_spanning_schedule(model: NoticeModel, sample: Schedule, instant: int) -> tuple[Schedule, int, list[int]]:
    """Return a schedule, its occurrence count before `instant`, and the due times of those and of the next three."""
    candidates = []
    for lead_seconds in _LEAD_TIMES_SECONDS:
        schedule = model.make_schedule(sample, instant - lead_seconds)
        before_count = sum(1 for _ in takewhile(lambda o: o.at < instant, model.iterate_occurrences(schedule)))
        due_times = [occurrence.at for occurrence in islice(model.iterate_occurrences(schedule), before_count + 3)]
        candidates.append((schedule, before_count, due_times))
        if before_count:
            break
    # Without occurrences on both sides, check that a due time computed before `instant` is still correct after it.
    return candidates[-1] if 0 < before_count < len(due_times) else candidates[0]


def _find_next_transition(zone: dt.tzinfo, now: int) -> int | None:
    """Return the next change of UTC offset within a year. Search by day, then by quarter of an hour."""

    def has_new_offset(instant: int) -> bool:
        return dt.datetime.fromtimestamp(instant, zone).utcoffset() != dt.datetime.fromtimestamp(now, zone).utcoffset()

    day = next(filter(has_new_offset, range(now, now + 370 * DAY_SECONDS, DAY_SECONDS)), None)
    return day and next(filter(has_new_offset, range((day - DAY_SECONDS) // 900 * 900, day + 900, 900)))


def _call_concurrently(sandbox: Sandbox, now: int, thread_count: int, action: Callable[[Duebook], object]) -> None:
    """Call `action` in `thread_count` threads. Each has its own `Duebook` and connections, as a process would."""
    barrier = threading.Barrier(thread_count)

    def call_action(book: Duebook) -> None:
        with book:
            barrier.wait()
            action(book)

    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(call_action, [sandbox.config.open_book(now) for _ in range(thread_count)]))


def _compare_states(sandbox: Sandbox) -> _Outcome:
    states, received_counts = sandbox.get_states(), sandbox.count_received()
    observed = _summarize_states(states, received_counts)
    if key := next(_find_mismatches(sandbox.expected_states, states, received_counts), None):
        observed += f"; {key} is {states.get(key, 'not recorded')}, with {received_counts[key]} received"
    return _Outcome("failed" if key else "ok", _summarize_states(sandbox.expected_states, Counter()), observed)


def _find_mismatches(expected: dict[str, str], states: dict[str, str], received_counts: Counter[str]) -> Iterator[str]:
    """Yield each key that is unexpected, is in the wrong state, or was received the wrong number of times."""
    for key in dict.fromkeys([*expected, *states, *received_counts]):
        if states.get(key) != expected.get(key) or received_counts[key] != int(expected.get(key) == "submitted"):
            yield key


def _summarize_states(states: dict[str, str], received_counts: Counter[str]) -> str:
    state_counts = Counter(states.values())
    sent = f"{state_counts.pop('submitted', 0):,} sent"
    others = [f"{count:,} {state}" for state, count in sorted(state_counts.items())]
    duplicate_count = sum(count > 1 for count in received_counts.values())
    return ", ".join([sent, *others, f"{duplicate_count:,} twice"] if duplicate_count else [f"{sent} once", *others])


_SCENARIOS: dict[str, Callable[[NoticeModel, Schedule, int], _Outcome]] = {
    "four ticks at once": _run_concurrent_ticks,
    "keys delivered twice": _run_broker_redelivery,
    "a pause past the window": _run_long_pause,
    "a throttle (429, 421)": _run_throttle,
    "a killed worker": _run_killed_worker,
}
