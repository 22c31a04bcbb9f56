-- name: insert_deliveries
-- The caller has locked each schedule's plan and left out existing rows. The primary key is the second safeguard.
INSERT INTO duebook.deliveries
    (recorded_at, day, schedule, occurrence, notice, tenant, cohort, due_at, expires_at, previous, since,
     occurrence_count, version)
SELECT :now, substr(batch.occurrence, 1, 10), batch.*
FROM batch(schedule bigint, occurrence text, notice text, tenant text, cohort text, due_at bigint, expires_at bigint,
           previous text, since bigint, occurrence_count integer, version text);

-- name: no_expiry_offset
-- Jobs are claimed by earliest expiry. Those that never expire follow, oldest first.
100000000000;

-- name: last_offset
200000000000;

-- name: enqueue
INSERT INTO duebook.outbox
    (status, ready_at, timeout_at, sort_key, schedule, occurrence, notice, tenant, cohort, due_at, expires_at)
SELECT 'ready', :now, batch.expires_at, coalesce(batch.expires_at, @no_expiry_offset + batch.due_at), batch.*
FROM batch(schedule bigint, occurrence text, notice text, tenant text, cohort text, due_at bigint, expires_at bigint);

-- name: link_stored_messages
UPDATE duebook.outbox AS o
SET is_message_stored = (SELECT count(*) FROM duebook.messages m WHERE m.schedule == o.schedule AND m.occurrence = o.occurrence) > 0
FROM @deliveries.ids WHERE @queue.matches_batch;

-- name: release
UPDATE duebook.outbox AS o
SET status = CASE WHEN batch.is_blocked THEN 'blocked' WHEN batch.ready_at > :now THEN 'waiting' ELSE 'ready' END,
    timeout_at = CASE WHEN batch.ready_at > :now THEN batch.ready_at ELSE o.expires_at END,
    sort_key = CASE WHEN batch.is_last THEN @last_offset + CAST(:now AS bigint)
                    ELSE coalesce(o.expires_at, @no_expiry_offset + o.due_at) END,
    lease_token = 0, ready_at = coalesce(batch.ready_at, o.ready_at), sending_at = NULL, attempts = batch.attempts,
    lease_expiry_count = batch.lease_expiry_count, in_doubt_count = batch.in_doubt_count,
    first_in_doubt_at = batch.first_in_doubt_at, first_not_ready_at = batch.first_not_ready_at,
    first_failed_at = batch.first_failed_at, is_message_stored = batch.has_message, reason = batch.reason,
    route = batch.route, address = batch.address,
    content_hash = batch.content_hash, replay_fields = CASE WHEN batch.in_doubt_count > 0 THEN o.replay_fields END
FROM batch(schedule bigint, occurrence text, lease_token bigint, ready_at float, is_last boolean, is_blocked boolean,
           attempts integer, lease_expiry_count integer, in_doubt_count integer, first_in_doubt_at float,
           first_not_ready_at float, first_failed_at float, has_message boolean, reason text, route text,
           address text, content_hash text)
WHERE @queue.matches_lease;

-- name: delete_leased
DELETE FROM duebook.outbox MATCHING @queue.leases;

-- name: delete_queued
DELETE FROM duebook.outbox MATCHING @deliveries.ids;

-- name: insert_outcomes
INSERT INTO duebook.outcomes
    (day, ended_at, schedule, occurrence, state, cause, reason, attempts, route, address, content_hash, provider_id)
SELECT substr(batch.occurrence, 1, 10), coalesce(batch.ended_at, :now), batch.schedule, batch.occurrence, batch.state,
       batch.cause, batch.reason, batch.attempts, batch.route, batch.address, batch.content_hash, batch.provider_id
FROM batch(schedule bigint, occurrence text, state text, cause text, reason text, attempts integer, route text,
           address text, content_hash text, provider_id text, ended_at float);

-- name: delete_outcomes
DELETE FROM duebook.outcomes MATCHING batch(day text, schedule bigint, occurrence text);

-- name: delete_deliveries
DELETE FROM duebook.deliveries MATCHING batch(day text, schedule bigint, occurrence text);

-- name: insert_unresolved
INSERT INTO duebook.unresolved_deliveries (schedule, occurrence, state)
SELECT batch.* FROM batch(schedule bigint, occurrence text, state text) WHERE TRUE
ON CONFLICT DO NOTHING;

-- name: delete_unresolved
DELETE FROM duebook.unresolved_deliveries MATCHING batch(state text, schedule bigint, occurrence text);
