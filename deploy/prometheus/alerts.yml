# Example alerts for npulinkd --metrics. Name this file under rule_files in prometheus.yml, call the
# job npulink, and fit the thresholds to your workload.
groups:
  - name: npulink
    rules:
      - alert: NpulinkDown
        expr: up{job="npulink"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "npulinkd at {{ $labels.instance }} does not answer."
      - alert: NpulinkThreadStuck
        expr: npulink_loop_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The thread {{ $labels.loop }} of npulinkd at {{ $labels.instance }} is stuck."
      - alert: NpulinkTransferStuck
        expr: npulink_transfer_quiet_seconds > 10
        labels: {severity: warning}
        annotations:
          summary: "A transfer of user {{ $labels.user }} with peer {{ $labels.peer }} is stuck. Run npulink top on {{ $labels.instance }}."
      - alert: NpulinkTransfersSlow
        expr: >
          histogram_quantile(0.99,
            sum by (instance, peer, le) (rate(npulink_transfer_duration_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One in 100 transfers between {{ $labels.instance }} and peer {{ $labels.peer }} takes over a second."
      - alert: NpulinkTransfersFailing
        expr: >
          sum by (instance, peer, reason)
            (rate(npulink_transfer_failures_total{reason!="cancelled"}[2m])) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Transfers between {{ $labels.instance }} and peer {{ $labels.peer }} keep failing: {{ $labels.reason }}."
      - alert: NpulinkRailDown
        expr: npulink_rail_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The rail {{ $labels.rail }} is down. npulink status on {{ $labels.instance }} says why."
      - alert: NpulinkFellBackToTcp
        expr: npulink_peer_fallback == 1
        labels: {severity: warning}
        annotations:
          summary: "Peer {{ $labels.peer }} has TCP in place of RoCE. npulink status on {{ $labels.instance }} says why."
      - alert: NpulinkDeviceMemoryLow
        expr: npulink_device_memory_free_bytes < 0.05 * npulink_device_memory_used_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Device {{ $labels.device }} at {{ $labels.instance }} is nearly full."
