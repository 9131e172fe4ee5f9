# The demo shop on a persistent Redis, at http://127.0.0.1:8000.
services:
  splitrec:
    build:
      context: .
      target: training
    command: [demo, --store, "redis://redis:6379/0"]
    environment:
      SPLITREC_NO_AUTH: "true" # the port is published on loopback only
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      redis:
        condition: service_healthy

  redis:
    image: redis:7
    command: [redis-server, /etc/redis.conf, --protected-mode, "no"]
    volumes: ["./deploy/redis.conf:/etc/redis.conf:ro", "histories:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

volumes:
  histories:
