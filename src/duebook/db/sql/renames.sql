-- name: list_former_names
SELECT name FROM duebook.notices WHERE renamed_to = :notice ORDER BY name;

-- name: find_new_name
SELECT renamed_to FROM duebook.notices WHERE name = :notice AND renamed_to IS NOT NULL;

-- name: has_deliveries
SELECT count(*) FROM (SELECT 1 FROM duebook.delivery_counts WHERE notice = :notice LIMIT 1) AS first;

-- name: end_check
UPDATE duebook.notices SET needs_rename_check = FALSE WHERE name = :notice;

-- name: page_schedules
@schedules.select AND s.notice = :notice AND s.id > :after ORDER BY s.id LIMIT :limit FOR UPDATE;

-- name: set_schedule_ids
UPDATE duebook.schedules AS s SET id = batch.id FROM batch(number bigint, id text) WHERE s.number == batch.number;

-- name: delete_former_addresses
DELETE FROM duebook.former_addresses MATCHING batch(schedule bigint);

-- name: delete_plans
DELETE FROM duebook.plans MATCHING batch(schedule bigint);

-- name: delete_schedules
DELETE FROM duebook.schedules MATCHING batch(number bigint);

-- name: move_outbox
-- Negating a lease token fences its worker, which would update the old name's counts. Its acceptance is still recorded.
-- A replay that is rendered again would have another key and ref, so its route must no longer match.
UPDATE duebook.outbox
SET notice = :new, lease_token = -abs(lease_token),
    route = CASE WHEN (sending_at IS NOT NULL OR in_doubt_count > 0) AND NOT is_message_stored
                 THEN route || '/renamed' ELSE route END
WHERE notice = :old;

-- name: move_schedules
UPDATE duebook.schedules SET notice = :new WHERE notice = :old;

-- name: move_plans
UPDATE duebook.plans SET notice = :new WHERE notice = :old;

-- name: move_deliveries
UPDATE duebook.deliveries SET notice = :new WHERE notice = :old;

-- name: move_usage
UPDATE duebook.usage SET notice = :new WHERE notice = :old;

-- name: copy_delivery_counts
INSERT INTO duebook.delivery_counts AS c (cohort, notice, tenant, state, partition_id, count, increased_at, increased_on)
SELECT cohort, :new, tenant, state, partition_id, count, increased_at, increased_on
FROM duebook.delivery_counts WHERE notice = :old
ON CONFLICT (cohort, notice, tenant, state, partition_id) DO UPDATE SET count = c.count + excluded.count;

-- name: delete_delivery_counts
DELETE FROM duebook.delivery_counts WHERE notice = :old;

-- name: copy_suppressions
INSERT INTO duebook.suppressions (address_hash, notice, reason, at)
SELECT address_hash, :new, reason, at FROM duebook.suppressions WHERE notice = :old
ON CONFLICT DO NOTHING;

-- name: delete_suppressions
DELETE FROM duebook.suppressions WHERE notice = :old;

-- name: copy_blocks
INSERT INTO duebook.blocks (notice, scope, subject, cause, reason, command, created_at)
SELECT :new, scope, subject, cause, reason,
       trim(replace(command || ' ', ' ' || :old || ' ', ' ' || :new || ' ')), created_at
FROM duebook.blocks WHERE notice = :old
ON CONFLICT DO NOTHING;

-- name: delete_blocks
DELETE FROM duebook.blocks WHERE notice = :old;

-- name: delete_rejected_rows
-- The next sync finds them again.
DELETE FROM duebook.rejected_rows WHERE notice = :old;

-- name: merge_notice
UPDATE duebook.notices AS o
SET paused_at = coalesce(o.paused_at, n.paused_at), has_erased = o.has_erased OR n.has_erased
FROM duebook.notices n WHERE o.name = :old AND n.name = :new;

-- name: delete_notice
DELETE FROM duebook.notices WHERE name = :new;

-- name: move_notice
UPDATE duebook.notices SET name = :new, fingerprint = '', owner_seen_at = NULL WHERE name = :old;

-- name: move_tombstones
UPDATE duebook.notices SET renamed_to = :new WHERE renamed_to = :old;

-- name: insert_tombstone
-- No process has the empty fingerprint, so none syncs, scans or sends the old name.
INSERT INTO duebook.notices
    (name, renamed_to, created_at, fingerprint, defaults, owner_started_at, planned_defaults, planned_calendars)
SELECT :old, name, created_at, '', defaults, owner_started_at, planned_defaults, planned_calendars
FROM duebook.notices WHERE name = :new;
