-- name: erase_schedule
UPDATE duebook.schedules
SET id = :erased_id, address = '', tz = NULL, rule = NULL, at = NULL, deadline = NULL, ends = NULL, calendar = NULL,
    repeat = NULL, locale = NULL, data = '{}'
WHERE number = :schedule;

-- name: set_has_erased
UPDATE duebook.notices SET has_erased = TRUE WHERE name = :notice;

-- name: delete_former_addresses
DELETE FROM duebook.former_addresses
WHERE schedule = :schedule AND address_hash = coalesce(:address_hash, address_hash);

-- name: erase_address_in_history
UPDATE duebook.history SET detail = 'erased'
WHERE schedule = :schedule AND replace(lower(detail), lower(:address), '') <> lower(detail);

-- name: erase_last_attempts
UPDATE duebook.outbox AS o
SET address = NULL, content_hash = NULL, is_message_stored = FALSE,
    reason = CASE WHEN o.reason IS NOT NULL THEN 'erased' END
FROM @deliveries.ids WHERE @queue.matches_batch;

-- name: erase_outcomes
UPDATE duebook.outcomes AS d
SET address = '', content_hash = NULL, provider_id = NULL, reason = CASE WHEN d.reason IS NOT NULL THEN 'erased' END
FROM @deliveries.ids WHERE @deliveries.matches_batch;

-- name: erase_run_errors
UPDATE duebook.runs SET error = 'erased' WHERE replace(lower(error), lower(:text), '') <> lower(error);

-- name: erase_source_errors
UPDATE duebook.notices SET source_error = 'the error was erased, because it had personal data'
WHERE replace(lower(source_error), lower(:text), '') <> lower(source_error);

-- name: erase_alert_messages
UPDATE duebook.alert_notifications SET message = 'erased'
WHERE replace(lower(message), lower(:text), '') <> lower(message);
