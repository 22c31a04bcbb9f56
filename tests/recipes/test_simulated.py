"""Recipes for schedulers that cannot run locally. The vendor's tool validates each, and the test simulates a run."""

import configparser
import json
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.brokers.project import BIN_DIRECTORY
from tests.support.brokers import aws_client, moto_server, set_aws_environment
from tests.support.servers import missing
from tests.support.state import build_minimal_env

pytestmark = pytest.mark.recipes

ROUND_TRIP_SCRIPT = """
import json, sys
from kubernetes.client import ApiClient
client = ApiClient()
cron_job = client.deserialize(sys.stdin.read(), "V1CronJob", "application/json")
print(json.dumps(client.sanitize_for_serialization(cron_job)))
"""


def test_systemd_timer(project):
    if not shutil.which("systemd-analyze"):
        missing("systemd")
    units = configparser.ConfigParser()
    units.read_string(project.copy_recipe("duebook.timer"))
    units.read_string(project.copy_recipe("duebook.service"))
    verify_command = ["systemd-analyze", "verify", "./duebook.timer", "./duebook.service"]
    result = subprocess.run(verify_command, cwd=project.directory, capture_output=True, text=True)
    assert result.returncode == 0
    assert "duebook" not in result.stderr  # an unknown key is only a warning
    command = ["systemd-analyze", "calendar", "--base-time=2026-08-14 05:31 UTC", units["Timer"]["OnCalendar"]]
    assert "05:35:00 UTC" in subprocess.check_output(command, text=True)

    subprocess.run(shlex.split(units["Service"]["ExecStart"]), env=build_minimal_env(), cwd="/", check=True)
    project.assert_delivered_once()


def test_kubernetes_cronjob(project):
    manifest = yaml.safe_load(project.copy_recipe("kubernetes_cronjob.yaml"))
    python = project.require_installed(".venv-clocks/bin/python")
    round_tripped = subprocess.check_output([python, "-c", ROUND_TRIP_SCRIPT], input=json.dumps(manifest), text=True)
    assert json.loads(round_tripped) == manifest  # deserialization drops unknown fields

    [container] = manifest["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    subprocess.run(container["command"], env=build_minimal_env(PATH=str(BIN_DIRECTORY)), cwd="/", check=True)
    project.assert_delivered_once()


@pytest.mark.parametrize("name", ["duebook", "duebook.fifo"])
def test_eventbridge_scheduler_to_sqs(project, monkeypatch, name):
    project.copy_recipe("eventbridge_scheduler.py")
    with moto_server() as port:
        set_aws_environment(monkeypatch, port)
        sqs, scheduler = aws_client("sqs", port), aws_client("scheduler", port)
        fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true"} if name.endswith(".fifo") else {}
        url = sqs.create_queue(QueueName=name, Attributes=fifo)["QueueUrl"]
        arns = [f"arn:aws:sqs:us-east-1:123456789012:{name}", "arn:aws:iam::123456789012:role/duebook"]
        subprocess.run([sys.executable, "eventbridge_scheduler.py", *arns], cwd=project.directory, check=True)
        target = scheduler.get_schedule(Name="duebook-tick")["Target"]
        scheduler.delete_schedule(Name="duebook-tick")

        project.write_config(tick="queue", broker={"type": "sqs", "url": url})
        project.run_cli("work", "--drain")
        assert project.get_recipients() == []
        sqs.send_message(QueueUrl=url, MessageBody=target["Input"], **target.get("SqsParameters", {}))
        project.run_cli("work", "--drain")
    project.assert_delivered_once()


@pytest.mark.parametrize(("recipe", "handler"), [("inngest", "tick.fn"), ("trigger_dev", "run")])
def test_hosted_function(node_project, recipe, handler):
    node_project.copy_recipe(f"{recipe}.ts")
    (node_project.directory / "package.json").write_text('{"type": "module"}')
    tsc = ["node_modules/.bin/tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"]
    subprocess.run([*tsc, f"{recipe}.ts"], cwd=node_project.directory, check=True)

    command = ["node", "--input-type=module", "-e", f"await (await import('./{recipe}.js')).{handler}()"]
    with node_project.start_server("--no-work") as env:
        unauthorized = subprocess.run(
            command, cwd=node_project.directory, env=env | {"DUEBOOK_TICK_SECRET": "x"}, capture_output=True
        )
        assert b"Duebook returned HTTP 401" in unauthorized.stderr
        assert node_project.get_recipients() == []
        subprocess.run(command, cwd=node_project.directory, env=env, check=True)
    node_project.assert_delivered_once()
