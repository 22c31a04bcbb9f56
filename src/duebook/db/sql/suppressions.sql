-- name: count_first
SELECT count(*) FROM (SELECT 1 FROM duebook.suppressions LIMIT 1) AS first;

-- name: find
SELECT x.address_hash, x.notice, x.reason, x.at FROM batch(address_hash text) CROSS JOIN duebook.suppressions x
WHERE x.address_hash == batch.address_hash;

-- name: list
SELECT address_hash, notice, reason, at FROM duebook.suppressions ORDER BY at;

-- name: insert
INSERT INTO duebook.suppressions (at, notice, address_hash, reason)
SELECT :now, :notice, batch.* FROM batch(address_hash text, reason text) WHERE TRUE
ON CONFLICT DO NOTHING;

-- name: delete
DELETE FROM duebook.suppressions WHERE address_hash = :address_hash AND notice = :notice;
