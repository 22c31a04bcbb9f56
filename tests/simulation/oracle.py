"""The test oracle: compare the provider's log with the occurrences that the reference model expects.

The ledger is used only to justify an expected occurrence that the provider did not receive.
"""

import math
from collections import defaultdict

from duebook import Skip
from duebook.models import Deferred, InDoubt, Rejected

RENDER_SKIP_REASON = "skipped by render"
_SENT_STATES = ("submitted", "confirmed", "bounced")
_MAX_CHECK_AGE_SECONDS = 6
"""The pre-send checks of a claim are valid for 5 seconds. The other second is tolerance."""
_MAX_DEPLOY_SECONDS = 120


class GuaranteeViolation(AssertionError):
    """A simulation violated a delivery guarantee or a database invariant."""


class Oracle:
    def __init__(self, now):
        self.now = now
        self.models = {}
        """The `ScheduleModel` of each (notice, schedule id)."""
        self.received_keys = set()
        self.injected_faults = defaultdict(set)
        """The types of the faults that the provider or `render` injected, by delivery key."""
        self.paused_at = {}
        """By notice."""
        self.suppressed_at, self.address_replaced_at = {}, {}
        """By address."""
        self.ever_suppressed = set()
        """Each (notice, schedule id) whose address has been suppressed at any time."""
        self.unknown_keys = set()
        """Deliveries that are `unknown` although the provider never returned `InDoubt`."""
        self.max_unknown_count = 0
        self.interruption_times = []
        """When each fault occurred that can expire a lease."""
        self.scan_intervals = []
        """The start and end time of each complete scan."""
        self.violations = []

    def require(self, condition, violation):
        if not condition:
            self.violations.append(violation)

    def find_expected(self, key):
        """Return the `ExpectedOccurrence` for `key`, or None if the model has none that is due."""
        notice, schedule_id, name = key.split(":", 2)
        model = self.models[notice, schedule_id]
        model.advance_to(self.now())
        return model.expected.get(name)

    def record_receipt(self, key):
        self.require(key not in self.received_keys, f"{key} was received twice")
        self.received_keys.add(key)

    def check_send(self, outgoing, process, *, may_be_replay):
        """Check that `process` is allowed to send `outgoing` now."""
        key, to = outgoing.key, outgoing.to
        self.require(expected := self.find_expected(key), f"{key} was sent, but is not expected")
        if not expected or process.saw_clock_rollback:
            return
        checked_at = self.now() - _MAX_CHECK_AGE_SECONDS
        self.require(checked_at < self.paused_at.get(outgoing.notice, math.inf), f"{key} was sent during a pause")
        self.require(checked_at < self.suppressed_at.get(to, math.inf), f"{key} was sent to suppressed address {to}")
        is_current_address = checked_at < self.address_replaced_at.get(to, math.inf)
        self.require(may_be_replay or is_current_address, f"{key} was sent to replaced address {to}")
        if not expected.is_manually_requeued:
            self.require(checked_at < expected.cancelled_at, f"{key} was sent after its cancellation")
            self.require(checked_at < expected.latest_expiry + _MAX_DEPLOY_SECONDS, f"{key} was sent after its expiry")

    def check_outcome(self, delivery, *, is_unknown_bounded):
        """Check the final state of `delivery` against the model and the provider's log."""
        key, state = delivery.key, delivery.state
        self.require(expected := self.find_expected(key), f"{key} was recorded, but is not expected")
        if state == "unknown":
            if is_unknown_bounded and InDoubt not in self.injected_faults.get(key, ()):
                self.unknown_keys.add(key)
        elif state in _SENT_STATES or key in self.received_keys:
            self.require(key in self.received_keys, f"{key} is {state}, but was never received")
            self.require(state in _SENT_STATES, f"{key} was received, but is {state}")
        elif expected:
            is_justified = self._is_unsent_state_justified(delivery, expected)
            self.require(is_justified, f"{key} is expected, but is {state}: {delivery.reason}")

    def check_totals(self, recorded_keys, until):
        """Check that each occurrence due by `until` is in `recorded_keys`, and that unknowns are within the bound."""
        for (notice, schedule_id), model in self.models.items():
            model.advance_to(until)
            for name, expected in model.expected.items():
                key = f"{notice}:{schedule_id}:{name}"
                self.require(key in recorded_keys or expected.due_at > until, f"{key} is due, but was never recorded")
        self.require(
            len(self.unknown_keys) <= self.max_unknown_count,
            f"{len(self.unknown_keys)} deliveries are unknown, but the faults allow at most {self.max_unknown_count}",
        )

    def _is_unsent_state_justified(self, delivery, expected):
        faults = self.injected_faults.get(delivery.key, set())
        match delivery.state, classify_unsent(delivery):
            case "expired", _:
                return expected.earliest_expiry <= delivery.ended_at.timestamp() + 1
            case "failed", _ if "its worker died" in delivery.reason and not faults:
                # Two expired leases make a job a suspect, and each of its attempts then needs another.
                interval = delivery.due_at.timestamp(), delivery.ended_at.timestamp()
                return sum(interval[0] <= at <= interval[1] for at in self.interruption_times) >= 2 + delivery.attempts
            case "failed", _:
                return faults & {Rejected, Deferred, Exception}
            case "skipped", "cancelled":
                return expected.cancelled_at < math.inf or self._was_restored_too_late(expected)
            case "skipped", _:
                return Skip in faults or (delivery.notice, delivery.id) in self.ever_suppressed
        return False

    def _was_restored_too_late(self, expected):
        """A restored occurrence may stay skipped if no complete scan ran between its restoration and its expiry."""
        return expected.restored_at and not any(
            expected.restored_at + 1 < start and end < expected.earliest_expiry for start, end in self.scan_intervals
        )


def classify_unsent(delivery):
    """Return "cancelled" if an edit skipped `delivery`, "unsent" if it ended unsent for another reason, or None."""
    if delivery.state == "skipped" and delivery.reason != RENDER_SKIP_REASON and "suppressed" not in delivery.reason:
        return "cancelled"
    return "unsent" if delivery.state in ("skipped", "expired", "failed") else None
