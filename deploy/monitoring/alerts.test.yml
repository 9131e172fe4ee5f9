# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: a healthy service raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="splitrec"}', values: 1x180}
      - {series: 'splitrec_requests_total{route="POST /events", status="200"}', values: 0+1000x180}
      - {series: 'splitrec_requests_total{route="POST /events", status="503"}', values: 0+1x180}
      - {series: 'splitrec_request_seconds_bucket{route="GET /recommend/{user}", le="0.1"}', values: 0+100x180}
      - {series: 'splitrec_request_seconds_bucket{route="GET /recommend/{user}", le="+Inf"}', values: 0+100x180}
      - {series: splitrec_store_errors_total, values: 3x180}
      - {series: splitrec_workers_behind, values: 0x180}
      - {series: 'splitrec_model_workers{model="old"}', values: 0x180}
      - {series: 'splitrec_model_workers{model="new"}', values: 2x180}
      - {series: 'splitrec_events_total{outcome="unknown_item"}', values: 0+10x180}
      - {series: 'splitrec_events_total{outcome="joined_thread"}', values: 0+90x180}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 3h, exp_samples: []}

  - name: replicas that are found by their annotations raise nothing, with or without their labels
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", app="splitrec"}', values: 1x30}
      - {series: 'up{job="kubernetes-pods", app="other"}', values: 0x60}
      - {series: 'splitrec_model_workers{job="pods", model="new"}', values: _x30 1x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 20m, exp_samples: []}
      - {expr: count(ALERTS), eval_time: 1h, exp_samples: []}

  - name: such a replica raises the alert when it is down, and when it is gone
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", app="splitrec"}', values: 0x30}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="SplitrecDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{job="kubernetes-pods"}', value: 1}]
      - expr: count by (job) (ALERTS{alertname="SplitrecDown", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{labels: '{job="splitrec"}', value: 1}]

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="splitrec"}', values: 0x1560}
      - {series: 'splitrec_requests_total{route="POST /events", status="200"}', values: 0+90x1560}
      - {series: 'splitrec_requests_total{route="POST /events", status="503"}', values: 0+10x1560}
      - {series: 'splitrec_request_seconds_bucket{route="GET /recommend/{user}", le="0.5"}', values: 0+50x1560}
      - {series: 'splitrec_request_seconds_bucket{route="GET /recommend/{user}", le="+Inf"}', values: 0+100x1560}
      - {series: splitrec_store_errors_total, values: 0+1x1560}
      - {series: splitrec_workers_behind, values: 1x1560}
      - {series: 'splitrec_model_workers{model="old"}', values: 1x1560}
      - {series: 'splitrec_model_workers{model="new"}', values: 1x1560}
      - {series: 'splitrec_events_total{outcome="unknown_item"}', values: 0+100x1560}
      - {series: 'splitrec_events_total{outcome="joined_thread"}', values: 0+10x1560}
      - {series: 'splitrec_events_total{outcome="new_thread"}', values: 0x1000 0+90x560}
      - {series: 'splitrec_recommendations_total{source="threads"}', values: 0+10x1560}
      - {series: 'splitrec_recommendations_total{source="popular"}', values: 0x1000 0+90x560}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 26h
        exp_samples: [{labels: "{}", value: 9}]

  - name: a job that is not better, one that fails and one that stops are told apart
    interval: 4m
    input_series:
      - {series: 'up{job="splitrec"}', values: 1x3000}
      - {series: splitrec_model_last_event_timestamp_seconds, values: 1x3000}
      - {series: 'splitrec_retraining_timestamp_seconds{verdict="running"}', values: 0x3000}
      - {series: 'splitrec_retraining_timestamp_seconds{verdict="published"}', values: 1x3000}
      # It is not better for four days, then fails, and then never runs again.
      - {series: 'splitrec_retraining_timestamp_seconds{verdict="not_better"}', values: 2+240x1440 345602x1560}
      - {series: 'splitrec_retraining_timestamp_seconds{verdict="failed"}', values: 0x1500 360000x1500}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 2d, exp_samples: []}
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90h
        exp_samples: [{labels: '{alertname="SplitrecRetrainingNotBetter"}', value: 1}]
      - expr: *firing
        eval_time: 102h
        exp_samples: [{labels: '{alertname="SplitrecRetrainingFailed"}', value: 1}]
      - expr: *firing
        eval_time: 8d
        exp_samples:
          - {labels: '{alertname="SplitrecRetrainingFailed"}', value: 1}
          - {labels: '{alertname="SplitrecRetrainingStopped"}', value: 1}
          - {labels: '{alertname="SplitrecModelStale"}', value: 1}
