# Prometheus rules for the agent. With the Prometheus operator, this is the spec of a PrometheusRule.
groups:
  - name: cairn
    rules:
      - alert: CairnHasNoLeader
        expr: max without (instance, pod) (cairn_leader) == 0 or absent(cairn_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Cairn agent is the leader, so commits are not rolled out and drift is not corrected.
          description: Check the agent's pods and their logs.

      # Raise the threshold if --poll is longer than a few minutes.
      - alert: CairnCannotReadGit
        expr: cairn_poll_age_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: Cairn's last successful poll was {{ $value | humanizeDuration }} ago.
          description: Drift correction continues, but new commits are not detected. Run `cairn status` for the cause.

      - alert: CairnCommitFailed
        expr: cairn_sync_phase{phase="Failed"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The latest commit was rejected, or one of its releases failed.
          description: Run `cairn status` for the cause. Commit a fix, or run `cairn retry`.

      # The Waiting phase is excluded, because a closed window or a pause can last for days.
      - alert: CairnRolloutIsSlow
        expr: cairn_sync_phase{phase="Progressing"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Cairn has been rolling out for an hour.
          description: Run `cairn status` to see which releases are not ready.

      # These series first appear with the value 1, which increase() alone does not detect.
      - alert: CairnIsFightingAnotherWriter
        expr: increase(cairn_fights_total[15m]) > 0 or (cairn_fights_total unless cairn_fights_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.writer }} repeatedly modifies {{ $labels.object }}, of the release {{ $labels.release }}."
          description: Stop that field manager, or add the field to drift.ignore in the release's release.yaml.

      - alert: CairnLeftDriftInPlace
        expr: increase(cairn_unhealed_total[15m]) > 0 or (cairn_unhealed_total unless cairn_unhealed_total offset 15m)
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.object }} has drifted from git, and was not corrected."
          description: Run `cairn status {{ $labels.release }}` to see what differs.
