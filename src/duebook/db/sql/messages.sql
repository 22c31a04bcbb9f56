-- name: store
INSERT INTO duebook.messages (schedule, occurrence, outgoing)
SELECT batch.schedule, batch.occurrence, substr(:buffer, batch.start, batch.size)
FROM batch(schedule bigint, occurrence text, start integer, size integer) WHERE TRUE
ON CONFLICT (schedule, occurrence) DO UPDATE SET outgoing = excluded.outgoing;

-- name: load
SELECT m.schedule, m.occurrence, m.outgoing FROM @deliveries.ids CROSS JOIN duebook.messages m
WHERE m.schedule == batch.schedule AND m.occurrence = batch.occurrence;

-- name: delete
DELETE FROM duebook.messages MATCHING @deliveries.ids;
