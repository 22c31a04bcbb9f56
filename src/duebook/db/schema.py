"""Create and upgrade the tables.

A migration is a SQL script in migrations/. `{placeholder}` is replaced from the dialect, and a statement that starts
with `[sqlite]` or `[postgres]` runs on that engine only. All pending migrations run in one transaction.
"""

import logging
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from duebook.db.statements import Dialect, strip_comments
from duebook.db.transaction import Transaction
from duebook.errors import InvalidInput

log = logging.getLogger("duebook")

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
DRAIN_TIMEOUT_SECONDS = 60
"""Since the last progress. The default lease, so that a slow send gets as long as a dead worker's claim."""

_DRAIN_POLL_SECONDS = 0.2
_STRING_OR_PLACEHOLDER = re.compile(r"'[^']*'|\{(\w+)\}")
_STATEMENT = re.compile(r"\s*(?:\[(?P<engine>sqlite|postgres)\]\s*)?(?P<sql>(?:'[^']*'|[^;'])+)")


def get_current_format() -> int:
    return len(MIGRATIONS)


def get_format(tx: Transaction) -> int:
    """Return the ledger's format, or 0 if the database has no ledger."""
    has_ledger = tx.fetch_value(int, f"schema.count_ledger_tables_{tx.session.dialect.name}")
    return tx.fetch_value(int, "schema.get_format") if has_ledger else 0


def require_current_format(format_number: int, label: str) -> None:
    if not format_number:
        remedy = "holds no ledger yet; check the path, or create one with `duebook sync`, `tick` or `migrate`"
    elif format_number > get_current_format():
        remedy = f"has format {format_number}, from a newer Duebook; upgrade this installation"
    elif format_number < get_current_format():
        remedy = f"has the older format {format_number}; run `duebook migrate`"
    else:
        return
    raise InvalidInput("database", label, remedy)


def migrate(tx: Transaction) -> int:
    """Apply the pending migrations, and return the format before them. Concurrent callers wait for each other."""
    dialect = tx.session.dialect
    tx.execute(f"schema.lock_{dialect.name}")
    previous_format = get_format(tx)
    for number, path in enumerate(MIGRATIONS[previous_format:], start=previous_format + 1):
        for sql in _split_script(path.read_text(encoding="utf-8"), dialect):
            tx.session.execute(dialect.translate(sql), {})
        tx.execute("schema.set_format", format=number, salt=secrets.token_hex(32))
        tx.execute("schema.release_notices")
    return previous_format


def drain_old_workers(begin: Callable[[], AbstractContextManager[Transaction]]) -> None:
    """Stop running workers from claiming, and wait until they have recorded their sends or stopped making progress.

    They cannot write after a migration, so a send that was still in flight would become `unknown`.
    """
    previous_count, deadline = None, 0.0
    while True:
        with begin() as tx:
            tx.execute(f"schema.lock_{tx.session.dialect.name}")
            if (format_number := get_format(tx)) >= get_current_format():
                return
            tx.execute("schema.revoke_notices")
        with begin() as tx:
            tx.execute(f"schema.lock_{tx.session.dialect.name}")
            if get_format(tx) != format_number:
                continue
            tx.execute(f"schema.wait_for_claims_{tx.session.dialect.name}")
            leased_count = tx.fetch_value(int, f"schema.count_leased_in_format_{format_number}")
        if leased_count and previous_count is None:
            log.info("waiting for %d leased deliveries before migrating the ledger", leased_count)
        if leased_count != previous_count:
            previous_count, deadline = leased_count, time.monotonic() + DRAIN_TIMEOUT_SECONDS
        if not leased_count or time.monotonic() >= deadline:
            return
        time.sleep(_DRAIN_POLL_SECONDS)


def _split_script(script: str, dialect: Dialect) -> Iterator[str]:
    script = _STRING_OR_PLACEHOLDER.sub(
        lambda match: dialect.ddl_placeholders[match[1]] if match[1] else match[0], strip_comments(script)
    )
    for match in _STATEMENT.finditer(script):
        if match["engine"] in (None, dialect.name) and match["sql"].strip():
            yield match["sql"]
