"""With every broker, the SMTP server receives each delivery once despite duplicates, losses and outages."""

import asyncio
import base64
import json
import signal
import subprocess
from contextlib import nullcontext

import pytest
import redis

from tests.brokers.helpers import drain_keys, make_message, open_amqp_channel
from tests.brokers.project import BIN_DIRECTORY, SQLITE_URL, Project
from tests.support.brokers import kill_process_group
from tests.support.mail import MailServer
from tests.support.servers import wait_until

APP_SOURCE = """
import pathlib, time
from duebook import Email

def render(due):
    while due.to == "u000@example.org" and pathlib.Path("stall").exists():
        time.sleep(1)
    return Email(subject="Report", text="Hello")
"""
TASKS_SOURCE = """
from celery import Celery
from duebook import Duebook
from duebook.contrib.celery import register

app = Celery(broker="{url}")
register(app, Duebook.from_file("duebook.toml"))
"""


class BrokerProject(Project):
    """A project that publishes to a queue, which `duebook work` consumes."""

    def use_queue(self, queue, **settings):
        self.queue = queue
        self.write_config(tick="queue", broker={"type": queue.type, **queue.settings}, **settings)

    def start_consumer(self):
        return self.start_process(BIN_DIRECTORY / "duebook", "work")

    def drain_queue(self):
        self.run_cli("work", "--drain")

    def remove_keys(self):
        return self._run_with_connection(drain_keys)

    def publish_keys(self, keys):
        assert not self._run_with_connection(lambda connection: connection.publish([make_message(key) for key in keys]))

    def _run_with_connection(self, operation):
        async def run_operation():
            async with self.queue.make_broker().connect() as connection:
                return await operation(connection)

        return asyncio.run(run_operation())


class CeleryProject(BrokerProject):
    """A project whose queue a Celery worker consumes."""

    def use_queue(self, queue, **settings):
        super().use_queue(queue, **settings)
        (self.directory / "tasks.py").write_text(TASKS_SOURCE.format(url=queue.settings["url"]))
        self.redis, self.queue_name = redis.Redis("127.0.0.1", queue.proxy.upstream_port), queue.settings["queue"]

    def start_consumer(self, *options):
        defaults = ("--without-mingle", "--without-gossip", "--concurrency=1", "--prefetch-multiplier=1")
        return self.start_process(
            BIN_DIRECTORY / "celery", "-A", "tasks", "worker", "-Q", self.queue_name, *defaults, *options
        )

    def drain_queue(self):
        task_count, log = self.redis.llen(self.queue_name), self.directory / "worker.log"
        log.write_text("")
        with self.start_consumer("--loglevel=info", f"--logfile={log}") as worker:
            wait_until(lambda: log.read_text().count("succeeded") == task_count, 60)
            stop_consumer(worker)
        assert "example.org" not in log.read_text()

    def remove_keys(self):
        tasks = [json.loads(task) for task in self.redis.rpop(self.queue_name, 1000) or ()]
        return [key for task in tasks for key in json.loads(base64.b64decode(task["body"]))[1]["keys"]]


def stop_consumer(consumer):
    consumer.send_signal(signal.SIGTERM)
    assert consumer.wait(30) == 0


# The ledger's behavior does not depend on the broker, so each broker is tested with one database engine.
@pytest.fixture(params=["rabbitmq-postgres", "sqs-sqlite", "celery-postgres", "kafka-postgres", "infrai-sqlite"])
def project(request, tmp_path):
    broker_type, engine = request.param.split("-")
    queue = request.getfixturevalue(f"{broker_type}_queue")
    ledger = request.getfixturevalue("postgres").database() if engine == "postgres" else nullcontext(SQLITE_URL)
    with ledger as database, MailServer() as mail_server:
        project = (CeleryProject if broker_type == "celery" else BrokerProject)(tmp_path, mail_server, database)
        project.use_queue(queue)
        yield project


def test_duplicate_messages_are_sent_once(project):
    project.import_schedules(12)
    project.run_cli("tick")
    keys = project.remove_keys()
    assert (len(keys), project.get_recipients()) == (12, [])
    assert not any("@" in key for key in keys)
    project.publish_keys(
        [
            *keys,
            "not a key",
            "#report:999:2026-08-14",
            "#report:x:2026-08-14",
            "report:\0:2026-08-14",
            "report:nobody:2026-08-14",
            *keys,
            *keys,
        ]
    )
    project.drain_queue()
    project.assert_delivered_once()


def test_lost_messages_are_republished(project):
    project.import_schedules(12, minutes_ago=31)
    project.run_cli("tick", minutes_ago=30)
    assert len(project.remove_keys()) == 12
    project.run_cli("tick")
    assert project.get_recipients() == []
    project.drain_queue()
    project.assert_delivered_once()


