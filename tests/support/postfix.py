"""A private Postfix instance that listens on loopback and discards all mail."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.servers import find_free_port, missing, wait_until

POSTFIX_PATH = shutil.which("postfix", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")

# No service that delivers mail is defined. The columns are type, private, unprivileged, chroot, wakeup and processes.
_SERVICES = """
cleanup  unix          n - n -   0 cleanup
qmgr     unix          n - n 300 1 qmgr
rewrite  unix          - - n -   - trivial-rewrite
bounce   unix          - - n -   0 bounce
defer    unix          - - n -   0 bounce
trace    unix          - - n -   0 bounce
discard  unix          - - n -   - discard
anvil    unix          - - n -   1 anvil
proxymap unix          - - n -   - proxymap
postlog  unix-dgram    n - n -   1 postlogd
"""


class Postfix:
    """A context manager. `settings` are main.cf parameters. Postfix must be started as root."""

    def __init__(self, **settings):
        if not POSTFIX_PATH:
            missing("postfix")
        self._settings, self._port = settings, find_free_port()
        self.url = f"smtp://127.0.0.1:{self._port}"

    def __enter__(self):
        self._directory = directory = Path(tempfile.mkdtemp(prefix="duebook-postfix-"))
        directory.chmod(0o755)
        for name in ("config", "queue"):
            (directory / name).mkdir()
        settings = {
            "compatibility_level": "3.6",
            "queue_directory": directory / "queue",
            "data_directory": directory / "data",
            "maillog_file": directory / "log",
            "maillog_file_prefixes": directory,
            "myhostname": "mail.example.org",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "mynetworks": "127.0.0.0/8",
            "mydestination": "",
            "alias_maps": "",
            "default_transport": "discard",
            "local_transport": "discard",
            "relay_transport": "discard",
            "smtpd_peername_lookup": "no",
            "smtpd_error_sleep_time": "0",
            "in_flow_delay": "0",
        } | self._settings
        (directory / "config/main.cf").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        (directory / "config/master.cf").write_text(f"127.0.0.1:{self._port} inet n - n - - smtpd{_SERVICES}")
        self._run_command("start")
        return self

    def __exit__(self, *exc_info):
        self._run_command("stop")
        shutil.rmtree(self._directory)

    def wait_for_deliveries(self, count):
        """Return the log lines of the discarded messages, once there are at least `count`."""

        def list_deliveries():
            lines = [line for line in (self._directory / "log").read_text().splitlines() if "status=sent" in line]
            return lines if len(lines) >= count else None

        return wait_until(list_deliveries)

    def _run_command(self, command):
        subprocess.run([POSTFIX_PATH, "-c", self._directory / "config", command], check=True, timeout=60)
