"""The parts that run real worker processes and servers."""

import math
import random
import re
from collections import Counter
from pathlib import Path

from soak.cluster import Cluster, LivenessError
from soak.faults import (
    DROP_CONNECTIONS,
    KILL_WORKER,
    SUSPEND_WORKER,
    Fault,
    create_disk_fault,
    create_lock_fault,
    create_restart_fault,
)
from soak.pgbouncer import PgBouncer
from soak.restore import create_postgres_restore_fault, create_sqlite_restore_fault
from soak.results import PartResult
from tests.simulation.invariants import find_invariant_violations
from tests.support.brokers import RabbitMQ
from tests.support.mail import MailServer
from tests.support.servers import Postgres

type FaultCounts = dict[Fault, int]

_COMMON_FAULTS: FaultCounts = {
    KILL_WORKER: 200,
    SUSPEND_WORKER: 3,
    DROP_CONNECTIONS: 3,
    create_restart_fault("mail server"): 1,
}


def run_sqlite(directory: Path, scale: float) -> PartResult:
    path = directory / "duebook.db"
    return _run_soak(directory, f"sqlite:///{path}", 100_000, _COMMON_FAULTS | {create_lock_fault(path): 1}, scale)


def run_postgres(directory: Path, scale: float) -> PartResult:
    with Postgres() as server:
        fault_counts = _COMMON_FAULTS | {create_restart_fault("PostgreSQL", server): 3}
        return _run_soak(directory, server.url, 100_000, fault_counts, scale)


def run_full_disk(directory: Path, scale: float) -> PartResult:
    with create_disk_fault(directory / "disk") as fault:
        return _run_soak(directory, f"sqlite:///{directory}/disk/duebook.db", 10_000, {fault: 2}, scale)


def run_sqlite_restore(directory: Path, scale: float) -> PartResult:
    """Restores have their own parts, because their bound on `unknown` would hide a violation by another fault."""
    path = directory / "duebook.db"
    return _run_soak(directory, f"sqlite:///{path}", 10_000, {create_sqlite_restore_fault(path): 3}, scale)


def run_postgres_restore(directory: Path, scale: float) -> PartResult:
    with Postgres() as server:
        return _run_soak(directory, server.url, 10_000, {create_postgres_restore_fault(server): 3}, scale)


def run_pgbouncer(directory: Path, scale: float) -> PartResult:
    with Postgres() as server, PgBouncer(directory, server.port) as pooler:
        fault_counts = {KILL_WORKER: 10, create_restart_fault("PgBouncer", pooler): 1}
        return _run_soak(directory, pooler.url, 10_000, fault_counts, scale)


def run_rabbitmq(directory: Path, scale: float) -> PartResult:
    """No worker is killed, because the republish timeout is longer than this part. The simulation covers that case."""
    with Postgres() as server, RabbitMQ() as broker:
        extra_config = f'tick = "queue"\n[broker]\ntype = "rabbitmq"\nurl = "{broker.url}"'
        fault_counts = {create_restart_fault("RabbitMQ", broker): 2}
        return _run_soak(directory, server.url, 10_000, fault_counts, scale, extra_config)


def _run_soak(
    directory: Path,
    database_url: str,
    message_count: int,
    fault_counts: FaultCounts,
    scale: float,
    extra_config: str = "",
) -> PartResult:
    """Send at least `message_count * scale` messages, with the faults evenly spaced between them."""
    faults = [fault for fault, count in fault_counts.items() for _ in range(math.ceil(count * scale))]
    random.Random(0).shuffle(faults)
    result = PartResult(max_unknown_count=sum(fault.max_unknown_count for fault in faults), recovery_seconds=0)
    with MailServer() as mail_server, Cluster(directory, database_url, mail_server, extra_config) as cluster:
        mail_server.delay = 0.02  # widens the window in which a message is accepted but not acknowledged
        try:
            for number, fault in enumerate(faults, start=1):
                _wait_for_messages(cluster, message_count * scale * number / (len(faults) + 1))
                _inject_fault(cluster, fault, result)
            _wait_for_messages(cluster, message_count * scale)
            cluster.wait_until("the backlog was empty", cluster.is_drained, generate_load=False)
            if any(exit_codes := cluster.terminate_workers()):
                raise LivenessError(f"the workers exited with codes {exit_codes} on SIGTERM")
        except LivenessError as error:
            result.errors.append(f"{error}. End of the worker log:\n{cluster.read_log()[-2000:]}")
        _verify_deliveries(cluster, result)
    return result


def _wait_for_messages(cluster: Cluster, total_count: float) -> None:
    """The timeout applies to each message, not to the total."""
    accepted = cluster.mail_server.accepted
    while (previous_count := len(accepted)) < total_count:
        cluster.wait_until("another message was received", lambda: len(accepted) > previous_count)


def _inject_fault(cluster: Cluster, fault: Fault, result: PartResult) -> None:
    measures_recovery = fault is not KILL_WORKER
    if measures_recovery:
        cluster.wait_for_all_workers("start-up")
    fault.inject(cluster)
    result.fault_counts[fault.name] += 1
    if measures_recovery:
        result.recovery_seconds = max(result.recovery_seconds or 0, cluster.wait_for_all_workers(fault.name))


def _verify_deliveries(cluster: Cluster, result: PartResult) -> None:
    """Use the SMTP server's log as the source of truth. A message that it lacks must be `unknown` in the ledger."""
    received = Counter(to.partition("@")[0] for to in cluster.mail_server.recipients())
    deliveries = [(delivery.id, delivery.state) for delivery in cluster.book.deliveries()]
    states, expected_ids = dict(deliveries), [f"p{index}" for index in range(cluster.schedule_count)]
    result.expected_count, result.received_count = len(expected_ids), len(received)
    result.duplicate_count = received.total() - len(received)
    result.lost_count = sum(id not in received and states.get(id) != "unknown" for id in expected_ids)
    result.unknown_count = sum(state == "unknown" for state in states.values())
    if len(deliveries) != len(expected_ids):
        result.errors.append(f"{len(deliveries):,} deliveries were recorded, expected {len(expected_ids):,}")
    if unsent_ids := [id for id in received if states.get(id) not in ("submitted", "unknown")]:
        result.errors.append(f"{len(unsent_ids):,} received messages are recorded as unsent, such as {unsent_ids[0]}")
    if traceback := re.search(r'File ".*/duebook/.*\.py", line(.|\n){0,3000}', cluster.read_log()):
        result.errors.append(f"a worker logged a traceback:\n{traceback[0]}")
    restore_count = cluster.read_log().count("was restored from a backup")
    if restore_count and not result.fault_counts["restore"]:
        result.errors.append(f"the workers reported a restore {restore_count} times, but none was injected")
    result.errors += find_invariant_violations(cluster.book)
