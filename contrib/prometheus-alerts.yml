# Alerts for `dstop --prometheus`. Name this file under rule_files in prometheus.yml.
# dstop judges the job itself, so these pass its findings on and notice when it falls silent.
groups:
  - name: dstop
    rules:
      - alert: TrainingCritical
        expr: dstop_finding_active{severity="critical"}
        labels:
          severity: critical
        annotations:
          summary: "dstop finds {{ $labels.id }} on {{ $labels.instance }}"

      - alert: TrainingWarning
        expr: dstop_finding_active{severity="warning"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "dstop has found {{ $labels.id }} on {{ $labels.instance }} for 5 minutes"

      - alert: TrainingMemoryRunsOut
        expr: dstop_oom_forecast_seconds < 1800
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The job on {{ $labels.instance }} will be out of memory in {{ $value | humanizeDuration }}"

      # A headless dstop exits with its job, so an end usually shows as a target that is gone.
      - alert: TrainingEnded
        expr: max_over_time(dstop_job_running[15m]) == 1 unless dstop_job_running == 1
        for: 2m
        labels:
          severity: info
        annotations:
          summary: "The job on {{ $labels.instance }} has ended, or its dstop has"

      - alert: DstopSamplingStuck
        expr: time() - dstop_last_sample_time_seconds > 300 and dstop_job_running == 1
        labels:
          severity: warning
        annotations:
          summary: "dstop on {{ $labels.instance }} answers, but has taken no sample for 5 minutes"
