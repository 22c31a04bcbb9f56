-- Instants are seconds since the epoch: whole ones for what rules decide, fractional for what clocks read.
{schema};

-- One row.
CREATE TABLE duebook.ledger (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    version INTEGER NOT NULL,
    salt TEXT NOT NULL,
    environment TEXT,
    paused_at FLOAT,
    calendars_revision BIGINT NOT NULL DEFAULT 0,
    handoff_problem TEXT,
    handoff_failing_since FLOAT
);

CREATE TABLE duebook.notices (
    name {name} PRIMARY KEY,
    created_at FLOAT NOT NULL,
    -- The settings in force, and the process that brought them.
    fingerprint TEXT NOT NULL,
    defaults TEXT NOT NULL,
    owner_started_at FLOAT NOT NULL,
    owner_seen_at FLOAT,
    -- What every schedule has been planned with, and how far a replanning has got.
    planned_defaults TEXT NOT NULL,
    planned_calendars BIGINT NOT NULL,
    replan_goal TEXT,
    replan_after {name},
    scanned_at FLOAT,
    paused_at FLOAT,
    resumed_at FLOAT,
    source_stamp TEXT,
    source_problem TEXT,
    pruned_before FLOAT,
    has_erased BOOLEAN NOT NULL DEFAULT FALSE
);

CREATE TABLE duebook.calendars (
    name {name} PRIMARY KEY,
    definition TEXT NOT NULL,
    revision BIGINT NOT NULL
);

-- As saved. A removed schedule stays, because its deliveries refer to it.
CREATE TABLE duebook.schedules (
    number {serial},
    notice {name} NOT NULL,
    id {name} NOT NULL,
    address TEXT NOT NULL,
    tz TEXT,
    rule TEXT,
    at TEXT,
    deadline TEXT,
    starts TEXT NOT NULL,
    ends TEXT,
    tenant {name} NOT NULL,
    calendar {name},
    locale TEXT,
    active BOOLEAN NOT NULL,
    data TEXT NOT NULL,
    created_at FLOAT NOT NULL,
    removed_at FLOAT,
    UNIQUE (notice, id)
);
CREATE INDEX duebook.schedules_by_address ON duebook.schedules (lower(address));

-- Salted digests of the addresses that schedules once had, so that what was sent to one can be found and erased.
CREATE TABLE duebook.former_addresses (
    schedule BIGINT NOT NULL,
    address {name} NOT NULL,
    PRIMARY KEY (schedule, address)
) {clustered};
CREATE INDEX duebook.former_addresses_by_digest ON duebook.former_addresses (address);

-- When each schedule is next due. Narrow, because every scan rewrites it.
CREATE TABLE duebook.plans (
    schedule {number} PRIMARY KEY,
    notice {name} NOT NULL,
    tenant {name} NOT NULL,
    next_at BIGINT,
    timing TEXT,
    cursor TEXT NOT NULL,
    problem TEXT
);
CREATE INDEX duebook.plans_by_time ON duebook.plans (notice, next_at);

-- One entry for each occurrence: what was owed. The day is the start of the occurrence's name: leading the key with it
-- keeps today's writes together however long the history. Each entry has a row in outcomes or in outbox, never both.
CREATE TABLE duebook.deliveries (
    day {name} NOT NULL,
    schedule BIGINT NOT NULL,
    occurrence {name} NOT NULL,
    notice {name} NOT NULL,
    tenant {name} NOT NULL,
    cohort {name} NOT NULL,
    due_at BIGINT NOT NULL,
    expires_at BIGINT,
    previous {name},
    since BIGINT NOT NULL,
    stands_for INTEGER NOT NULL,
    version TEXT NOT NULL,
    recorded_at FLOAT NOT NULL,
    PRIMARY KEY (day, schedule, occurrence)
) {clustered};

-- How a delivery ended. Adding a row here costs half as much as rewriting its entry would.
CREATE TABLE duebook.outcomes (
    day {name} NOT NULL,
    schedule BIGINT NOT NULL,
    occurrence {name} NOT NULL,
    state {name} NOT NULL,
    cause TEXT,
    reason TEXT,
    attempts INTEGER NOT NULL,
    route TEXT,
    address TEXT,  -- empty once it is erased
    digest TEXT,
    provider_id TEXT,
    ended_at FLOAT NOT NULL,
    PRIMARY KEY (day, schedule, occurrence)
) {clustered};

-- A row for each delivery that has not ended. The token names its lot.
CREATE TABLE duebook.outbox (
    schedule BIGINT NOT NULL,
    occurrence {name} NOT NULL,
    token BIGINT NOT NULL,
    tenant {name} NOT NULL,
    cohort {name} NOT NULL,
    due_at BIGINT NOT NULL,
    expires_at BIGINT,
    ready_at FLOAT NOT NULL,
    sending_at FLOAT,
    attempts INTEGER NOT NULL DEFAULT 0,
    lapses INTEGER NOT NULL DEFAULT 0,
    doubts INTEGER NOT NULL DEFAULT 0,
    doubted_at FLOAT,
    unready_at FLOAT,
    stored BOOLEAN NOT NULL DEFAULT FALSE,
    cancelled TEXT,
    reason TEXT,
    route TEXT,
    address TEXT,
    digest TEXT,
    before_edit TEXT,  -- the address, locale and data of a send that has no stored message, for its replay
    PRIMARY KEY (schedule, occurrence)
) {clustered_with_room};
-- Of an expression, so that a statement which only checks the token cannot be led to it.
CREATE INDEX duebook.outbox_by_lot ON duebook.outbox ((-token));

