# Duebook computes each alert, so thresholds are set in one place: [alerts] in duebook.toml.
# Every `duebook serve` reports the same ledger, so `max` deduplicates the instances.
groups:
  - name: duebook
    rules:
      - alert: DuebookUnreachable
        expr: absent(up{job="duebook"} == 1)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "No Duebook instance is reachable, so no other alert can fire"
          runbook: docs/operating.md#unreachable

      - alert: DuebookScanStale
        expr: max by (subject) (duebook_alert{alert="scan-stale"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No scan of {{ $labels.subject }} has completed recently"
          runbook: docs/operating.md#scan-stale

      - alert: DuebookHandoff
        expr: max by (subject) (duebook_alert{alert="handoff"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The broker is rejecting deliveries of {{ $labels.subject }}"
          runbook: docs/operating.md#handoff

      - alert: DuebookQueueAge
        expr: max by (subject) (duebook_alert{alert="queue-age"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} deliveries of {{ $labels.subject }} are late, or will expire"
          runbook: docs/operating.md#queue-age

      - alert: DuebookChannelDown
        expr: max by (subject) (duebook_alert{alert="channel-down"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Channel {{ $labels.subject }} is down or throttled, with {{ $value }} waiting"
          runbook: docs/operating.md#channel-down

      - alert: DuebookDeliveryLag
        expr: max by (subject) (duebook_alert{alert="delivery-lag"})
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} sends of {{ $labels.subject }} are unconfirmed"
          runbook: docs/operating.md#delivery-lag

      - alert: DuebookDuplicates
        expr: max by (subject) (duebook_alert{alert="duplicates"})
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} repeat claims on {{ $labels.subject }} were rejected"
          runbook: docs/operating.md#duplicates

      - alert: DuebookUnknown
        expr: max by (subject) (duebook_alert{alert="unknown"})
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} deliveries of {{ $labels.subject }} may or may not have been sent"
          runbook: docs/operating.md#unknown

      - alert: DuebookFailed
        expr: max by (subject) (duebook_alert{alert="failed"})
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} deliveries of {{ $labels.subject }} failed"
          runbook: docs/operating.md#failed

      - alert: DuebookExpired
        expr: max by (subject) (duebook_alert{alert="expired"})
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} deliveries of {{ $labels.subject }} expired unsent"
          runbook: docs/operating.md#expired

      - alert: DuebookRestored
        expr: max by (subject) (duebook_alert{alert="restored"})
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "The ledger was restored from a backup, and lacks the sends and edits made since"
          runbook: docs/operating.md#restored

      - alert: DuebookBounced
        expr: max by (subject) (duebook_alert{alert="bounced"})
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} deliveries of {{ $labels.subject }} bounced"
          runbook: docs/operating.md#bounced

      - alert: DuebookStuck
        expr: max by (subject) (duebook_alert{alert="stuck"})
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.subject }}: nothing will be sent until an operator intervenes"
          runbook: docs/operating.md#stuck
