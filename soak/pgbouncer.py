"""A temporary PgBouncer on loopback."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tests.support.brokers import listening, running
from tests.support.servers import find_free_port, wait_until


class PgBouncer:
    """Runs in transaction pooling mode, with fewer server connections than the workers open."""

    def __init__(self, directory: Path, postgres_port: int) -> None:
        self.port, self._config_path = find_free_port(), directory / "pgbouncer.ini"
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._exit_stack = ExitStack()
        self._config_path.write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres_port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_login_retry = 1\n"
        )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def start(self) -> None:
        user_option = ("-u", "postgres") if os.geteuid() == 0 else ()  # PgBouncer does not run as root
        executable = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        self._exit_stack.enter_context(running(executable, "-q", *user_option, self._config_path))
        wait_until(lambda: listening(self.port))

    def stop(self) -> None:
        self._exit_stack.close()
