rule_files:
  - ../../contrib/prometheus-alerts.yml
evaluation_interval: 1m

tests:
  - name: findings
    interval: 1m
    input_series:
      - series: dstop_finding_active{instance="a",id="gpu-not-used",severity="critical"}
        values: 1x10
      - series: dstop_finding_active{instance="a",id="slow-epoch",severity="warning"}
        values: 1x10
      - series: dstop_finding_active{instance="a",id="io-bound",severity="warning"}
        values: 1 1 stale
      - series: dstop_finding_active{instance="a",id="small-batch",severity="info"}
        values: 1x10
    alert_rule_test:
      - eval_time: 0m
        alertname: TrainingCritical
        exp_alerts:
          - exp_labels: { instance: a, id: gpu-not-used, severity: critical }
            exp_annotations: { summary: dstop finds gpu-not-used on a }
      - eval_time: 4m
        alertname: TrainingWarning
      - eval_time: 5m
        alertname: TrainingWarning
        exp_alerts:
          - exp_labels: { instance: a, id: slow-epoch, severity: warning }
            exp_annotations: { summary: dstop has found slow-epoch on a for 5 minutes }

  - name: memory
    interval: 1m
    input_series:
      - series: dstop_oom_forecast_seconds{instance="a"}
        values: 2000-60x10
    alert_rule_test:
      - eval_time: 3m
        alertname: TrainingMemoryRunsOut
      - eval_time: 10m
        alertname: TrainingMemoryRunsOut
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: The job on a will be out of memory in 23m 20s }

  - name: the end
    interval: 1m
    input_series:
      - series: dstop_job_running{instance="running"}
        values: 1x30
      - series: dstop_job_running{instance="one-lost-scrape"}
        values: 1x5 stale 1x23
      - series: dstop_job_running{instance="gone"}
        values: 1x5 stale
      - series: dstop_job_running{instance="ended"}
        values: 1x5 0x24
    alert_rule_test:
      - eval_time: 8m
        alertname: TrainingEnded
        exp_alerts:
          - exp_labels: { instance: gone, severity: info }
            exp_annotations: { summary: "The job on gone has ended, or its dstop has" }
          - exp_labels: { instance: ended, severity: info }
            exp_annotations: { summary: "The job on ended has ended, or its dstop has" }
      - eval_time: 30m
        alertname: TrainingEnded

  - name: sampling
    interval: 1m
    input_series:
      - series: dstop_job_running{instance="stuck"}
        values: 1x10
      - series: dstop_last_sample_time_seconds{instance="stuck"}
        values: 0x10
      - series: dstop_job_running{instance="running"}
        values: 1x10
      - series: dstop_last_sample_time_seconds{instance="running"}
        values: 0+60x10
      - series: dstop_job_running{instance="ended"}
        values: 0x10
      - series: dstop_last_sample_time_seconds{instance="ended"}
        values: 0x10
    alert_rule_test:
      - eval_time: 10m
        alertname: DstopSamplingStuck
        exp_alerts:
          - exp_labels: { instance: stuck, severity: warning }
            exp_annotations: { summary: "dstop on stuck answers, but has taken no sample for 5 minutes" }
