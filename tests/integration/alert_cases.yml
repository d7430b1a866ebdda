# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 15s
tests:
  - interval: 15s
    input_series:
      - series: npulink_transfer_quiet_seconds{instance="a",peer="1",transport="tcp",user="7"}
        values: 0 1 16 31 0
    alert_rule_test:
      - {eval_time: 15s, alertname: NpulinkTransferStuck, exp_alerts: []}
      - eval_time: 30s
        alertname: NpulinkTransferStuck
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, peer: "1", transport: tcp, user: "7"}
            exp_annotations:
              summary: A transfer of user 7 with peer 1 is stuck. Run npulink top on a.
      - {eval_time: 1m, alertname: NpulinkTransferStuck, exp_alerts: []}
  - interval: 15s
    input_series:
      - series: npulink_transfer_failures_total{instance="a",peer="1",reason="timeout"}
        values: 0+1x24
      - series: npulink_transfer_failures_total{instance="a",peer="1",reason="cancelled"}
        values: 0+9x24
      - series: npulink_transfer_failures_total{instance="a",peer="2",reason="peer_gone"}
        values: 0 0 1+0x22
    alert_rule_test:
      - eval_time: 5m
        alertname: NpulinkTransfersFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, peer: "1", reason: timeout}
            exp_annotations:
              summary: "Transfers between a and peer 1 keep failing: timeout."
