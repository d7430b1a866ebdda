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
      - alert: NpulinkHandOversFailing
        expr: >
          sum by (instance, role, outcome)
            (rate(npulink_hand_overs_total{outcome!~"done|cancelled"}[2m])) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "At {{ $labels.instance }}, {{ $labels.role }}s keep failing: {{ $labels.outcome }}. Run npulink handovers --failed there."
      - alert: NpulinkPeerLost
        expr: npulink_peer_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost peer {{ $labels.peer }}. npulink doctor there says why."
      - alert: NpulinkLinksBroken
        expr: >
          npulink_links{state=~"suspended|faulted"} + npulink_channels{state=~"suspended|faulted"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Links at {{ $labels.instance }} are {{ $labels.state }}. npulink channels there says why."
      - alert: NpulinkLinksFailing
        expr: rate(npulink_link_failures_total{reason!="cancelled"}[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Programs at {{ $labels.instance }} keep failing to link: {{ $labels.reason }}. npulink doctor there says why."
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
      - alert: NpulinkEtcdLost
        expr: npulink_etcd_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "npulinkd at {{ $labels.instance }} is not in etcd. npulink doctor there says why."
      - alert: NpulinkStillDraining
        expr: npulink_draining == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is drained. To serve again, run npulink drain --undo there."
      - alert: NpulinkCertificateExpiring
        expr: npulink_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within two weeks."
      - alert: NpulinkReloadFailed
        expr: npulink_last_reload_successful == 0
        labels: {severity: warning}
        annotations:
          summary: "npulinkd at {{ $labels.instance }} still runs on its old files. npulink doctor there says why."
      - alert: NpulinkDeviceMemoryLow
        expr: npulink_device_memory_free_bytes < 0.05 * npulink_device_memory_used_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Device {{ $labels.device }} at {{ $labels.instance }} is nearly full."
