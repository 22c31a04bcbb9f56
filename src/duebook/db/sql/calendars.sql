-- name: list
SELECT name, definition FROM duebook.calendars ORDER BY name;

-- name: increase_revision
UPDATE duebook.ledger SET calendars_revision = calendars_revision + :increment;

-- name: upsert
INSERT INTO duebook.calendars (name, definition, revision)
SELECT batch.name, batch.definition, (SELECT calendars_revision FROM duebook.ledger)
FROM batch(name text, definition text) WHERE TRUE
ON CONFLICT (name) DO UPDATE SET definition = excluded.definition, revision = excluded.revision;

-- name: count_schedules
SELECT count(*) FROM duebook.schedules WHERE calendar = :name AND removed_at IS NULL;

-- name: delete
DELETE FROM duebook.calendars WHERE name = :name;
