-- name: add
INSERT INTO duebook.delivery_counts AS c (cohort, notice, tenant, state, count, partition_id, increased_at, increased_on)
SELECT batch.*, :partition_id, :now, :today
FROM batch(cohort text, notice text, tenant text, state text, change bigint) WHERE TRUE
ON CONFLICT (cohort, notice, tenant, state, partition_id) DO UPDATE
SET count = c.count + excluded.count,
    increased_at = CASE WHEN excluded.count > 0 THEN excluded.increased_at ELSE c.increased_at END,
    increased_on = CASE WHEN excluded.count > 0 THEN excluded.increased_on ELSE c.increased_on END;
