-- name: job_columns
o.schedule, o.occurrence, o.notice, o.tenant, o.cohort, o.due_at, o.expires_at, o.status, o.lease_token, o.sending_at,
o.attempts, o.lease_expiry_count, o.in_doubt_count, o.first_in_doubt_at, o.first_not_ready_at, o.is_message_stored,
o.cancel_reason, o.reason, o.route, o.address, o.content_hash, o.replay_fields, o.first_failed_at,
s.id, s.address, s.tz, s.rule, s.at, s.deadline, s.repeat, s.starts, s.ends, s.calendar, s.locale, s.data,
s.active AND s.removed_at IS NULL;

-- name: matches_batch
o.schedule == batch.schedule AND o.occurrence = batch.occurrence;

-- name: matches_lease
-- Every write by a worker is conditional on its fencing token.
@matches_batch AND o.lease_token = batch.lease_token;

-- name: leases
batch(schedule bigint, occurrence text, lease_token bigint);

-- name: first_timeout
SELECT timeout_at FROM duebook.outbox WHERE notice = n.name AND timeout_at IS NOT NULL;

-- name: get_heads
-- ORDER BY with LIMIT, because min() reads every row when statistics are stale.
SELECT n.name, n.fingerprint,
       n.paused_at IS NOT NULL OR l.paused_at IS NOT NULL
           OR (SELECT 1 FROM duebook.blocks b WHERE b.notice IN (n.name, '') AND b.scope = 'notice' LIMIT 1) IS NOT NULL,
       (SELECT 1 FROM duebook.blocks b WHERE b.notice IN (n.name, '') LIMIT 1) IS NOT NULL,
       n.defaults <> n.planned_defaults OR n.planned_calendars <> l.calendars_revision OR n.replan_goal IS NOT NULL,
       (SELECT next_at FROM duebook.plans WHERE notice = n.name AND next_at IS NOT NULL ORDER BY next_at LIMIT 1),
       (SELECT sort_key FROM duebook.outbox WHERE notice = n.name AND status = 'ready' ORDER BY sort_key LIMIT 1),
       (@first_timeout AND status = 'ready' ORDER BY timeout_at LIMIT 1),
       (@first_timeout AND status = 'blocked' ORDER BY timeout_at LIMIT 1),
       (@first_timeout AND status = 'waiting' ORDER BY timeout_at LIMIT 1),
       (@first_timeout AND status = 'claimed' ORDER BY timeout_at LIMIT 1),
       (@first_timeout AND status = 'published' ORDER BY timeout_at LIMIT 1)
FROM duebook.notices n CROSS JOIN duebook.ledger l;

-- name: lock_ready
SELECT @job_columns FROM duebook.outbox o CROSS JOIN duebook.schedules s
WHERE o.notice = :notice AND o.status = 'ready' AND s.number == o.schedule
ORDER BY o.sort_key LIMIT :limit
FOR UPDATE OF o SKIP LOCKED;

-- name: lock_last_untried
-- By primary key, because PostgreSQL orders equal sort keys by their last update.
SELECT @job_columns FROM duebook.outbox o CROSS JOIN duebook.schedules s
WHERE o.schedule > 0 AND o.notice || '' = :notice AND o.status || '' = 'ready' AND o.reason IS NULL
  AND s.number == o.schedule
ORDER BY o.schedule DESC LIMIT 1
FOR UPDATE OF o SKIP LOCKED;

-- name: lock_timed_out
SELECT @job_columns FROM duebook.outbox o CROSS JOIN duebook.schedules s
WHERE o.notice = :notice AND o.status = :status AND o.timeout_at <= :until AND s.number == o.schedule
ORDER BY o.timeout_at LIMIT :limit
FOR UPDATE OF o SKIP LOCKED;

-- name: select_by_id
SELECT @job_columns FROM @deliveries.ids CROSS JOIN duebook.outbox o CROSS JOIN duebook.schedules s
WHERE @matches_batch AND s.number == o.schedule;

-- name: lock_requested
-- The status is an expression, so that the planner cannot choose one of its indexes.
@select_by_id AND o.status || '' IN ('ready', 'published') LIMIT :limit FOR UPDATE OF o SKIP LOCKED;

