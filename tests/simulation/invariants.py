"""Invariants of the database that hold after every commit."""

_SAME_DELIVERY = "(x.schedule, x.occurrence) = (d.schedule, d.occurrence)"
_DELIVERY_STATES = """(
    SELECT d.*, coalesce(e.state, 'queued') AS state, e.reason
    FROM duebook.deliveries d LEFT JOIN duebook.outcomes e USING (day, schedule, occurrence)
) d"""
_MATCHING_DELIVERY = f"SELECT 1 FROM {_DELIVERY_STATES} WHERE d.day = substr(x.occurrence, 1, 10) AND {_SAME_DELIVERY}"

# Each query selects the rows that violate its invariant.
_VIOLATION_QUERIES = {
    "each occurrence is recorded once": """
        SELECT schedule, occurrence FROM duebook.deliveries GROUP BY schedule, occurrence HAVING count(*) > 1""",
    "delivery_counts equals a recount of deliveries": f"""
        SELECT cohort, notice, tenant, state, sum(n) FROM (
            SELECT cohort, notice, tenant, state, count AS n FROM duebook.delivery_counts
            UNION ALL SELECT cohort, notice, tenant, state, -1 FROM {_DELIVERY_STATES}
        ) AS both_counts GROUP BY cohort, notice, tenant, state HAVING sum(n) <> 0""",
    "each queued delivery has an outbox row": f"""
        SELECT schedule, occurrence FROM {_DELIVERY_STATES}
        WHERE state = 'queued' AND NOT EXISTS (SELECT 1 FROM duebook.outbox x WHERE {_SAME_DELIVERY})""",
    "each outbox row has a queued delivery": f"""
        SELECT schedule, occurrence FROM duebook.outbox x
        WHERE NOT EXISTS ({_MATCHING_DELIVERY} AND d.state = 'queued')""",
    "a job has a lease_token if and only if it is claimed": """
        SELECT schedule, occurrence FROM duebook.outbox WHERE (status = 'claimed') <> (lease_token <> 0)""",
    "timeout_at of a ready job equals its expires_at": """
        SELECT schedule, occurrence FROM duebook.outbox
        WHERE status = 'ready' AND coalesce(timeout_at, 0) <> coalesce(expires_at, 0)""",
    "each outcome has a delivery": f"""
        SELECT schedule, occurrence FROM duebook.outcomes x WHERE NOT EXISTS ({_MATCHING_DELIVERY})""",
    "each unknown or failed delivery is in unresolved_deliveries": f"""
        SELECT schedule, occurrence FROM duebook.outcomes d WHERE state IN ('unknown', 'failed') AND NOT EXISTS (
            SELECT 1 FROM duebook.unresolved_deliveries x WHERE x.state = d.state AND {_SAME_DELIVERY}
        )""",
    "each row of unresolved_deliveries has a delivery in the same state": f"""
        SELECT schedule, occurrence FROM duebook.unresolved_deliveries x
        WHERE NOT EXISTS ({_MATCHING_DELIVERY} AND d.state = x.state)""",
    "each stored message has a queued or unknown delivery": f"""
        SELECT schedule, occurrence FROM duebook.messages x
        WHERE NOT EXISTS ({_MATCHING_DELIVERY} AND d.state IN ('queued', 'unknown'))""",
    "each unsent outcome has a reason": """
        SELECT schedule, occurrence FROM duebook.outcomes
        WHERE state IN ('skipped', 'expired', 'failed', 'unknown', 'shadow') AND coalesce(reason, '') = ''""",
    "no plan has an error": "SELECT schedule, error FROM duebook.plans WHERE error IS NOT NULL",
}


def fetch_rows(tx, sql, **parameters):
    """Translate `sql` to the dialect of `tx`, and return its result rows."""
    _, rows = tx.session.execute(tx.session.dialect.translate(sql, 0), parameters)
    return rows


def find_invariant_violations(book):
    """Return a description of each violated invariant, with up to 3 of the rows that violate it."""
    with book.database.read() as tx:
        return [
            f"invariant '{invariant}' is violated by {rows}"
            for invariant, sql in _VIOLATION_QUERIES.items()
            if (rows := fetch_rows(tx, f"{sql} LIMIT 3"))
        ]
