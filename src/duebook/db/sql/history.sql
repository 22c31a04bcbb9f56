-- name: insert
INSERT INTO duebook.history (at, schedule, occurrence, kind, detail)
SELECT :now, batch.* FROM batch(schedule bigint, occurrence text, kind text, detail text);

-- name: list
SELECT h.schedule, h.occurrence, h.at, h.kind, h.detail FROM @deliveries.ids CROSS JOIN duebook.history h
WHERE h.schedule == batch.schedule AND h.occurrence = batch.occurrence
ORDER BY h.number + 0;  -- an expression, or PostgreSQL scans the whole primary key to avoid a sort
