apiVersion: 1
providers:
  - {name: splitrec, type: file, options: {path: /etc/grafana/dashboards}}
