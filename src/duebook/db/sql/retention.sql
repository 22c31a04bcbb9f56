-- name: lock_prunable
SELECT batch.schedule, batch.occurrence FROM duebook.outcomes batch CROSS JOIN duebook.deliveries d
WHERE (batch.day, batch.schedule, batch.occurrence) > (:day, :schedule, :occurrence) AND batch.day <= :last_day
  AND batch.state <> 'unknown' AND batch.ended_at < :before
  AND @deliveries.matches_batch AND CASE WHEN d.notice = :notice THEN batch.schedule END IS NOT NULL
ORDER BY batch.day, batch.schedule, batch.occurrence LIMIT :limit
FOR UPDATE SKIP LOCKED;

-- name: delete_history
DELETE FROM duebook.history MATCHING @deliveries.ids;

-- name: delete_provider_ids
DELETE FROM duebook.provider_message_ids MATCHING @deliveries.ids;

-- name: delete_usage
DELETE FROM duebook.usage MATCHING @deliveries.ids;

-- name: set_pruned_before
UPDATE duebook.notices SET pruned_before = :before WHERE name = :notice AND coalesce(pruned_before, 0) < :before;

-- name: delete_zero_counts
DELETE FROM duebook.delivery_counts WHERE cohort <= :last_day AND count = 0;

-- name: delete_runs
DELETE FROM duebook.runs
WHERE number < (SELECT number FROM duebook.runs WHERE started_at >= :before ORDER BY number LIMIT 1);

-- name: delete_hourly_stats
DELETE FROM duebook.hourly_stats WHERE hour < :before;
