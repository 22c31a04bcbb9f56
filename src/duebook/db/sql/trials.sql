-- name: has_real_sends
SELECT count(*) FROM (
    SELECT 1 FROM duebook.deliveries d @deliveries.join_outcome
    WHERE d.notice = :notice AND e.state IN ('submitted', 'confirmed', 'bounced', 'unknown')
      AND e.route || '/' = replace(e.route || '/', '/folder/', '')
    LIMIT 1
) AS first;

-- name: set_is_trial
UPDATE duebook.notices SET is_trial = :is_trial WHERE name = :notice;
