"""Temporary broker servers on loopback, and a TCP proxy that simulates outages."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

lazy import boto3
lazy from confluent_kafka import Producer
lazy from moto.server import ThreadedMotoServer
lazy from moto.sqs.models import SQSBackend

from tests.support.servers import find_free_port, missing, wait_until

RABBITMQ_SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")  # the wrapper on PATH uses the system-wide node
AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*command, **options):
    """Yield a subprocess, and kill its process group on exit."""
    process = subprocess.Popen([str(argument) for argument in command], start_new_session=True, **options)
    try:
        yield process
    finally:
        kill_process_group(process)


def kill_process_group(process):
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class RabbitMQ:
    """A node with its own epmd. `stop` kills it, and `start` restarts it on the same data directory."""

    def __init__(self):
        if not RABBITMQ_SERVER.exists():
            missing("RabbitMQ")
        self.port, self._epmd_port = find_free_port(), find_free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/"
        self._node_stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="duebook-rabbitmq-")))
            (self._directory / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
            stack.enter_context(running("epmd", "-address", "127.0.0.1", "-port", self._epmd_port))
            stack.callback(self.stop)
            self.start()
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._exit_stack.close()

    def start(self):
        env = {
            "PATH": os.environ["PATH"],
            "HOME": self._directory,
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self._epmd_port),
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "duebook@localhost",
            "RABBITMQ_DIST_PORT": str(find_free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_CONFIG_FILE": self._directory / "rabbitmq.conf",
            "RABBITMQ_CONF_ENV_FILE": self._directory / "none.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self._directory / "plugins",
            "RABBITMQ_MNESIA_BASE": self._directory / "data",
            "RABBITMQ_LOG_BASE": self._directory / "log",
        }
        server = self._node_stack.enter_context(
            running(RABBITMQ_SERVER, env=env, cwd=self._directory, stdout=subprocess.DEVNULL)
        )
        wait_until(lambda: server.poll() is not None or listening(self.port), 120)
        assert server.poll() is None, "RabbitMQ did not start"

    def stop(self):
        self._node_stack.close()
        wait_until(lambda: not listening(self.port))


@contextmanager
def redis_server():
    """Yield the server's port."""
    if not shutil.which("redis-server"):
        missing("Redis")
    port = find_free_port()
    with running("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", stdout=subprocess.DEVNULL):
        wait_until(lambda: listening(port))
        yield port


@contextmanager
def moto_server():
    """Yield the server's port."""
    operations = ("receive_message", "delete_message", "change_message_visibility")
    with mock.patch.multiple(SQSBackend, **{name: _add_queue_lock(getattr(SQSBackend, name)) for name in operations}):
        server = ThreadedMotoServer("127.0.0.1", find_free_port(), verbose=False)
        server.start()
        try:
            yield server.get_host_and_port()[1]
        finally:
            server.stop()


def _add_queue_lock(operation):
    """Make a moto SQS operation atomic. Otherwise, concurrent requests receive a message twice or undo a deletion."""

    def call_with_lock(backend, queue_name, *args, **kwargs):
        with backend.get_queue(queue_name)._messages_lock:  # a Condition, which a long poll releases while it waits
            return operation(backend, queue_name, *args, **kwargs)

    return call_with_lock


def aws_client(service, port):
    session = boto3.Session("testing", "testing", region_name="us-east-1")
    return session.client(service, endpoint_url=f"http://127.0.0.1:{port}")


def set_aws_environment(monkeypatch, port):
    for variable, value in (AWS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}).items():
        monkeypatch.setenv(variable, value)


@contextmanager
def kafka_cluster():
    """Yield the port of librdkafka's mock cluster, which runs for the lifetime of the client that created it."""
    client = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    yield next(iter(client.list_topics(timeout=10).brokers.values())).port


class TcpProxy:
    """Forwards `port` to `upstream_port`. During an outage, it closes every existing and new connection."""

    def __init__(self, upstream_port):
        self.upstream_port, self._in_outage, self._sockets = upstream_port, False, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept_connections, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.start_outage()
        _shut_down_sockets(self._listener)
        for sock in (self._listener, *self._sockets):
            sock.close()

    def start_outage(self):
        self._in_outage = True
        _shut_down_sockets(*self._sockets)

    def end_outage(self):
        self._in_outage = False

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._in_outage:
                    client.close()
                    continue
                upstream = socket.create_connection(("127.0.0.1", self.upstream_port))
                self._sockets += [client, upstream]
                for pair in (client, upstream), (upstream, client):
                    threading.Thread(target=_forward_bytes, args=pair, daemon=True).start()


def _forward_bytes(source, destination):
    with suppress(OSError):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            destination.sendall(data)
    _shut_down_sockets(source, destination)


def _shut_down_sockets(*sockets):
    for sock in sockets:
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)
