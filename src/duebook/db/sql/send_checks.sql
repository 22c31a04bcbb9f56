-- name: find_health
SELECT succeeded_at, failing_since, failure_count FROM duebook.check_health WHERE notice = :notice;

-- name: record_success
INSERT INTO duebook.check_health (notice, succeeded_at, failure_count) VALUES (:notice, :now, 0)
ON CONFLICT (notice) DO UPDATE SET succeeded_at = excluded.succeeded_at, failing_since = NULL, failure_count = 0;

-- name: record_failure
INSERT INTO duebook.check_health AS h (notice, succeeded_at, failing_since, failure_count)
VALUES (:notice, 0, :started_at, 1)
ON CONFLICT (notice) DO UPDATE
SET failing_since = coalesce(h.failing_since, excluded.failing_since), failure_count = h.failure_count + 1;

-- name: find_failed
SELECT s.id, o.reason FROM duebook.outbox o CROSS JOIN duebook.schedules s
WHERE o.notice = :notice AND o.reason LIKE :pattern AND s.number == o.schedule LIMIT 1;
