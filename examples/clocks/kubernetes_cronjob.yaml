# Checked against the Kubernetes client's models, and its command is run by a test. It has not been run on a cluster.
# The ledger must be on PostgreSQL, because a pod's filesystem is ephemeral.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: duebook-tick
spec:
  schedule: "*/5 * * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 240
  jobTemplate:
    spec:
      backoffLimit: 0 # the next tick is the retry
      activeDeadlineSeconds: 600
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: tick
              image: example.org/your-app # with Duebook installed
              command: [duebook, --config, /srv/duebook/duebook.toml, tick, --budget, 4m]
              envFrom:
                - secretRef:
                    name: duebook
