-- name: get
SELECT column_types FROM duebook.notices WHERE name = :notice AND column_types IS NOT NULL;

-- name: set
UPDATE duebook.notices SET column_types = :column_types WHERE name = :notice;

-- name: list_missing
SELECT name FROM duebook.notices WHERE column_types IS NULL ORDER BY name;

-- name: count_schedules
SELECT count(*) FROM duebook.schedules WHERE notice = :notice AND removed_at IS NULL;

-- name: page_data
SELECT id, data FROM duebook.schedules WHERE notice = :notice AND id > :after AND removed_at IS NULL
ORDER BY id LIMIT :limit OFFSET :offset;
