# `docker compose up`: the demo shop on a persistent Redis, at http://127.0.0.1:8000/ui.
# `--profile gpu` adds one that scores on a GPU (port 8001). `--profile shop` adds an empty service for your own events
# (8002), and retrains it every night. `--profile monitoring` adds Prometheus (9090) and Grafana (3000), which watch that.
# `SPLITREC_FEED=URL docker compose --profile feed up` keeps that service's catalog equal to a product feed.
name: splitrec

x-demo: &demo
  command: [demo]
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/health/ready').raise_for_status()"]
    interval: 10s
    start_period: 5m # it trains first
  stop_grace_period: 25s

services:
  splitrec:
    <<: *demo
    build:
      context: .
      target: training
      args: {TORCH_INDEX: "https://download.pytorch.org/whl/cpu"}
    environment:
      SPLITREC_STORE: redis://redis:6379/0
      SPLITREC_NO_AUTH: "true" # the port is published on loopback only
      SPLITREC_ALLOWED_HOSTS: localhost # so that another site's page cannot reach it under that site's own name
    ports: ["127.0.0.1:8000:8000"]

  splitrec-gpu:
    <<: *demo
    build:
      context: .
      target: training
    profiles: [gpu]
    environment:
      SPLITREC_STORE: redis://redis:6379/1
      SPLITREC_NO_AUTH: "true"
      SPLITREC_ALLOWED_HOSTS: localhost
      SPLITREC_DEVICE: cuda
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  shop:
    profiles: [shop, monitoring, feed]
    build: .
    restart: unless-stopped
    depends_on: &needs-redis
      redis:
        condition: service_healthy
    environment:
      SPLITREC_STORE: &shop-store redis://redis:6379/2
      SPLITREC_NO_AUTH: "true"
      SPLITREC_ALLOWED_HOSTS: localhost,shop # Prometheus uses the second
    volumes: ["models:/home/splitrec/models:ro"]
    ports: ["127.0.0.1:8002:8000"]
    stop_grace_period: 25s

  # At 03:17 UTC. To retrain now: docker compose exec retrain splitrec retrain --models models
  retrain:
    profiles: [shop]
    build:
      context: .
      target: training
      args: {TORCH_INDEX: "https://download.pytorch.org/whl/cpu"}
    depends_on: *needs-redis
    entrypoint: [sh, -c]
    command: ["while sleep $$((86400 - ($$(date +%s) - 11820) % 86400)); do splitrec retrain --models models; done"]
    init: true
    restart: unless-stopped
    environment:
      SPLITREC_STORE: *shop-store
    volumes: ["models:/home/splitrec/models"]

  # Every hour. It waits only a minute after a failure, as when the service is still starting.
  feed:
    profiles: [feed]
    build: .
    depends_on: [shop]
    entrypoint: [sh, -c]
    command: ["while true; do splitrec import --replace && sleep 3540; sleep 60; done"]
    init: true
    restart: unless-stopped
    environment:
      SPLITREC_ITEMS: ${SPLITREC_FEED:-}
      SPLITREC_URL: http://shop:8000

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, /etc/redis.conf, --protected-mode, "no"]
    volumes: ["./deploy/redis/redis.conf:/etc/redis.conf:ro", "histories:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep PONG]
      interval: 2s
      start_period: 1m

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    profiles: [monitoring]
    volumes: ["./deploy/monitoring:/etc/prometheus:ro", "metrics:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    profiles: [monitoring]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # to view, on loopback only
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/splitrec.json
    volumes:
      - ./deploy/monitoring/grafana/datasource.yml:/etc/grafana/provisioning/datasources/splitrec.yml:ro
      - ./deploy/monitoring/grafana/provider.yml:/etc/grafana/provisioning/dashboards/splitrec.yml:ro
      - ./deploy/monitoring/grafana/dashboard.json:/etc/grafana/dashboards/splitrec.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  histories:
  models:
  metrics:
