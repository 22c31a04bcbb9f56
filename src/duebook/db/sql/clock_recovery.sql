-- name: unsent_states
('queued', 'expired', 'skipped', 'shadow');

-- name: has_future_counts
SELECT count(*) FROM (
    SELECT 1 FROM duebook.delivery_counts
    WHERE state IN @unsent_states AND increased_on >= :day AND increased_at > :after AND notice = :notice LIMIT 1
) AS first;

-- name: page_unattempted
-- A delivery that an operator requested cannot be derived from its schedule again, so it is excluded.
SELECT @deliveries.columns FROM duebook.deliveries d @deliveries.joins
WHERE (d.day, d.schedule, d.occurrence) > (:day, :schedule, :occurrence) AND d.notice || '' = :notice
  AND (d.recorded_at > :after OR e.ended_at > :after AND e.state = 'expired')
  AND @deliveries.stored_state IN @unsent_states AND coalesce(o.attempts, e.attempts) = 0
  AND coalesce(o.in_doubt_count, 0) = 0 AND d.occurrence = replace(d.occurrence, '~', '')
  AND NOT EXISTS (
      SELECT 1 FROM duebook.history h
      WHERE h.schedule == d.schedule AND h.occurrence = d.occurrence AND h.kind IN ('backfill', 'retry', 'resolved'))
ORDER BY d.day, d.schedule, d.occurrence LIMIT :limit;

-- name: lock_future_schedules
@schedules.select AND s.notice = :notice AND s.created_at > :after FOR UPDATE;

-- name: reset_schedules
UPDATE duebook.schedules AS s SET created_at = :now, starts = batch.starts
FROM batch(number bigint, starts text) WHERE s.number == batch.number;

-- name: reset_notice
UPDATE duebook.notices
SET scanned_at = CASE WHEN scanned_at > :after THEN :now ELSE scanned_at END,
    pruned_before = CASE WHEN pruned_before > :now THEN :now ELSE pruned_before END
WHERE name = :notice;

-- name: reset_counts
UPDATE duebook.delivery_counts SET increased_at = :now, increased_on = :today
WHERE notice = :notice AND increased_at > :after;

-- name: reset_channels
UPDATE duebook.channels SET next_slot = 0, retry_at = 0 WHERE next_slot > :after OR retry_at > :after;