-- Rows of the outbox that stand together in line. The phase is ready, waiting, published or claimed. In the first, rank
-- is the place in line; in the others it is the instant at which the phase runs out. Rows leave a lot and never join
-- one, so whoever holds `size` of them holds it whole. A claimed lot never changes phase: its token is the fence.
CREATE TABLE duebook.lots (
    token BIGINT PRIMARY KEY,
    notice {name} NOT NULL,
    phase {name} NOT NULL,
    rank FLOAT NOT NULL,
    size INTEGER NOT NULL,
    -- Of a claim: when it was made, if it stands as the sending mark; and its channel.
    sending_at FLOAT,
    route TEXT
);
CREATE INDEX duebook.lots_in_line ON duebook.lots (notice, phase, rank);

-- The deliveries that wait for a person: unknown and failed.
CREATE TABLE duebook.attention (
    state {name} NOT NULL,
    schedule BIGINT NOT NULL,
    occurrence {name} NOT NULL,
    PRIMARY KEY (state, schedule, occurrence)
) {clustered};

-- Running totals, changed in the same transaction as the entries. Sum over part: 0 for our own transactions, 1 for
-- those on an application's connection, 2 for history imported from another sender.
CREATE TABLE duebook.tallies (
    cohort {name} NOT NULL,
    notice {name} NOT NULL,
    tenant {name} NOT NULL,
    state {name} NOT NULL,
    part INTEGER NOT NULL,
    count BIGINT NOT NULL,
    grew_at FLOAT NOT NULL,
    grew_on INTEGER NOT NULL,  -- in days, so that its index is seldom rewritten
    PRIMARY KEY (cohort, notice, tenant, state, part)
) {clustered_with_room};
CREATE INDEX duebook.tallies_by_state ON duebook.tallies (state, grew_on);

CREATE TABLE duebook.messages (
    schedule BIGINT NOT NULL,
    occurrence {name} NOT NULL,
    outgoing {bytes} NOT NULL,
    PRIMARY KEY (schedule, occurrence)
);
{uncompressed_messages};

-- For provider events that carry only the provider's own id.
CREATE TABLE duebook.receipts (
    provider_id {name} PRIMARY KEY,
    schedule BIGINT NOT NULL,
    occurrence {name} NOT NULL
) {clustered};
CREATE INDEX duebook.receipts_by_delivery ON duebook.receipts (schedule, occurrence);

-- Whatever was not a plain first-time success: retries, edits, repairs, provider events.
-- The occurrence is empty for an edit of the schedule.
CREATE TABLE duebook.history (
    number {serial},
    schedule BIGINT NOT NULL,
    occurrence {name} NOT NULL,
    at FLOAT NOT NULL,
    kind TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX duebook.history_by_delivery ON duebook.history (schedule, occurrence);

-- Calls to language models made while rendering.
CREATE TABLE duebook.usage (
    number {serial},
    schedule BIGINT NOT NULL,
    occurrence {name} NOT NULL,
    notice {name} NOT NULL,
    at FLOAT NOT NULL,
    model TEXT NOT NULL,
    input_tokens BIGINT,
    output_tokens BIGINT
);
CREATE INDEX duebook.usage_by_delivery ON duebook.usage (schedule, occurrence);
CREATE INDEX duebook.usage_by_time ON duebook.usage (at);

-- The address is a salted digest. An empty notice means all of them.
CREATE TABLE duebook.suppressions (
    address {name} NOT NULL,
    notice {name} NOT NULL,
    reason TEXT NOT NULL,
    at FLOAT NOT NULL,
    PRIMARY KEY (address, notice)
) {clustered};

-- What all workers share about a channel: the rate limit, and whether to hold off.
CREATE TABLE duebook.channels (
    name {name} PRIMARY KEY,
    next_slot FLOAT NOT NULL DEFAULT 0,
    held_until FLOAT NOT NULL DEFAULT 0,
    strikes INTEGER NOT NULL DEFAULT 0,
    trouble TEXT,
    reason TEXT,
    since FLOAT
);

-- What sending cost, by the hour.
CREATE TABLE duebook.activity (
    hour BIGINT NOT NULL,
    notice {name} NOT NULL,
    renders BIGINT NOT NULL,
    render_seconds FLOAT NOT NULL,
    sends BIGINT NOT NULL,
    send_seconds FLOAT NOT NULL,
    retries BIGINT NOT NULL,
    duplicates BIGINT NOT NULL,
    PRIMARY KEY (hour, notice)
);

CREATE TABLE duebook.runs (
    number {serial},
    command TEXT NOT NULL,
    woken_by TEXT NOT NULL,
    covered_from FLOAT,
    started_at FLOAT NOT NULL,
    seconds FLOAT NOT NULL,
    counts TEXT NOT NULL,
    error TEXT
);

-- Alerts that have been announced and have not yet cleared.
CREATE TABLE duebook.announced (
    alert {name} NOT NULL,
    subject {name} NOT NULL,
    message TEXT NOT NULL,
    at FLOAT NOT NULL,
    PRIMARY KEY (alert, subject)
);
