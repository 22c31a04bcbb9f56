"""Run deliveries on a Celery application's own workers."""

from contextlib import suppress
from typing import Any

from duebook.brokers.celery import TASK_NAME
from duebook.delivery.broker_consumer import is_valid_key
from duebook.errors import LedgerUnavailable, NotFound
lazy from duebook import Duebook


def register(app: Any, book: Duebook) -> Any:
    """Register on `app` the task that the `celery` broker publishes, and return it.

    The task is idempotent, and is acknowledged only after its outcomes are committed to the ledger.
    """

    def deliver_keys(keys: list[str]) -> None:
        with suppress(NotFound):  # the delivery was erased or pruned after it was published
            book.deliver(*filter(is_valid_key, keys))

    return app.task(
        deliver_keys,
        name=TASK_NAME,
        shared=False,
        acks_late=True,
        reject_on_worker_lost=True,
        ignore_result=True,
        autoretry_for=(LedgerUnavailable,),
        retry_backoff=5,
    )
