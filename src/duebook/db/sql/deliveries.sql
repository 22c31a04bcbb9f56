-- Aliases: d is a delivery, e its outcome, o its outbox row and s its schedule.

-- name: ids
batch(schedule bigint, occurrence text);

-- name: matches_batch
d.day == substr(batch.occurrence, 1, 10) AND d.schedule = batch.schedule AND d.occurrence = batch.occurrence;

-- name: stored_state
coalesce(e.state, 'queued');

-- name: columns
d.schedule, d.occurrence, d.notice, s.id, d.tenant, d.cohort, d.due_at, d.expires_at, d.previous, d.since,
d.occurrence_count, d.version, d.recorded_at,
CASE WHEN o.sending_at IS NOT NULL THEN 'sending' WHEN o.status = 'claimed' THEN 'claimed' ELSE @stored_state END,
e.cause, coalesce(o.reason, e.reason), coalesce(o.attempts, e.attempts), coalesce(o.route, e.route),
coalesce(o.address, e.address), coalesce(o.content_hash, e.content_hash), e.provider_id, e.ended_at, o.ready_at;

-- name: join_outcome
LEFT JOIN duebook.outcomes e ON e.day == d.day AND e.schedule = d.schedule AND e.occurrence = d.occurrence;

-- name: joins
JOIN duebook.schedules s ON s.number == d.schedule @join_outcome
LEFT JOIN duebook.outbox o ON o.schedule == d.schedule AND o.occurrence = d.occurrence;

-- name: find
SELECT @columns FROM @ids CROSS JOIN duebook.deliveries d @joins WHERE @matches_batch;

-- name: find_states
SELECT d.schedule, d.occurrence, @stored_state, e.cause FROM @ids CROSS JOIN duebook.deliveries d @join_outcome
WHERE @matches_batch;

-- name: find_on_days
SELECT @columns FROM batch(day text, schedule bigint) CROSS JOIN duebook.deliveries d @joins
WHERE d.day == batch.day AND d.schedule = batch.schedule;

-- name: find_by_provider_id
SELECT @columns FROM batch(provider_id text) CROSS JOIN duebook.provider_message_ids r CROSS JOIN duebook.deliveries d @joins
WHERE r.provider_id == batch.provider_id
  AND d.day == substr(r.occurrence, 1, 10) AND d.schedule = r.schedule AND d.occurrence = r.occurrence;

-- name: resolve_keys
SELECT s.number, batch.occurrence FROM batch(notice text, id text, occurrence text) CROSS JOIN duebook.schedules s
WHERE @schedules.matches_batch;

-- name: lock
SELECT 1 FROM @ids CROSS JOIN duebook.deliveries d WHERE @matches_batch FOR UPDATE OF d;

-- name: lock_unknown
SELECT d.schedule, d.occurrence
FROM batch(schedule bigint, state text) CROSS JOIN duebook.unresolved_deliveries u CROSS JOIN duebook.deliveries d
WHERE u.state == batch.state AND u.schedule = batch.schedule
  AND d.day == substr(u.occurrence, 1, 10) AND d.schedule = u.schedule AND d.occurrence = u.occurrence
FOR UPDATE OF d;

-- name: disable_replay
-- Only an unknown delivery whose cause is 'doubt' is replayed automatically.
UPDATE duebook.outcomes AS d SET cause = 'stopped' FROM @ids WHERE @matches_batch AND d.cause = 'doubt';

-- name: set_times
UPDATE duebook.deliveries AS d SET due_at = batch.due_at, expires_at = batch.expires_at
FROM batch(schedule bigint, occurrence text, due_at bigint, expires_at bigint)
WHERE @matches_batch;

-- name: get_since
-- Walks back from each delivery through the previous ones that reported nothing to the recipient.
WITH RECURSIVE chain(schedule, occurrence, previous, since) AS (
    SELECT d.schedule, d.occurrence, d.previous, d.since FROM @ids CROSS JOIN duebook.deliveries d WHERE @matches_batch
    UNION
    SELECT chain.schedule, chain.occurrence, d.previous, d.since FROM chain CROSS JOIN duebook.deliveries d @join_outcome
    WHERE :include_missed
      AND d.day == substr(chain.previous, 1, 10) AND d.schedule = chain.schedule AND d.occurrence = chain.previous
      AND (e.state IN ('expired', 'failed', 'shadow') OR e.state = 'skipped' AND e.cause <> 'render'
           OR e.state IS NULL AND NOT EXISTS (
               SELECT 1 FROM duebook.outbox o WHERE o.schedule == d.schedule AND o.occurrence = d.occurrence
               AND (o.expires_at IS NULL OR o.expires_at > :now OR o.sending_at IS NOT NULL OR o.in_doubt_count > 0)))
)
SELECT schedule, occurrence, min(since) FROM chain GROUP BY schedule, occurrence;

-- name: find_previously_accepted
WITH RECURSIVE chain(schedule, occurrence, address, previous, depth) AS (
    SELECT d.schedule, d.occurrence, batch.address, d.previous, 0
    FROM batch(schedule bigint, occurrence text, address text) CROSS JOIN duebook.deliveries d WHERE @matches_batch
    UNION ALL
    SELECT chain.schedule, chain.occurrence, chain.address, d.previous, chain.depth + 1
    FROM chain CROSS JOIN duebook.deliveries d
    WHERE d.day == substr(chain.previous, 1, 10) AND d.schedule = chain.schedule AND d.occurrence = chain.previous
      AND chain.depth < 30
)
SELECT chain.schedule, chain.occurrence FROM chain CROSS JOIN duebook.outcomes e
WHERE e.day == substr(chain.previous, 1, 10) AND e.schedule = chain.schedule AND e.occurrence = chain.previous
  AND e.state IN ('submitted', 'confirmed') AND lower(e.address) = lower(chain.address);

-- name: insert_provider_ids
INSERT INTO duebook.provider_message_ids (provider_id, schedule, occurrence)
SELECT batch.* FROM batch(provider_id text, schedule bigint, occurrence text) WHERE TRUE
ON CONFLICT DO NOTHING;
