-- First, because its table lock waits for running transactions and blocks new ones. A process of format 1 reads these
-- columns before it saves or scans, and the old outbox before it sends, so it cannot write to this format.
ALTER TABLE duebook.ledger RENAME COLUMN handoff_problem TO broker_error;
ALTER TABLE duebook.ledger RENAME COLUMN handoff_failing_since TO broker_failing_since;

ALTER TABLE duebook.notices RENAME COLUMN source_stamp TO source_version;
ALTER TABLE duebook.notices RENAME COLUMN source_problem TO source_error;

-- The inferred type of each data column, as JSON. NULL makes the next worker infer the types from the stored data.
ALTER TABLE duebook.notices ADD COLUMN column_types TEXT DEFAULT '{}';
UPDATE duebook.notices SET column_types = NULL;
ALTER TABLE duebook.notices ADD COLUMN source_hash TEXT;
ALTER TABLE duebook.notices ADD COLUMN renamed_to {name};  -- set on a tombstone
ALTER TABLE duebook.notices ADD COLUMN needs_rename_check BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE duebook.notices ADD COLUMN is_trial BOOLEAN NOT NULL DEFAULT FALSE;

ALTER TABLE duebook.schedules ADD COLUMN repeat TEXT;

ALTER TABLE duebook.former_addresses RENAME COLUMN address TO address_hash;
DROP INDEX duebook.former_addresses_by_digest;
CREATE INDEX duebook.former_addresses_by_hash ON duebook.former_addresses (address_hash);

ALTER TABLE duebook.suppressions RENAME COLUMN address TO address_hash;
ALTER TABLE duebook.plans RENAME COLUMN problem TO error;
ALTER TABLE duebook.deliveries RENAME COLUMN stands_for TO occurrence_count;
ALTER TABLE duebook.outcomes RENAME COLUMN digest TO content_hash;
ALTER TABLE duebook.runs RENAME COLUMN woken_by TO triggered_by;

ALTER TABLE duebook.channels RENAME COLUMN held_until TO retry_at;
ALTER TABLE duebook.channels RENAME COLUMN strikes TO failure_count;
ALTER TABLE duebook.channels RENAME COLUMN trouble TO status;
ALTER TABLE duebook.channels RENAME COLUMN since TO failing_since;
ALTER TABLE duebook.channels ADD COLUMN last_accepted_at FLOAT NOT NULL DEFAULT 0;
-- The messages that failed in earlier drains since then, so that small drains add up to a run of failures.
ALTER TABLE duebook.channels ADD COLUMN failed_message_count INTEGER NOT NULL DEFAULT 0;
-- Whether the circuit was opened by a run of failures, rather than by an answer about the channel.
ALTER TABLE duebook.channels ADD COLUMN is_inferred BOOLEAN NOT NULL DEFAULT FALSE;
-- A tick may end the backoff of a channel that is down, but not before this time.
ALTER TABLE duebook.channels ADD COLUMN min_retry_at FLOAT NOT NULL DEFAULT 0;

ALTER TABLE duebook.attention RENAME TO {prefix}unresolved_deliveries;
ALTER TABLE duebook.announced RENAME TO {prefix}alert_notifications;
ALTER TABLE duebook.activity RENAME TO {prefix}hourly_stats;

ALTER TABLE duebook.receipts RENAME TO {prefix}provider_message_ids;
DROP INDEX duebook.receipts_by_delivery;
CREATE INDEX duebook.provider_message_ids_by_delivery ON duebook.provider_message_ids (schedule, occurrence);

ALTER TABLE duebook.tallies RENAME TO {prefix}delivery_counts;
ALTER TABLE duebook.delivery_counts RENAME COLUMN part TO partition_id;
ALTER TABLE duebook.delivery_counts RENAME COLUMN grew_at TO increased_at;
ALTER TABLE duebook.delivery_counts RENAME COLUMN grew_on TO increased_on;
DROP INDEX duebook.tallies_by_state;
CREATE INDEX duebook.delivery_counts_by_state ON duebook.delivery_counts (state, increased_on);

[postgres] ALTER INDEX duebook.attention_pkey RENAME TO unresolved_deliveries_pkey;
[postgres] ALTER INDEX duebook.announced_pkey RENAME TO alert_notifications_pkey;
[postgres] ALTER INDEX duebook.activity_pkey RENAME TO hourly_stats_pkey;
[postgres] ALTER INDEX duebook.receipts_pkey RENAME TO provider_message_ids_pkey;
[postgres] ALTER INDEX duebook.tallies_pkey RENAME TO delivery_counts_pkey;
[postgres] ALTER INDEX duebook.outbox_pkey RENAME TO old_outbox_pkey;
ALTER TABLE duebook.outbox RENAME TO {prefix}old_outbox;

