"""Restores, copies and failovers of a PostgreSQL ledger."""

import shutil
import subprocess
from contextlib import closing

import psycopg
import pytest

from tests.core.harness import Harness
from tests.identity.helpers import assert_is_blocked, assert_sends_normally, get_alerts, run_tick
from tests.support.servers import Postgres, wait_until


@pytest.fixture
def database_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture
def restore_dump(harness, postgres, database_url, tmp_path):
    """Restore into `url` a dump that was made after the report of August 14."""
    path = tmp_path / "backup.dump"
    subprocess.run([postgres.programs / "pg_dump", "-Fc", "--schema=duebook", "-f", path, database_url], check=True)

    def run_pg_restore(url=database_url):
        subprocess.run([postgres.programs / "pg_restore", "--clean", "--if-exists", "-d", url, path], check=True)

    return run_pg_restore


def execute_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def test_restore_on_the_only_host_sends_what_fell_due_after_its_last_tick(harness, restore_dump):
    assert_sends_normally(harness, 15)
    restore_dump()
    assert run_tick(harness, 16) == ["a 2026-08-16"]
    assert harness.get_states()["a 2026-08-15"] == "unknown"


def test_reload_that_loses_nothing_continues(harness, restore_dump):
    restore_dump()
    assert_sends_normally(harness, 15)


def test_restore_covers_other_hosts_and_is_applied_once(harness, restore_dump, switch_host):
    for host, day in ("second", 15), ("first", 16), ("second", 17):
        switch_host(host)
        assert_sends_normally(harness, day)
    restore_dump()
    switch_host("first")
    assert run_tick(harness, 17, "07:00") == []
    switch_host("second")
    assert run_tick(harness, 18) == ["a 2026-08-18"]
    assert harness.summary.trouble == []


def test_restore_on_a_new_host_covers_everything_until_now(harness, restore_dump, switch_host):
    assert_sends_normally(harness, 15)
    restore_dump()
    switch_host()
    assert run_tick(harness, 15, "07:00") == []
    assert "to 2026-08-15T07:00:" in get_alerts(harness)["restored"].problem


def test_restored_bounds_a_restore_on_a_new_host(harness, restore_dump, switch_host):
    assert_sends_normally(harness, 15)
    restore_dump()
    switch_host()
    harness.configure()
    assert harness.move_clock("2026-08-16T06:00:00Z").restored("2026-08-15T06:01:00Z") == 1
    assert run_tick(harness, 16) == ["a 2026-08-16"]


def test_second_database_is_blocked(harness, postgres, database_url, restore_dump):
    with postgres.database() as copy_url:
        restore_dump(copy_url)
        assert_is_blocked(harness, 15, url=copy_url)
    assert_sends_normally(harness, 15, url=database_url)


def test_dump_in_another_cluster_is_blocked_although_this_host_is_ahead(harness, database_url, restore_dump):
    assert_sends_normally(harness, 15)
    with Postgres() as other_server:
        restore_dump(other_server.url)
        assert_is_blocked(harness, 15, url=other_server.url)
        assert harness.book.adopt() == 1
        assert run_tick(harness, 15, "06:01") + run_tick(harness, 16) == ["a 2026-08-16"]
    assert_sends_normally(harness, 16, url=database_url)


def test_denied_functions_and_vacuum_continue(harness, database_url):
    role = f"{database_url.rpartition('/')[2]}_role"
    execute_sql(
        database_url,
        f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data, pg_write_all_data; "
        "REVOKE EXECUTE ON FUNCTION pg_control_system, pg_current_wal_lsn, pg_postmaster_start_time FROM PUBLIC",
    )
    execute_sql(database_url, "VACUUM (FULL, FREEZE) duebook.reload_marker")
    assert_sends_normally(harness, 15, url=database_url.replace("//postgres@", f"//{role}@"))
    assert_sends_normally(harness, 16, url=database_url)


@pytest.mark.parametrize("is_running_at_last_write", [True, False], ids=["standby", "snapshot"])
def test_promoted_standby_continues_and_a_cloned_snapshot_is_blocked(switch_host, is_running_at_last_write):
    replica = Postgres()
    with Postgres() as primary, closing(Harness(primary.url)) as harness:
        harness.add_schedules("a")
        assert_sends_normally(harness, 14)
        command = [primary.programs / "pg_basebackup", "-d", primary.url, "-c", "fast", "-NR", "-D", "data"]
        subprocess.run(command, cwd=replica.folder, user=replica.user, check=True)
        replica.start()
        try:
            if is_running_at_last_write:
                run_tick(harness, 15, "05:00")
                lsn = execute_sql(primary.url, "SELECT pg_current_wal_lsn()")
                wait_until(lambda: execute_sql(replica.url, f"SELECT pg_last_wal_replay_lsn() >= '{lsn}'"))
            execute_sql(replica.url, "SELECT pg_promote()")
            if is_running_at_last_write:
                run_tick(harness, 15, "05:01")  # these commits are lost, so this host's watermark is ahead
                switch_host()
                assert_sends_normally(harness, 15, url=replica.url)
                switch_host("first")
                assert_sends_normally(harness, 16)
            else:
                assert_is_blocked(harness, 15, url=replica.url)
        finally:
            replica.stop()
            shutil.rmtree(replica.folder)
