-- name: list
SELECT alert, subject, '', logged_at FROM duebook.logged_alerts;

-- name: upsert
INSERT INTO duebook.logged_alerts (logged_at, alert, subject)
SELECT :now, batch.* FROM batch(alert text, subject text) WHERE TRUE
ON CONFLICT (alert, subject) DO UPDATE SET logged_at = excluded.logged_at;

-- name: delete
DELETE FROM duebook.logged_alerts MATCHING batch(alert text, subject text);
