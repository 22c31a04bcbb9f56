-- name: delete
DELETE FROM duebook.rejected_rows WHERE notice = :notice;

-- name: insert
INSERT INTO duebook.rejected_rows (notice, person_hash, line, summary)
SELECT :notice, batch.* FROM batch(person_hash text, line bigint, summary text) WHERE TRUE
ON CONFLICT DO NOTHING;

-- name: find
SELECT line, summary FROM duebook.rejected_rows WHERE notice = :notice AND person_hash = :person_hash;
