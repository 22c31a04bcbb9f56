-- name: columns
s.id, s.address, s.tz, s.rule, s.at, s.deadline, s.repeat, s.starts, s.ends, s.tenant, s.calendar, s.locale, s.data,
s.active, s.number, s.notice, s.created_at, s.removed_at, s.has_left_source, s.stopped_at,
p.next_at, p.timing, p.cursor, p.error;

-- name: select
SELECT @columns FROM duebook.schedules s CROSS JOIN duebook.plans p WHERE p.schedule == s.number;

-- name: matches_batch
-- The notice is a batch column because, as a parameter, it invites a scan of all its schedules.
s.notice == batch.notice AND s.id = batch.id;

-- name: find_by_id
SELECT @columns FROM batch(notice text, id text) CROSS JOIN duebook.schedules s CROSS JOIN duebook.plans p
WHERE @matches_batch AND p.schedule == s.number;

-- name: lock_by_id
@find_by_id FOR UPDATE;

-- name: find_by_number
SELECT @columns FROM batch(number bigint) CROSS JOIN duebook.schedules s CROSS JOIN duebook.plans p
WHERE s.number == batch.number AND p.schedule == s.number;

-- name: find_by_address
SELECT @columns FROM batch(address text) CROSS JOIN duebook.schedules s CROSS JOIN duebook.plans p
WHERE lower(s.address) == lower(batch.address) AND p.schedule == s.number;

-- name: find_by_former_address
SELECT @columns FROM duebook.former_addresses f CROSS JOIN duebook.schedules s CROSS JOIN duebook.plans p
WHERE f.address_hash = :address_hash AND s.number == f.schedule AND p.schedule == s.number;

-- name: insert_former_addresses
INSERT INTO duebook.former_addresses (schedule, address_hash)
SELECT batch.* FROM batch(schedule bigint, address_hash text) WHERE TRUE
ON CONFLICT DO NOTHING;

-- name: summary_columns
s.id, s.address, s.deadline, s.tenant, s.number, s.removed_at IS NOT NULL, length(s.data);

-- name: find_summaries
SELECT @summary_columns FROM batch(notice text, id text) CROSS JOIN duebook.schedules s WHERE @matches_batch;

-- name: find_address_id_summaries
-- The concatenation keeps the planner from scanning the notice's schedules for each address.
SELECT @summary_columns FROM batch(address text) CROSS JOIN duebook.schedules s
WHERE lower(s.address) == lower(batch.address) AND s.notice || '' = :notice
AND (s.id = s.address OR s.id LIKE '%@%' OR s.id LIKE '+%');

-- name: count_first
SELECT count(*) FROM (SELECT 1 FROM duebook.schedules WHERE notice = :notice LIMIT 1) AS first;

-- name: list_erased
SELECT id, number, has_left_source FROM duebook.schedules
WHERE notice = :notice AND id > 'erased-' AND id < 'erased.' AND address = '';

-- name: page
@select AND s.notice = :notice AND s.id > :after AND s.removed_at IS NULL AND s.tenant = coalesce(:tenant, s.tenant)
ORDER BY s.id LIMIT :limit;

-- name: lock_page_to_replan
@select AND s.notice = :notice AND s.id > :after AND s.removed_at IS NULL AND s.active
AND (:include_all OR coalesce(s.calendar, :default_calendar) IN (SELECT name FROM duebook.calendars WHERE revision > :revision))
ORDER BY s.id LIMIT :limit
FOR UPDATE;

-- name: page_addresses
SELECT id, address FROM duebook.schedules WHERE notice = :notice AND id > :after AND removed_at IS NULL
ORDER BY id LIMIT :limit;

-- name: lock_imports_sqlite
@schema.lock_sqlite;

-- name: lock_imports_postgres
SELECT 1 FROM pg_advisory_xact_lock(hashtext('duebook.import'), hashtext(:notice));

-- name: fields
id text, address text, tz text, rule text, at text, deadline text, repeat text, starts text, ends text, tenant text,
calendar text, locale text, data text, active boolean;

-- name: insert
INSERT INTO duebook.schedules
    (notice, created_at, id, address, tz, rule, at, deadline, repeat, starts, ends, tenant, calendar, locale, data, active)
SELECT :notice, :now, batch.* FROM batch(@fields) WHERE TRUE
ON CONFLICT (notice, id) DO NOTHING;

-- name: update
UPDATE duebook.schedules AS s
SET id = batch.id, address = batch.address, tz = batch.tz, rule = batch.rule, at = batch.at, deadline = batch.deadline,
    starts = batch.starts, ends = batch.ends, tenant = batch.tenant, calendar = batch.calendar, locale = batch.locale,
    repeat = batch.repeat, data = batch.data, active = batch.active, removed_at = NULL, has_left_source = FALSE,
    stopped_at = CASE WHEN NOT batch.active AND coalesce(batch.deadline, '') = coalesce(s.deadline, '') THEN s.stopped_at END
FROM batch(number bigint, @fields)
WHERE s.number == batch.number;

-- name: mark_stopped
UPDATE duebook.schedules SET active = FALSE, stopped_at = :now WHERE number = :number;

-- name: mark_removed
UPDATE duebook.schedules AS s SET removed_at = :now FROM batch(number bigint) WHERE s.number == batch.number;

-- name: mark_left_source
UPDATE duebook.schedules AS s SET has_left_source = TRUE FROM batch(number bigint) WHERE s.number == batch.number;