def test_keys_are_published_after_a_broker_outage(project):
    project.import_schedules(12)
    project.queue.proxy.start_outage()
    assert f"{project.queue.type}: " in project.run_cli("tick", exit_code=1)
    project.queue.proxy.end_outage()
    project.run_cli("tick")
    assert project.get_recipients() == []
    project.drain_queue()
    project.assert_delivered_once()


def test_consumer_crash_before_ack_loses_no_delivery(project):
    (project.directory / "app.py").write_text(APP_SOURCE)
    (project.directory / "stall").touch()
    project.use_queue(project.queue, lease="2s", notice={"render": "app:render"})
    project.import_schedules(6)
    project.run_cli("tick")
    with project.start_consumer() as consumer:
        wait_until(lambda: project.get_recipients() == project.expected_recipients[1:])
        kill_process_group(consumer)
    (project.directory / "stall").unlink()
    with project.start_consumer() as consumer:
        wait_until(lambda: project.run_cli("tick") and len(project.get_recipients()) >= 6)
        stop_consumer(consumer)
    project.assert_delivered_once()


def test_rate_limit_is_shared_across_consumers(project):
    project.use_queue(project.queue, channel={"rate": "30/s"})
    project.import_schedules(100)
    with project.start_consumer() as first, project.start_consumer() as second:
        project.run_cli("tick")
        wait_until(lambda: len(project.get_recipients()) >= 100, 60)
        stop_consumer(first)
        stop_consumer(second)
    project.assert_delivered_once()
    elapsed_seconds = project.mail_server.times[-1] - project.mail_server.times[0]
    assert elapsed_seconds > 0.75 * 100 / 30  # a per-consumer limit would halve it


def test_rollback_to_direct_sending_with_messages_still_in_the_broker(project):
    project.import_schedules(12)
    project.run_cli("tick")
    project.write_config()
    project.run_cli("tick")
    project.assert_delivered_once()
    project.use_queue(project.queue)
    project.drain_queue()  # simulates a consumer that still has the old configuration
    project.assert_delivered_once()


@pytest.mark.parametrize("project", ["rabbitmq-postgres"], indirect=True)
def test_long_running_consumer_recovers_from_an_outage(project):
    with project.start_process(BIN_DIRECTORY / "duebook", "run", stderr=subprocess.PIPE, text=True) as consumer:
        project.import_schedules(3)
        wait_until(lambda: project.get_recipients() == project.expected_recipients)
        project.queue.proxy.start_outage()
        project.import_schedules(6)
        wait_until(lambda: '"handoff"' in project.run_cli("alerts", "--json", exit_code=None))
        project.queue.proxy.end_outage()
        wait_until(lambda: len(project.get_recipients()) >= 6)
        stop_consumer(consumer)
        assert "Traceback" not in consumer.stderr.read()
    project.assert_delivered_once()
    assert '"handoff"' not in project.run_cli("alerts", "--json", exit_code=None)


@pytest.mark.parametrize("project", ["infrai-sqlite"], indirect=True)
def test_higher_priority_is_published_first_if_the_broker_has_no_priorities(project):
    notice = {"channel": "mail", "when": "every 24h", "tz": "UTC", "subject": "s", "text": "t"}
    project.use_queue(
        project.queue,
        notices={"report": notice, "a-low": notice | {"priority": -1}, "z-high": notice | {"priority": 1}},
    )
    project.import_schedules(1)
    for notice_name in "a-low", "z-high":
        project.run_cli("import", notice_name, "schedules.jsonl")
    project.run_cli("tick")
    assert [key.partition(":")[0] for key in project.remove_keys()] == ["#z-high", "#report", "#a-low"]


@pytest.mark.parametrize("project", ["infrai-sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("channel", "expected_sizes"),
    [
        ({}, [6, 32, 32]),
        ({"concurrency": 100}, [6, 64]),
        ({"rate": "30/s"}, [10, 30, 30]),
        ({"rate": "100/h"}, [1] * 70),
    ],
)
def test_keys_per_message_follow_the_channel_concurrency_and_rate(project, infrai, queue_name, channel, expected_sizes):
    project.use_queue(project.queue, channel=channel)
    project.import_schedules(70)
    project.run_cli("tick")
    assert sorted(len(message.payload["keys"]) for message in infrai.queues[queue_name].values()) == expected_sizes


@pytest.mark.parametrize("project", ["rabbitmq-postgres"], indirect=True)
def test_keys_of_a_rejected_message_are_republished(project, rabbitmq, queue_name):
    async def declare_queue():
        async with open_amqp_channel(rabbitmq) as channel:
            await channel.declare_queue(queue_name, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})

    asyncio.run(declare_queue())
    project.import_schedules(40)
    assert "8 of 40 keys were not confirmed" in project.run_cli("tick", exit_code=1)
    first_keys = project.remove_keys()
    project.run_cli("tick")
    assert (len(first_keys), len({*first_keys, *project.remove_keys()})) == (32, 40)
