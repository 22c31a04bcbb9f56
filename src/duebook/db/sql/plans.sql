-- name: lock_due
SELECT schedule, tenant, timing, cursor FROM duebook.plans
WHERE notice = :notice AND next_at <= :until
ORDER BY next_at LIMIT :limit
FOR UPDATE SKIP LOCKED;

-- name: advance
UPDATE duebook.plans AS p SET next_at = batch.next_at, cursor = batch.cursor
FROM batch(schedule bigint, next_at bigint, cursor text)
WHERE p.schedule == batch.schedule;

-- name: insert
INSERT INTO duebook.plans (schedule, notice, tenant, next_at, timing, cursor)
SELECT s.number, s.notice, s.tenant, batch.next_at, batch.timing, batch.cursor
FROM batch(notice text, id text, next_at bigint, timing text, cursor text) CROSS JOIN duebook.schedules s
WHERE @schedules.matches_batch
ON CONFLICT (schedule) DO NOTHING;

-- name: replace
UPDATE duebook.plans AS p
SET tenant = batch.tenant, next_at = batch.next_at, timing = batch.timing, cursor = batch.cursor, error = NULL
FROM batch(schedule bigint, tenant text, next_at bigint, timing text, cursor text)
WHERE p.schedule == batch.schedule;

-- name: invalid_next_at
-- Later than any scan, and a value that the index can find.
999999999999;

-- name: mark_invalid
UPDATE duebook.plans AS p SET next_at = @invalid_next_at, error = batch.error
FROM batch(schedule bigint, error text)
WHERE p.schedule == batch.schedule;
