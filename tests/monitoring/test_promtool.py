"""Prometheus's own tool validates the metrics and the example configuration."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from duebook.channels import InDoubt
from tests.monitoring.conftest import AFTER_DUE
from tests.support.servers import missing

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/prometheus"


def run_promtool(*arguments, **options):
    if not shutil.which("promtool"):
        missing("promtool")
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def metrics_text(harness):
    harness.configure(rate="100/s")
    harness.send_results["b"] = InDoubt("no answer")
    harness.save_schedules("a", "b")
    harness.set_time(AFTER_DUE).tick()
    return harness.book.metrics()


def test_metrics_pass_the_linter(metrics_text):
    run_promtool("check", "metrics", input=metrics_text)


def test_example_configuration_is_valid(tmp_path):
    shutil.copytree(EXAMPLE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    (tmp_path / "duebook-api-token").write_text("token")
    run_promtool("check", "config", "prometheus.yml", cwd=tmp_path)


def test_only_the_matching_rule_fires_once_for_two_instances(metrics_text, tmp_path):
    samples = [line.rpartition(" ") for line in metrics_text.splitlines() if not line.startswith("#")]
    input_series = [
        {"series": series.replace("{", f'{{instance="{instance}",'), "values": f"{value}+0x10"}
        for series, _, value in [*samples, ('up{job="duebook"}', " ", "1")]
        for instance in "ab"
    ]
    expression = 'count by (alertname, subject) (ALERTS{alertstate="firing"})'
    expected = [{"labels": '{alertname="DuebookUnknown",subject="report"}', "value": 1}]
    query = {"expr": expression, "eval_time": "10m", "exp_samples": expected}
    rule_test = {"interval": "1m", "input_series": input_series, "promql_expr_test": [query]}
    document = {"rule_files": [str(EXAMPLE_DIRECTORY / "rules.yml")], "tests": [rule_test]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump(document))
    run_promtool("test", "rules", tmp_path / "test.yml")
