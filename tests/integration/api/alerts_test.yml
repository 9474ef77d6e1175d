# Cases for `promtool test rules`.
rule_files:
  - ../../../config/alerts.yml
tests:
  - name: a healthy farm wakes nobody
    interval: 1m
    input_series:
      - { series: 'up{job="wfms",instance="a"}', values: "1x30" }
      - { series: 'up{job="wfms",instance="b"}', values: "0x30" }
      - { series: 'wfms_store_up{instance="a"}', values: "1x10 0 1x19" }
      - { series: 'wfms_queue_age_seconds{site="shop",path="/orders"}', values: "90x30" }
      - { series: 'wfms_overdue_age_seconds{site="shop",path="/orders"}', values: "20x30" }
      - { series: 'wfms_attempts_total{site="shop",path="/orders",outcome="failed"}', values: "4x30" }
      - { series: 'wfms_not_applied_total{site="shop",path="/orders"}', values: "_x25 0x5" }
      - { series: "wfms_takeovers_total", values: "0x10 500x19" }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }
  - name: each kind of trouble fires its alert once
    interval: 1m
    input_series:
      - { series: 'up{job="wfms",instance="a"}', values: "0x30" }
      - { series: 'wfms_store_up{instance="a"}', values: "0x30" }
      - { series: 'wfms_queue_age_seconds{instance="a",site="shop",path="/orders"}', values: "0+60x30" }
      - { series: 'wfms_queue_age_seconds{instance="b",site="shop",path="/orders"}', values: "0+60x30" }
      - { series: 'wfms_overdue_age_seconds{site="shop",path="/orders"}', values: "0+60x30" }
      - { series: 'wfms_attempts_total{site="shop",path="/orders",outcome="failed"}', values: "_x25 1x5" }
      - { series: 'wfms_not_applied_total{site="shop",path="/orders"}', values: "0x25 1x5" }
      - { series: "wfms_takeovers_total", values: "0+1x30" }
      - { series: 'wfms_faulted_instances{site="shop",path="/orders"}', values: "2x30" }
      - { series: 'wfms_retrying_instances{site="shop",path="/orders"}', values: "2x30" }
      - { series: "wfms_inbox_age_seconds", values: "0+60x30" }
      - { series: "wfms_dead_letters", values: "0x20 1x10" }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="WfmsNoDaemon"}', value: 1 }
          - { labels: '{alertname="WfmsStoreDown"}', value: 1 }
          - { labels: '{alertname="WfmsCommandsStuck"}', value: 1 }
          - { labels: '{alertname="WfmsTimersLate"}', value: 1 }
          - { labels: '{alertname="WfmsCommandsFailing"}', value: 1 }
          - { labels: '{alertname="WfmsNotApplied"}', value: 1 }
          - { labels: '{alertname="WfmsHostsDying"}', value: 1 }
          - { labels: '{alertname="WfmsInstancesFaulted"}', value: 1 }
          - { labels: '{alertname="WfmsInstancesRetrying"}', value: 1 }
          - { labels: '{alertname="WfmsInboxLate"}', value: 1 }
          - { labels: '{alertname="WfmsDeadLetters"}', value: 1 }
