"""Recipes that run on the real scheduler or job queue, and deliver to a local SMTP server."""

import shutil
import subprocess

import pytest

from tests.support.brokers import listening
from tests.support.servers import find_free_port, missing, wait_until
from tests.support.state import build_minimal_env

pytestmark = pytest.mark.recipes


def test_crontab_command_in_a_minimal_environment(project):
    *schedule, command = project.copy_recipe("crontab").splitlines()[-1].split(maxsplit=5)
    assert schedule == ["*/5", "*", "*", "*", "*"]
    assert "%" not in command  # cron replaces it with a newline
    for _ in range(2):
        result = subprocess.run(
            ["/bin/sh", "-c", command], env=build_minimal_env(PATH="/usr/bin:/bin"), cwd="/", capture_output=True
        )
        assert (result.returncode, result.stdout + result.stderr) == (0, b"")
        project.assert_delivered_once()


def test_apscheduler(project):
    project.copy_recipe("apscheduler_clock.py")
    with project.start_process(
        project.require_installed(".venv-clocks/bin/python"), "apscheduler_clock.py"
    ) as scheduler:
        project.wait_for_mail(scheduler)
    project.assert_delivered_once()


def test_celery_beat(project, redis_url):
    source = project.copy_recipe("celery_beat.py").replace('"schedule": 60', '"schedule": 1')
    (project.directory / "celery_beat.py").write_text(source)
    project.write_config(tick="queue", broker={"type": "celery", "url": "${CELERY_BROKER_URL}"})
    celery, env = project.require_installed(".venv-clocks/bin/celery"), project.build_env(CELERY_BROKER_URL=redis_url)
    with project.start_process(celery, "-A", "celery_beat", "worker", "--beat", "--concurrency=2", env=env) as worker:
        project.wait_for_mail(worker)
    project.assert_delivered_once()


def test_temporal_schedule(project):
    project.copy_recipe("temporal_schedule.py")
    temporal, python = (
        project.require_installed(".venv-temporal/bin/temporal"),
        project.require_installed(".venv-clocks/bin/python"),
    )
    port = find_free_port()
    env = project.build_env(TEMPORAL_ADDRESS=f"127.0.0.1:{port}")
    with project.start_process(
        temporal, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port, env=env
    ):
        wait_until(lambda: listening(port), 60)
        readiness_probe = [temporal, "schedule", "list"]
        wait_until(lambda: subprocess.run(readiness_probe, env=env, capture_output=True).returncode == 0, 60)
        with project.start_process(python, "temporal_schedule.py", env=env) as worker:
            project.wait_for_mail(worker)
    project.assert_delivered_once()


def test_airflow_dag(project):
    project.copy_recipe("airflow_dag.py")
    airflow = project.require_installed(".venv-airflow/bin/airflow")
    env = project.build_env(
        AIRFLOW_HOME=str(project.directory / "airflow"),
        AIRFLOW__CORE__DAGS_FOLDER=str(project.directory / "dags"),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        SCARF_ANALYTICS="false",
    )
    (project.directory / "dags").mkdir()
    (project.directory / "airflow_dag.py").rename(project.directory / "dags/airflow_dag.py")
    subprocess.run([airflow, "db", "migrate"], env=env, check=True)
    subprocess.run([airflow, "dags", "test", "duebook"], env=env, check=True)
    project.assert_delivered_once()


@pytest.fixture
def client_env(node_project):
    """Queue more than one page of deliveries on a server with no worker, and yield the client environment."""
    node_project.import_schedules(120)
    node_project.run_cli("scan")
    with node_project.start_server("--no-work") as env:
        assert node_project.get_recipients() == []
        yield env


def test_bullmq_worker(project, client_env, redis_url):
    project.copy_recipe("bullmq_worker.mjs")
    with project.start_process("node", "bullmq_worker.mjs", env=client_env | {"REDIS_URL": redis_url}) as worker:
        project.wait_for_mail(worker)
    project.assert_delivered_once()


def test_sidekiq_worker(project, client_env, redis_url):
    if not shutil.which("sidekiq"):
        missing("Sidekiq")
    project.copy_recipe("sidekiq_worker.rb")
    env = client_env | {"REDIS_URL": redis_url}
    with project.start_process("sidekiq", "-r", "./sidekiq_worker.rb", env=env) as worker:
        enqueue = ["ruby", "-r", "./sidekiq_worker.rb", "-e", "Duebook::Collect.perform_async"]
        subprocess.run(enqueue, env=env, cwd=project.directory, check=True)
        project.wait_for_mail(worker)
    project.assert_delivered_once()
