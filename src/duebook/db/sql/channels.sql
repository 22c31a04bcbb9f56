-- name: list
SELECT name, next_slot, retry_at, failure_count, status, reason, failing_since, last_accepted_at, failed_message_count,
       is_inferred
FROM duebook.channels;

-- name: get
@list WHERE name = :channel;

-- name: lock
@get FOR UPDATE;

-- name: insert
INSERT INTO duebook.channels (name) VALUES (:channel) ON CONFLICT DO NOTHING;

-- name: set_next_slot
UPDATE duebook.channels SET next_slot = :next_slot WHERE name = :channel;

-- name: set_last_accepted_at
UPDATE duebook.channels SET failed_message_count = 0, last_accepted_at = :accepted_at WHERE name = :channel;

-- name: add_failed_messages
UPDATE duebook.channels SET failed_message_count = failed_message_count + :count WHERE name = :channel;

-- name: open_circuit
UPDATE duebook.channels
SET retry_at = :retry_at, failure_count = :failure_count, status = :status, reason = :reason, is_inferred = :is_inferred,
    failed_message_count = 0, failing_since = coalesce(failing_since, :now)
WHERE name = :channel;

-- name: set_min_retry_at
UPDATE duebook.channels SET min_retry_at = retry_at WHERE name = :channel;

-- name: close_circuit
UPDATE duebook.channels SET failure_count = 0, status = NULL, reason = NULL, failing_since = NULL, is_inferred = FALSE
WHERE name = :channel AND retry_at <= :now;

-- name: allow_probe
UPDATE duebook.channels SET retry_at = min_retry_at WHERE name = :channel AND status = 'down';
