groups:
  - name: splitrec-service
    rules:
      # Pods that are scraped by their annotations share one job, such as `kubernetes-pods`, and have the label `app`.
      - alert: SplitrecDown
        expr: >
          (up{job="splitrec"} or up{app="splitrec"}) == 0
          or (absent(up{job="splitrec"}) unless on () (up{app="splitrec"} or splitrec_model_workers))
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A replica does not answer, or there is none
      - alert: SplitrecFailing
        expr: >
          sum(rate(splitrec_requests_total{status=~"5..", route!~"GET /health/.*"}[5m]))
          / sum(rate(splitrec_requests_total{route!~"GET /(health/.*|metrics)"}[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 1% of requests fail. Without store errors this is overload, so add replicas
      - alert: SplitrecStoreErrors
        expr: sum(rate(splitrec_store_errors_total[2m])) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The store is out of reach, full or short of replicas. The service's log says which
      - alert: SplitrecSlow
        expr: >
          histogram_quantile(0.99,
            sum by (le) (rate(splitrec_request_seconds_bucket{route="GET /recommend/{user}"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 of recommendations is over 250 ms. Look at the queues and the replays

  - name: splitrec-model
    rules:
      - alert: SplitrecModelRefused
        expr: sum(splitrec_workers_behind) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Workers cannot load the published model, and serve an older one. Publish again, or roll back
      - alert: SplitrecModelsDiffer
        expr: count(sum by (model) (splitrec_model_workers) > 0) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers have served different models for 15 minutes. Do all watch one folder?
      - alert: SplitrecModelStale
        expr: time() - min(splitrec_model_last_event_timestamp_seconds > 0) > 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The serving model has learned from no event of the last week. GET /stats has the retrainings
      - alert: SplitrecUnknownItems
        expr: >
          sum(rate(splitrec_events_total{outcome="unknown_item"}[1h]))
          / sum(rate(splitrec_events_total{outcome=~"unknown_item|new_thread|joined_thread"}[1h])) > 0.2
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of events are on unknown items. Describe them with PUT /items, or retrain
      - record: splitrec:new_thread_share:1h
        expr: >
          sum(rate(splitrec_events_total{outcome="new_thread"}[1h]))
          / sum(rate(splitrec_events_total{outcome=~"new_thread|joined_thread"}[1h]))
      - alert: SplitrecNewThreadsShifted
        expr: abs(splitrec:new_thread_share:1h - splitrec:new_thread_share:1h offset 1d) > 0.2
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The share of events that open a thread is 20 points from yesterday's. Have ids or times changed?
      - record: splitrec:fallback_share:1h
        expr: >
          sum(rate(splitrec_recommendations_total{source="popular"}[1h]))
          / sum(rate(splitrec_recommendations_total[1h]))
      - alert: SplitrecFallbacksRose
        expr: splitrec:fallback_share:1h - splitrec:fallback_share:1h offset 1d > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The share of lists that are merely popular is 20 points above yesterday's. Are events arriving?

  # These suit a job that runs every night. None fires where it has never run.
  - name: splitrec-retraining
    rules:
      - record: splitrec:retrained_at
        expr: max by (verdict) (splitrec_retraining_timestamp_seconds > 0)
      - record: splitrec:last_verdict_at
        expr: topk(1, splitrec:retrained_at{verdict!="running"})
      - alert: SplitrecRetrainingFailed
        expr: splitrec:last_verdict_at{verdict="failed"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last retraining ended with an error, or was killed. GET /stats says which
      - alert: SplitrecRetrainingStopped
        expr: time() - max(splitrec:retrained_at) > 26 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No retraining has begun or ended for 26 hours. Is the job still scheduled?
      - alert: SplitrecRetrainingNotBetter
        expr: splitrec:last_verdict_at{verdict="not_better"}
        for: 3d
        labels: {severity: info}
        annotations:
          summary: The job runs, but for three days its models have been worse than the serving one
