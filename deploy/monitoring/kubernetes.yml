# A job for a Prometheus in the cluster. /metrics needs a read key, which Prometheus has in this file, from a secret.
scrape_configs:
  - job_name: splitrec
    authorization:
      credentials_file: /etc/prometheus/secrets/splitrec/read-key
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app=splitrec}]
