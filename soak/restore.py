"""The fault that restores a backup while the workers are sending. Nobody stops them or runs `restored`."""

import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from duebook.errors import LedgerUnavailable
from soak.cluster import MAX_BACKLOG_COUNT, Cluster
from soak.faults import Fault
from tests.support.servers import Postgres

_LOST_SECONDS = 4
_SLOW_SEND_SECONDS = 0.4  # so that the backlog outlasts the lost interval
_MAX_RESTORE_ATTEMPTS = 20

type BackupOperation = Callable[[Path], None]


def create_sqlite_restore_fault(database_path: Path) -> Fault:
    return _create_fault(partial(_copy_database, database_path), lambda path: _copy_database(path, database_path))


def create_postgres_restore_fault(server: Postgres) -> Fault:
    def dump_schema(path: Path) -> None:
        subprocess.run([server.programs / "pg_dump", "-Fc", "--schema=duebook", "-f", path, server.url], check=True)

    def restore_schema(path: Path) -> None:
        """Retry, because dropping the tables can deadlock with a worker."""
        command = [server.programs / "pg_restore", "--clean", "--single-transaction", "-d", server.url, path]
        for _ in range(_MAX_RESTORE_ATTEMPTS):
            if not (result := subprocess.run(command, capture_output=True, text=True)).returncode:
                return
        raise RuntimeError(f"pg_restore failed {_MAX_RESTORE_ATTEMPTS} times: {result.stderr}")

    return _create_fault(dump_schema, restore_schema)


def _create_fault(create_backup: BackupOperation, restore_backup: BackupOperation) -> Fault:
    def inject_restore(cluster: Cluster) -> None:
        """No schedule is imported between the backup and the restore, which would lose it."""
        backup_path, previous_subjects = cluster.directory / "backup", _get_restore_subjects(cluster)
        send_seconds, cluster.mail_server.delay = cluster.mail_server.delay, _SLOW_SEND_SECONDS
        cluster.refill_backlog()
        create_backup(backup_path)
        time.sleep(_LOST_SECONDS)
        cluster.wait_for_all_workers("the backup", generate_load=False)
        restore_backup(backup_path)
        cluster.wait_until(
            "the `restored` alert fired",
            lambda: _get_restore_subjects(cluster) - previous_subjects,
            generate_load=False,
        )
        cluster.mail_server.delay = send_seconds

    return Fault("restore", inject_restore, MAX_BACKLOG_COUNT)


def _get_restore_subjects(cluster: Cluster) -> set[str]:
    with suppress(LedgerUnavailable):
        return {alert.subject for alert in cluster.book.alerts() if alert.alert == "restored"}
    return set()


def _copy_database(source_path: Path, target_path: Path) -> None:
    with closing(sqlite3.connect(source_path)) as source, closing(sqlite3.connect(target_path, timeout=60)) as target:
        source.backup(target)
