-- name: insert
INSERT INTO duebook.blocks (created_at, notice, scope, subject, cause, reason, command)
SELECT :now, batch.* FROM batch(notice text, scope text, subject text, cause text, reason text, command text) WHERE TRUE
ON CONFLICT (notice, scope, subject, cause) DO UPDATE SET reason = excluded.reason, command = excluded.command;

-- name: find
SELECT b.notice, b.scope, b.subject, b.cause, b.reason, b.command
FROM batch(notice text, scope text, subject text) CROSS JOIN duebook.blocks b
WHERE b.notice == batch.notice AND b.scope = batch.scope AND b.subject = batch.subject;

-- name: lock
-- A concurrent delete waits for this transaction, and then sees the jobs that it has blocked.
@find FOR SHARE OF b;

-- name: list
SELECT notice, scope, subject, cause, reason, command FROM duebook.blocks WHERE notice = :notice AND cause = :cause;

-- name: summarize
SELECT notice, scope, min(subject), cause, min(reason), command, count(*), min(created_at) FROM duebook.blocks
GROUP BY notice, scope, cause, command ORDER BY notice, scope, cause, command;

-- name: delete
DELETE FROM duebook.blocks MATCHING batch(notice text, scope text, subject text, cause text);

-- name: make_ready
UPDATE duebook.outbox AS o SET status = 'ready', reason = NULL, ready_at = :now;

-- name: unblock_schedule_jobs
@make_ready FROM batch(schedule bigint) WHERE o.schedule == batch.schedule AND o.status || '' = 'blocked';

-- name: unblock_tenant_jobs
@make_ready FROM duebook.notices n WHERE o.notice == n.name AND o.status = 'blocked' AND o.tenant = :tenant;

-- name: set_resumed_at
UPDATE duebook.notices SET resumed_at = :now WHERE :notice IN (name, '');
