# Core, with a container for each role. docs/deployment.md says how to start it.
name: sandscope

x-ours: &ours
  restart: unless-stopped
  labels:
    sandscope.ignore: "true"

x-role: &role
  <<: *ours
  image: sandscope
  pull_policy: never
  # Any setting of docs/configuration.md can go in this file.
  env_file: .env
  environment:
    SANDSCOPE_DATABASE_URL: postgres://sandscope:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/sandscope
    SANDSCOPE_REDIS_URL: redis://redis:6379/0
    SANDSCOPE_PUBLIC_URL: ${SANDSCOPE_PUBLIC_URL:-}
  # The roles share their secrets and log blocks here.
  volumes: [data:/data]
  depends_on:
    migrate: { condition: service_completed_successfully }

services:
  postgres:
    <<: *ours
    image: postgres:15
    command: [postgres, -c, jit=off, -c, random_page_cost=1.1, -c, log_min_error_statement=panic]
    environment:
      POSTGRES_USER: sandscope
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, sandscope]
      interval: 2s
      retries: 30
  redis:
    <<: *ours
    image: valkey/valkey:8
    command: [valkey-server, --save, ""]
  migrate:
    <<: *role
    # Only one role builds the image: builds that share a name can race.
    build: ..
    # The first run names the local node after it.
    hostname: core
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_started }
  web:
    <<: *role
    command: [web, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
      interval: 10s
      start_period: 60s
  worker:
    <<: *role
    command: [worker]
  beat:
    <<: *role
    command: [beat]

volumes:
  data:
  postgres:
