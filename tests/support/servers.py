"""Throwaway servers on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def missing(what):
    """Skip for want of a real server, unless everything is meant to be installed."""
    if os.environ.get("DUEBOOK_TEST_EVERYTHING"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed")


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


def find_postgres_directory():
    """The folder that holds initdb, or None."""
    if not shutil.which("pg_config"):
        return None
    folder = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    return folder if (folder / "initdb").exists() else None


class Postgres:
    """A PostgreSQL cluster with default, durable settings."""

    def __init__(self, *settings):
        self.programs, self.port, self.settings = find_postgres_directory(), find_free_port(), settings
        self.folder = Path(tempfile.mkdtemp(prefix="duebook-postgres-"))
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        settings = ("listen_addresses=127.0.0.1", "unix_socket_directories=", *self.settings)
        options = " ".join([f"-p {self.port}", *(f"-c {setting}" for setting in settings)])
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    @contextmanager
    def database(self):
        """The URL of a new, empty database."""
        import psycopg

        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        yield f"{self.url.rpartition('/')[0]}/{name}"
        with psycopg.connect(self.url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _run(self, program, *args):
        subprocess.run(
            [self.programs / program, *args], cwd=self.folder, user=self.user, check=True, capture_output=True
        )
