"""Run ticks from an Airflow 3 DAG. Duebook is installed in a separate virtual environment."""

from datetime import UTC, datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

# catchup=False, because one tick processes everything that became due during missed runs.
with DAG("duebook", schedule="*/5 * * * *", start_date=datetime(2026, 1, 1, tzinfo=UTC), catchup=False):
    BashOperator(task_id="tick", bash_command=".venv/bin/duebook tick --budget 4m", cwd="/srv/duebook")