-- The work queue: one row for each delivery that has no outcome yet.
CREATE TABLE duebook.outbox (
    schedule BIGINT NOT NULL,
    occurrence {name} NOT NULL,
    notice {name} NOT NULL,
    tenant {name} NOT NULL,
    cohort {name} NOT NULL,
    due_at BIGINT NOT NULL,
    expires_at BIGINT,
    status {name} NOT NULL,  -- ready, waiting, blocked, published or claimed
    timeout_at FLOAT,  -- when that status ends: the expiry, retry time, republish time or end of the lease
    sort_key BIGINT NOT NULL,  -- ready rows are claimed in this order
    lease_token BIGINT NOT NULL DEFAULT 0,  -- the fencing token of a claim, or 0
    ready_at FLOAT NOT NULL,
    sending_at FLOAT,
    attempts INTEGER NOT NULL DEFAULT 0,
    lease_expiry_count INTEGER NOT NULL DEFAULT 0,
    in_doubt_count INTEGER NOT NULL DEFAULT 0,
    first_in_doubt_at FLOAT,
    first_not_ready_at FLOAT,
    is_message_stored BOOLEAN NOT NULL DEFAULT FALSE,
    cancel_reason TEXT,
    reason TEXT,
    route TEXT,
    address TEXT,
    content_hash TEXT,
    replay_fields TEXT,  -- the address, locale and data from before an edit, if a replay must render again
    first_failed_at FLOAT,
    PRIMARY KEY (schedule, occurrence)
) {clustered_with_room};

INSERT INTO duebook.outbox
SELECT o.schedule, o.occurrence, l.notice, o.tenant, o.cohort, o.due_at, o.expires_at, l.phase,
       CASE WHEN l.phase = 'ready' THEN o.expires_at ELSE l.rank END,
       coalesce(o.expires_at, 100000000000 + o.due_at),
       CASE WHEN l.phase = 'claimed' THEN o.token ELSE 0 END,
       o.ready_at, coalesce(o.sending_at, l.sending_at), o.attempts, o.lapses, o.doubts, o.doubted_at, o.unready_at,
       o.stored, o.cancelled, o.reason, coalesce(CASE WHEN o.doubts = 0 THEN l.route END, o.route), o.address, o.digest,
       o.before_edit, NULL
FROM duebook.lots l CROSS JOIN duebook.old_outbox o WHERE -o.token == -l.token;

DROP TABLE duebook.old_outbox;
DROP TABLE duebook.lots;
CREATE INDEX duebook.outbox_by_order ON duebook.outbox (notice, sort_key) WHERE status = 'ready';
CREATE INDEX duebook.outbox_by_timeout ON duebook.outbox (notice, status, timeout_at);

-- When each firing alert was last logged, if there is no alert channel.
CREATE TABLE duebook.logged_alerts (
    alert {name} NOT NULL,
    subject {name} NOT NULL,
    logged_at FLOAT NOT NULL,
    PRIMARY KEY (alert, subject)
);

-- Reasons for which deliveries stay queued until an operator acts or the cause clears.
CREATE TABLE duebook.blocks (
    notice {name} NOT NULL,  -- empty for every notice
    scope {name} NOT NULL,  -- notice, tenant or schedule
    subject {name} NOT NULL,  -- empty, a tenant, or a schedule's number
    cause {name} NOT NULL,
    reason TEXT NOT NULL,
    command TEXT NOT NULL,
    created_at FLOAT NOT NULL,
    PRIMARY KEY (notice, scope, subject, cause)
) {clustered};

ALTER TABLE duebook.schedules ADD COLUMN stopped_at FLOAT;  -- when the notice's check deactivated the schedule

-- Distinguishes a check that fails for one delivery from one that fails for everyone.
CREATE TABLE duebook.check_health (
    notice {name} PRIMARY KEY,
    succeeded_at FLOAT NOT NULL,
    failing_since FLOAT,
    failure_count INTEGER NOT NULL
);

-- One row: where the ledger is stored, its generation and its last restore, as JSON.
CREATE TABLE duebook.identity (only_row INTEGER PRIMARY KEY CHECK (only_row = 1), document TEXT NOT NULL);

-- Never update or rewrite this table: a change of its OID or of its row's xmin means that a dump was loaded.
[postgres] CREATE TABLE duebook.reload_marker (only_row INTEGER PRIMARY KEY CHECK (only_row = 1));
[postgres] INSERT INTO duebook.reload_marker VALUES (1);

ALTER TABLE duebook.schedules ADD COLUMN has_left_source BOOLEAN NOT NULL DEFAULT FALSE;

-- The rows that each notice's last sync rejected, by the hash of their id and of their address.
CREATE TABLE duebook.rejected_rows (
    notice {name} NOT NULL,
    person_hash {name} NOT NULL,
    line BIGINT NOT NULL,
    summary TEXT NOT NULL,
    PRIMARY KEY (notice, person_hash)
) {clustered};
