-- name: get_salt
SELECT salt FROM duebook.ledger;

-- name: get
SELECT version, environment, paused_at, calendars_revision, broker_error, broker_failing_since FROM duebook.ledger;

-- name: set_environment
UPDATE duebook.ledger SET environment = :environment WHERE environment IS NULL OR :overwrite;

-- name: set_broker_error
UPDATE duebook.ledger SET broker_error = :error, broker_failing_since = coalesce(broker_failing_since, :now);

-- name: clear_broker_error
UPDATE duebook.ledger SET broker_error = NULL, broker_failing_since = NULL WHERE broker_error IS NOT NULL;
