-- name: list
SELECT alert, subject, message, at FROM duebook.alert_notifications;

-- name: claim
-- The message is empty until it has been sent, so that another process can take over an expired claim.
INSERT INTO duebook.alert_notifications AS a (alert, subject, message, at) VALUES (:alert, :subject, '', :at)
ON CONFLICT (alert, subject) DO UPDATE SET at = excluded.at WHERE a.message = '' AND a.at <= :expired_before;

-- name: upsert
INSERT INTO duebook.alert_notifications (alert, subject, message, at)
SELECT batch.* FROM batch(alert text, subject text, message text, at float) WHERE TRUE
ON CONFLICT (alert, subject) DO UPDATE SET message = excluded.message;

-- name: delete
DELETE FROM duebook.alert_notifications WHERE alert = :alert AND subject = :subject AND at = :at;
