-- name: insert
INSERT INTO duebook.runs (command, triggered_by, covered_from, started_at, seconds, counts, error)
VALUES (:command, :triggered_by, :covered_from, :started_at, :seconds, :counts, :error);

-- name: list
SELECT command, triggered_by, covered_from, started_at, seconds, counts, error, number FROM duebook.runs
WHERE number < :before ORDER BY number DESC LIMIT :limit;

-- name: add_hourly_stats
INSERT INTO duebook.hourly_stats AS h (hour, notice, renders, render_seconds, sends, send_seconds, retries, duplicates)
SELECT :hour, batch.*
FROM batch(notice text, renders bigint, render_seconds float, sends bigint, send_seconds float, retries bigint,
           duplicates bigint)
WHERE TRUE
ON CONFLICT (hour, notice) DO UPDATE
SET renders = h.renders + excluded.renders, render_seconds = h.render_seconds + excluded.render_seconds,
    sends = h.sends + excluded.sends, send_seconds = h.send_seconds + excluded.send_seconds,
    retries = h.retries + excluded.retries, duplicates = h.duplicates + excluded.duplicates;

-- name: insert_usage
INSERT INTO duebook.usage (at, number, schedule, occurrence, notice, model, input_tokens, output_tokens)
SELECT :now, batch.*
FROM batch(number bigint, schedule bigint, occurrence text, notice text, model text, input_tokens bigint,
           output_tokens bigint)
WHERE TRUE
ON CONFLICT DO NOTHING;
