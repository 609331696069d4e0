# ebbtide as separate processes. Put the EBBTIDE_* settings in .env, and the kubeconfig and the provider's files in
# ./config; docs/deployment.md has an example. Then: docker compose up --build --scale worker=3
name: ebbtide

x-ebbtide: &ebbtide
  build: .
  env_file:
    - {path: .env, required: false}
  environment:
    EBBTIDE_DATABASE_URL: postgresql://ebbtide:${POSTGRES_PASSWORD:-ebbtide}@postgres:5432/ebbtide
    EBBTIDE_REDIS_URL: redis://redis:6379/0
    KUBECONFIG: /config/kubeconfig
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-acts: &acts
  <<: *ebbtide
  # A user and group that can read the files in ./config.
  user: ${CONFIG_OWNER:-10001:10001}
  volumes: ["./config:/config:ro"]

x-checks: &checks
  interval: 10s
  timeout: 5s
  start_period: 30s

# A worker touches this file each time it sends a heartbeat to Redis, and beat each time it sends a task.
x-heartbeat: &heartbeat
  <<: *checks
  test: [CMD-SHELL, "find /tmp/heartbeat -mmin -1 | grep -q ."]

services:
  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: ebbtide
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-ebbtide}
    volumes: ["database:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      <<: *checks
      # Over TCP: while it initialises, the image runs a server that answers on the socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ebbtide]
      interval: 2s

  redis:
    image: redis:8-alpine
    command: [redis-server, --save, ""]
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s

  migrate:
    <<: *ebbtide
    command: [db, upgrade]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  beat:
    <<: *ebbtide
    command: [beat, --heartbeat-file=/tmp/heartbeat]
    healthcheck: *heartbeat

  loop:
    <<: *acts
    command: [worker, --role=loop, "--address=0.0.0.0:8085"]
    ports: ["127.0.0.1:8085:8085"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8085/health-check')"]

  worker:
    <<: *acts
    command: [worker, --role=actions, --heartbeat-file=/tmp/heartbeat]
    healthcheck: *heartbeat

  # Needs EBBTIDE_FLOWER_LOGIN=USER:PASSWORD in .env, because inside its container it listens beyond loopback.
  flower:
    <<: *ebbtide
    command: [flower, "--flower-address=0.0.0.0:5555"]
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]

volumes:
  database:
