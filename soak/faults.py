"""Fault injection. `Fault.inject` returns after it has removed the cause; the workers must then recover unaided."""

import resource
import shutil
import signal
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from soak.cluster import CONCURRENCY, LEASE_SECONDS, WORKER_COUNT, Cluster, LivenessError
from tests.support.mail import HANG_UP

_MAX_SENDING_PER_WORKER = 2 * CONCURRENCY
_MAX_SENDING_PER_CLUSTER = WORKER_COUNT * _MAX_SENDING_PER_WORKER
_LOCK_SECONDS = 23  # longer than the workers' SQLite busy timeout
_DISK_FULL_ERROR = "disk is full"


class Fault(NamedTuple):
    name: str
    inject: Callable[[Cluster], None]
    max_unknown_count: int
    """The number of deliveries that one injection may leave `unknown`."""


class Server(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...


def _kill_worker(cluster: Cluster) -> None:
    """Kill the oldest worker while it is sending, and start a replacement."""
    name = next(iter(cluster.workers))
    previous_count = cluster.count_sent_by_worker()[name]
    cluster.wait_until(f"{name} sent a message", lambda: cluster.count_sent_by_worker()[name] > previous_count)
    worker = cluster.workers.pop(name)
    worker.kill()
    worker.wait()
    cluster.start_worker()


def _suspend_worker(cluster: Cluster) -> None:
    worker = next(iter(cluster.workers.values()))
    worker.send_signal(signal.SIGSTOP)
    time.sleep(LEASE_SECONDS + 2)
    worker.send_signal(signal.SIGCONT)


def _drop_connections(cluster: Cluster) -> None:
    cluster.mail_server.script("message", HANG_UP)
    cluster.mail_server.script("RCPT", HANG_UP)
    time.sleep(0.5)
    cluster.mail_server.hang_up()


KILL_WORKER = Fault("kill", _kill_worker, _MAX_SENDING_PER_WORKER)
# A suspended worker can hold a database lock that blocks the lease renewals of all workers.
SUSPEND_WORKER = Fault("suspension", _suspend_worker, _MAX_SENDING_PER_CLUSTER)
DROP_CONNECTIONS = Fault("dropped connections", _drop_connections, WORKER_COUNT * CONCURRENCY + 1)


def create_restart_fault(name: str, server: Server | None = None) -> Fault:
    """`server` defaults to the cluster's SMTP server."""

    def restart_server(cluster: Cluster) -> None:
        target = server or cluster.mail_server
        target.stop()
        time.sleep(LEASE_SECONDS + 1)
        target.start()

    return Fault(f"{name} restart", restart_server, _MAX_SENDING_PER_CLUSTER)


def create_lock_fault(database_path: Path) -> Fault:
    def hold_write_lock(cluster: Cluster) -> None:
        with closing(sqlite3.connect(database_path, timeout=60, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            time.sleep(_LOCK_SECONDS)

    return Fault("lock", hold_write_lock, _MAX_SENDING_PER_CLUSTER)


@contextmanager
def create_disk_fault(directory: Path) -> Iterator[Fault]:
    """Mount a tmpfs on `directory` for the fault to fill. If `mount` fails, the fault sets RLIMIT_FSIZE instead."""
    directory.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", directory], capture_output=True).returncode:
        yield Fault("file size limit", _limit_file_size, _MAX_SENDING_PER_CLUSTER)
        return
    try:
        yield Fault("full disk", lambda cluster: _fill_disk(cluster, directory), _MAX_SENDING_PER_CLUSTER)
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def _fill_disk(cluster: Cluster, directory: Path) -> None:
    previous_error_count = cluster.read_log().count(_DISK_FULL_ERROR)
    filler_path = directory / "filler"
    with (
        closing(sqlite3.connect(directory / "duebook.db", timeout=60)) as connection,
        filler_path.open("wb", buffering=0) as filler,
    ):
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # otherwise writes succeed in the WAL's allocated space
        deadline = time.monotonic() + LEASE_SECONDS + 3
        while time.monotonic() < deadline:
            with suppress(OSError):
                filler.write(bytes(shutil.disk_usage(directory).free))
            time.sleep(0.05)
    filler_path.unlink()
    if cluster.read_log().count(_DISK_FULL_ERROR) == previous_error_count:
        raise LivenessError(f"no worker logged {_DISK_FULL_ERROR!r}")


def _limit_file_size(cluster: Cluster) -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    for soft_limit, seconds in (4096, LEASE_SECONDS + 3), (hard_limit, 0):
        for worker in cluster.workers.values():
            resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
        time.sleep(seconds)
