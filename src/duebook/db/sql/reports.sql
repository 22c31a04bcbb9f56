-- The cost of these queries does not grow with the history.

-- name: list_counts
SELECT cohort, notice, CASE WHEN :by_tenant THEN tenant ELSE '' END, state, CAST(sum(count) AS bigint), max(increased_at)
FROM duebook.delivery_counts
WHERE cohort BETWEEN :first AND :last AND notice = coalesce(:notice, notice) AND tenant = coalesce(:tenant, tenant)
GROUP BY 1, 2, 3, 4 HAVING sum(count) <> 0;

-- name: list_recently_queued_cohorts
SELECT DISTINCT cohort, notice FROM duebook.delivery_counts
WHERE state = 'queued' AND increased_on >= :since / 86400 AND cohort < :before AND notice = coalesce(:notice, notice);

-- name: list_increased_counts
SELECT c.cohort, c.notice, c.tenant, c.state, CAST(sum(c.count) AS bigint), max(c.increased_at)
FROM (
    SELECT DISTINCT cohort, notice, tenant, state FROM duebook.delivery_counts
    WHERE state = :state AND increased_on >= :since / 86400 AND increased_at > :since AND count > 0
) AS increased CROSS JOIN duebook.delivery_counts c
WHERE (c.cohort, c.notice, c.tenant, c.state) = (increased.cohort, increased.notice, increased.tenant, increased.state)
  AND c.partition_id <> :excluded_partition
GROUP BY 1, 2, 3, 4 HAVING sum(c.count) > 0;

-- name: sum_usage
SELECT notice, model, count(*), CAST(coalesce(sum(input_tokens), 0) AS bigint),
       CAST(coalesce(sum(output_tokens), 0) AS bigint)
FROM duebook.usage u
WHERE at >= :since AND at < :until AND notice = coalesce(:notice, notice)
  AND (CAST(:tenant AS text) IS NULL OR (SELECT tenant FROM duebook.schedules WHERE number = u.schedule) = :tenant)
GROUP BY 1, 2;

-- name: list_hourly_stats
SELECT hour, notice, renders, render_seconds, sends, send_seconds, retries, duplicates FROM duebook.hourly_stats
WHERE hour > :since - 3600 AND hour <= CAST(:now AS bigint);

-- name: summarize_queue
-- A job whose lease has expired counts as ready since that expiry.
SELECT cohort, tenant, expires_at, zone, is_in_flight, is_blocked, min(ready_at), count(*) FROM (
    SELECT cohort, tenant, expires_at, status = 'claimed' AND timeout_at > :now AS is_in_flight,
           status = 'blocked' AS is_blocked,
           CASE WHEN status = 'claimed' AND timeout_at <= :now THEN timeout_at ELSE ready_at END AS ready_at,
           CASE WHEN :by_zone THEN (SELECT tz FROM duebook.schedules WHERE number = o.schedule) END AS zone
    FROM duebook.outbox o WHERE o.notice = :notice
) AS queued
GROUP BY cohort, tenant, expires_at, zone, is_in_flight, is_blocked, CAST(ready_at / 10 AS bigint);

-- name: summarize_deferrals
SELECT notice, cohort, min(first_failed_at), count(*) FROM duebook.outbox
WHERE notice = :notice AND first_failed_at IS NOT NULL AND due_at > :due_after GROUP BY notice, cohort;

-- name: count_overdue_plans
SELECT count(*) FROM duebook.plans WHERE notice = :notice AND next_at <= CAST(:now AS bigint);

-- name: count_active_plans
SELECT count(*) FROM duebook.plans WHERE notice = :notice AND next_at IS NOT NULL;

-- name: summarize_invalid_plans
SELECT (SELECT count(*) FROM duebook.plans WHERE notice = :notice AND next_at = @plans.invalid_next_at), s.id, p.error
FROM duebook.plans p CROSS JOIN duebook.schedules s
WHERE p.notice = :notice AND p.next_at = @plans.invalid_next_at AND s.number = p.schedule LIMIT 1;

-- name: count_schedules_past_day
SELECT count(*) FROM duebook.schedules
WHERE notice = :notice AND coalesce(calendar, :default_calendar) = :calendar AND active AND removed_at IS NULL
  AND (ends IS NULL OR substr(ends, 1, 10) > :last_day);

-- name: count_due_by_minute
-- The inner query groups in index order, which needs no sort.
SELECT min(next_at), CAST(sum(count) AS bigint) FROM (
    SELECT next_at, count(*) AS count FROM duebook.plans WHERE notice = :notice AND next_at < :until GROUP BY next_at
) AS due GROUP BY next_at / 60;

-- name: count_tenants_due_by_minute
SELECT min(next_at), count(*) FROM duebook.plans
WHERE notice = :notice AND next_at < :until AND tenant IN (SELECT tenant FROM batch(tenant text))
GROUP BY next_at / 60;

-- name: get_max_schedule_number
SELECT coalesce(max(schedule), 0) FROM duebook.plans;

-- name: find_plans
SELECT p.notice, p.tenant, p.next_at, p.timing FROM batch(schedule bigint) CROSS JOIN duebook.plans p
WHERE p.schedule = batch.schedule AND p.next_at + 0 < :until AND p.timing IS NOT NULL;

-- name: find_collapsed_delivery
-- Steps back through the distinct days until one has a delivery of the schedule.
WITH RECURSIVE days(day) AS (
    SELECT max(day) FROM duebook.deliveries WHERE day <= :day
    UNION ALL
    SELECT (SELECT max(day) FROM duebook.deliveries WHERE day < days.day) FROM days
    WHERE days.day IS NOT NULL
      AND NOT EXISTS (SELECT 1 FROM duebook.deliveries d WHERE (d.day, d.schedule) = (days.day, :schedule))
)
SELECT @deliveries.columns FROM days CROSS JOIN duebook.deliveries d @deliveries.joins
WHERE (d.day, d.schedule) = (days.day, :schedule) AND d.occurrence_count > 1;

-- name: list_next_due_schedules
SELECT schedule FROM duebook.plans WHERE notice = :notice AND next_at IS NOT NULL ORDER BY next_at LIMIT :limit;
