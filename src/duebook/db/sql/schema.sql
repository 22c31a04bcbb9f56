-- name: count_ledger_tables_sqlite
SELECT count(*) FROM sqlite_master WHERE name = 'duebook_ledger';

-- name: count_ledger_tables_postgres
SELECT count(*) FROM pg_tables WHERE schemaname = 'duebook' AND tablename = 'ledger';

-- name: lock_sqlite
-- A write transaction already locks the whole file.
SELECT 1;

-- name: lock_postgres
SELECT 1 FROM pg_advisory_xact_lock(hashtext('duebook'));

-- name: get_format
SELECT version FROM duebook.ledger;

-- name: set_format
INSERT INTO duebook.ledger (only_row, version, salt) VALUES (1, :format, :salt)
ON CONFLICT (only_row) DO UPDATE SET version = excluded.version;

-- name: revoke_notices
-- Workers ignore a notice whose fingerprint belongs to a live process that started after they did.
UPDATE duebook.notices SET fingerprint = 'migrating', owner_started_at = :now, owner_seen_at = :now;

-- name: release_notices
-- Ends the revocation, so that any process of the new format can register its settings.
UPDATE duebook.notices SET owner_seen_at = NULL;

-- name: wait_for_claims_sqlite
@lock_sqlite;

-- name: wait_for_claims_postgres
-- A claim that began before the revocation may not have committed yet. Every claim reads this table.
LOCK TABLE duebook.ledger;

-- name: count_leased_in_format_1
SELECT count(*) FROM duebook.lots l CROSS JOIN duebook.outbox o
WHERE l.phase = 'claimed' AND l.rank > :now AND -o.token == -l.token;

-- name: count_leased_in_format_2
SELECT count(*) FROM duebook.outbox WHERE status = 'claimed' AND timeout_at > :now;
