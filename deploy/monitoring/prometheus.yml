# For docker-compose.yml. Elsewhere, scrape every replica, under the job name `splitrec`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: splitrec
    static_configs:
      - targets: ["splitrec:8000"]