-- name: lock_published
@select_by_id AND o.status || '' = 'published' FOR UPDATE OF o;

-- name: find_ready_outside_domains
SELECT 1 FROM duebook.outbox o CROSS JOIN duebook.schedules s
WHERE o.notice = :notice AND o.status = 'ready' AND s.number == o.schedule
  AND (SELECT 1 FROM batch(suffix text) WHERE lower(s.address) LIKE '%' || batch.suffix LIMIT 1) IS NULL
LIMIT 1;

-- name: lock_by_schedule
SELECT @job_columns FROM batch(schedule bigint) CROSS JOIN duebook.outbox o CROSS JOIN duebook.schedules s
WHERE o.schedule == batch.schedule AND s.number == o.schedule
FOR UPDATE OF o;

-- name: lock
SELECT 1 FROM @deliveries.ids CROSS JOIN duebook.outbox o WHERE @matches_batch FOR UPDATE OF o;

-- name: find_leases
SELECT o.schedule, o.occurrence, o.lease_token FROM @leases CROSS JOIN duebook.outbox o WHERE @matches_lease;

-- name: lock_leases
@find_leases FOR UPDATE OF o SKIP LOCKED;

-- name: lock_leased_job
SELECT @job_columns FROM @leases CROSS JOIN duebook.outbox o CROSS JOIN duebook.schedules s
WHERE @matches_lease AND s.number == o.schedule
FOR UPDATE OF o;

-- name: find_statuses
SELECT d.schedule, d.occurrence, d.notice, o.status FROM @deliveries.ids CROSS JOIN duebook.deliveries d
LEFT JOIN duebook.outbox o ON o.schedule == d.schedule AND o.occurrence = d.occurrence
WHERE @deliveries.matches_batch;

-- name: claim
-- A send in doubt keeps the route on which it may have been accepted.
UPDATE duebook.outbox AS o
SET status = 'claimed', timeout_at = :until, lease_token = :lease_token,
    route = CASE WHEN o.in_doubt_count > 0 THEN o.route ELSE :route END
FROM @deliveries.ids WHERE @matches_batch;

-- name: mark_published
UPDATE duebook.outbox AS o SET status = 'published', timeout_at = :until FROM @deliveries.ids WHERE @matches_batch;

-- name: renew_leases
UPDATE duebook.outbox AS o SET timeout_at = :until FROM @leases WHERE @matches_lease;

-- name: charge_attempt
UPDATE duebook.outbox AS o SET attempts = o.attempts + 1 FROM @leases WHERE @matches_lease;

-- name: mark_sending
UPDATE duebook.outbox AS o
SET sending_at = :now, address = batch.address, content_hash = batch.content_hash, is_message_stored = batch.has_message
FROM batch(schedule bigint, occurrence text, lease_token bigint, address text, content_hash text, has_message boolean)
WHERE @matches_lease;

-- name: clear_marks
UPDATE duebook.outbox AS o SET sending_at = NULL FROM @leases WHERE @matches_lease;

-- name: mark_for_idempotent_replay
-- Sets in_doubt_count to 2, because on_unknown = "send-again" permits a non-idempotent resend when it is 1.
UPDATE duebook.outbox AS o
SET in_doubt_count = 2, first_in_doubt_at = o.due_at, attempts = batch.attempts, route = batch.route,
    address = batch.address, content_hash = batch.content_hash
FROM batch(schedule bigint, occurrence text, attempts integer, route text, address text, content_hash text)
WHERE @matches_batch;

-- name: set_cancel_reason
UPDATE duebook.outbox AS o SET cancel_reason = batch.reason
FROM batch(schedule bigint, occurrence text, reason text) WHERE @matches_batch;

-- name: save_replay_fields
UPDATE duebook.outbox AS o SET replay_fields = coalesce(o.replay_fields, batch.fields)
FROM batch(schedule bigint, occurrence text, fields text) WHERE @matches_batch;

-- name: set_expiry
UPDATE duebook.outbox AS o
SET expires_at = batch.expires_at, sort_key = batch.expires_at,
    timeout_at = CASE WHEN o.status IN ('ready', 'blocked') THEN batch.expires_at ELSE o.timeout_at END
FROM batch(schedule bigint, occurrence text, expires_at bigint) WHERE @matches_batch;
