-- name: select
SELECT name, created_at, fingerprint, defaults, owner_started_at, owner_seen_at, planned_defaults, planned_calendars,
       replan_goal, replan_after, scanned_at, paused_at, resumed_at, source_version, source_error, pruned_before,
       source_hash, renamed_to, needs_rename_check, is_trial, has_erased
FROM duebook.notices;

-- name: list
@select ORDER BY name;

-- name: lock_all
@select ORDER BY name FOR UPDATE;

-- name: lock_shared
@select WHERE name = :notice FOR KEY SHARE;

-- name: lock_progress
@select WHERE name = :notice FOR NO KEY UPDATE;

-- name: lock_exclusive
@select WHERE name = :notice FOR UPDATE;

-- name: insert
INSERT INTO duebook.notices
    (name, created_at, fingerprint, defaults, owner_started_at, planned_defaults, planned_calendars, needs_rename_check)
SELECT :notice, :now, :fingerprint, :defaults, :started_at, :defaults, calendars_revision, TRUE
FROM duebook.ledger WHERE TRUE
ON CONFLICT (name) DO NOTHING;

-- name: update_settings
UPDATE duebook.notices
SET fingerprint = :fingerprint, defaults = :defaults, owner_started_at = :started_at, owner_seen_at = NULL
WHERE name = :notice;

-- name: set_source_hash
UPDATE duebook.notices SET source_hash = :source_hash WHERE name = :notice;

-- name: record_heartbeat
UPDATE duebook.notices
SET owner_seen_at = :now,
    owner_started_at = CASE WHEN owner_started_at > :started_at THEN owner_started_at ELSE :started_at END
WHERE name = :notice AND fingerprint = :fingerprint;

-- name: set_replan_progress
UPDATE duebook.notices SET replan_goal = :goal, replan_after = :after WHERE name = :notice;

-- name: finish_replan
UPDATE duebook.notices
SET planned_defaults = defaults, planned_calendars = :calendars_revision, replan_goal = NULL, replan_after = NULL
WHERE name = :notice;

-- name: set_scanned_at
UPDATE duebook.notices SET scanned_at = :scanned_at WHERE name = :notice;

-- name: set_source_state
UPDATE duebook.notices SET source_version = :version, source_error = :error WHERE name = :notice;

-- name: pause
UPDATE duebook.notices SET paused_at = coalesce(paused_at, :now) WHERE name = :notice;

-- name: pause_ledger
UPDATE duebook.ledger SET paused_at = coalesce(paused_at, :now);

-- name: inherit_ledger_pause
UPDATE duebook.notices SET paused_at = coalesce(paused_at, (SELECT paused_at FROM duebook.ledger));

-- name: resume
UPDATE duebook.notices SET paused_at = NULL, resumed_at = :now
WHERE name = coalesce(:notice, name) AND paused_at IS NOT NULL;

-- name: resume_ledger
UPDATE duebook.ledger SET paused_at = NULL;
