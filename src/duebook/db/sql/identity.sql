-- name: get
SELECT document FROM duebook.identity;

-- name: lock
@get FOR UPDATE;

-- name: insert
INSERT INTO duebook.identity (only_row, document) VALUES (1, :document) ON CONFLICT (only_row) DO NOTHING;

-- name: update
UPDATE duebook.identity SET document = :document;

-- name: get_database_properties
-- This and the following statements are for PostgreSQL only.
SELECT (SELECT CAST(oid AS bigint) FROM pg_database WHERE datname = current_database()),
       (SELECT concat(tableoid, '/', xmin) FROM duebook.reload_marker),
       CAST(extract(epoch FROM clock_timestamp()) AS float8);

-- name: get_system_id
SELECT system_identifier FROM pg_control_system();

-- name: get_timeline
-- From the name of the current WAL file, because the control file has the old timeline until the next checkpoint.
SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8);

-- name: get_server_start_time
SELECT CAST(extract(epoch FROM pg_postmaster_start_time()) AS float8);

-- name: has_other_database
SELECT EXISTS (SELECT 1 FROM pg_database WHERE CAST(oid AS bigint) = :oid AND datname <> current_database());

-- name: create_savepoint
SAVEPOINT storage_property;

-- name: roll_back_to_savepoint
ROLLBACK TO SAVEPOINT storage_property;
