-- name: matches_filter
d.notice = coalesce(:notice, d.notice) AND d.tenant = coalesce(:tenant, d.tenant)
AND d.cohort BETWEEN :first_cohort AND :last_cohort;

-- name: page_by_day
SELECT @deliveries.columns FROM (
    SELECT * FROM duebook.deliveries d
    WHERE (d.day, d.schedule, d.occurrence) > (:day, :schedule, :occurrence) AND d.day <= :last_day AND @matches_filter
    ORDER BY d.day, d.schedule, d.occurrence LIMIT :limit
) d @deliveries.joins
ORDER BY d.day, d.schedule, d.occurrence;

-- name: page_of_schedule
-- A skip scan: visits each distinct day, and looks the schedule up in it.
WITH RECURSIVE days(day, schedule) AS (
    SELECT min(day), CAST(:schedule_number AS bigint) FROM duebook.deliveries WHERE day >= :day
    UNION ALL
    SELECT (SELECT min(day) FROM duebook.deliveries WHERE day > days.day), schedule FROM days WHERE days.day < :last_day
)
SELECT @deliveries.columns FROM days CROSS JOIN duebook.deliveries d @deliveries.joins
WHERE d.day == days.day AND d.schedule = days.schedule AND d.occurrence || '' > :occurrence AND @matches_filter
  AND @deliveries.stored_state = coalesce(:state, @deliveries.stored_state)
ORDER BY d.occurrence LIMIT :limit;

-- name: matches_batch_and_filter
-- The filter looks selective, so it is made to depend on the outer row. Otherwise the planner starts from it.
@deliveries.matches_batch AND CASE WHEN @matches_filter THEN batch.schedule END IS NOT NULL;

-- name: page_by_outcome
SELECT @deliveries.columns FROM duebook.outcomes batch CROSS JOIN duebook.deliveries d @deliveries.joins
WHERE (batch.day, batch.schedule, batch.occurrence) > (:day, :schedule, :occurrence) AND batch.day <= :last_day
  AND batch.state = :state AND @matches_batch_and_filter
ORDER BY batch.day, batch.schedule, batch.occurrence LIMIT :limit;

-- name: next_page
(batch.schedule, batch.occurrence) > (:schedule, :occurrence) AND @matches_batch_and_filter
ORDER BY batch.schedule, batch.occurrence LIMIT :limit;

-- name: page_pending
SELECT @deliveries.columns FROM duebook.outbox batch CROSS JOIN duebook.deliveries d @deliveries.joins WHERE @next_page;

-- name: page_unresolved
SELECT @deliveries.columns FROM duebook.unresolved_deliveries batch CROSS JOIN duebook.deliveries d @deliveries.joins
WHERE batch.state = :state AND @next_page;
