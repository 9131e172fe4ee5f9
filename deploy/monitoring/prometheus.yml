# For docker-compose.yml, where it watches the shop. Elsewhere, scrape every replica with a read key, as kubernetes.yml does.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: splitrec
    static_configs:
      - targets: ["shop:8000"]
