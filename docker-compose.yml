# PostgreSQL, the server and a worker. The profiles `cpu` and `gpu` add an agent each.
# docs/guides/deployment.md says what to put in .env first.

name: opwatch

x-password: &password ${POSTGRES_PASSWORD:?put a long random one in .env}

x-server: &server
  build: {context: ., target: server}
  restart: unless-stopped
  environment:
    OPWATCH_DATABASE_URL: postgresql://opwatch@postgres/opwatch
    # Apart from the URL, so that it needs no escaping.
    PGPASSWORD: *password
    OPWATCH_PRIVATE: ${OPWATCH_PRIVATE:-}
    OPWATCH_PUBLIC_URL: ${OPWATCH_PUBLIC_URL:-}
    OPWATCH_ROOT_PATH: ${OPWATCH_ROOT_PATH:-}
    OPWATCH_LOG_FORMAT: ${OPWATCH_LOG_FORMAT:-}
    OPWATCH_OIDC_ISSUER: ${OPWATCH_OIDC_ISSUER:-}
    OPWATCH_OIDC_CLIENT_ID: ${OPWATCH_OIDC_CLIENT_ID:-}
    OPWATCH_OIDC_CLIENT_SECRET: ${OPWATCH_OIDC_CLIENT_SECRET:-}
    OPWATCH_OIDC_DOMAINS: ${OPWATCH_OIDC_DOMAINS:-}
    OPWATCH_OIDC_ROLES: ${OPWATCH_OIDC_ROLES:-}
    OPWATCH_OIDC_ROLE_CLAIM: ${OPWATCH_OIDC_ROLE_CLAIM:-}
    OPWATCH_OIDC_SCOPES: ${OPWATCH_OIDC_SCOPES:-}
    OPWATCH_OIDC_SESSION_HOURS: ${OPWATCH_OIDC_SESSION_HOURS:-}
    FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1}
  networks: [default, database]
  depends_on:
    postgres: {condition: service_healthy}

x-agent: &agent
  command: [opwatch-agent, watch, /etc/opwatch/watch.toml]
  restart: unless-stopped
  init: true
  # Devices are named after the host, and a container's own name changes when it is replaced.
  uts: host
  environment:
    OPWATCH_URL: http://server:8000
    OPWATCH_TOKEN: ${OPWATCH_TOKEN:-}
    # On a volume that both agents have, so that they take turns.
    OPWATCH_HOST_LOCK: /var/lib/opwatch-host/lock
  depends_on:
    server: {condition: service_healthy}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: opwatch
      POSTGRES_PASSWORD: *password
    networks: [database]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, which is closed while the image sets up a new database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, opwatch]
      interval: 5s
      start_period: 60s

  server:
    <<: *server
    command: [opwatch, serve, --host, 0.0.0.0, --port, "8000", --no-worker]
    ports: ["${OPWATCH_LISTEN:-127.0.0.1:8000}:8000"]

  worker:
    <<: *server
    command: [opwatch, worker]
    # The image's check asks for a page, and a worker serves none.
    healthcheck: {disable: true}

  cpu-agent:
    <<: *agent
    profiles: [cpu]
    build: {context: ., target: agent}
    configs: [{source: watch-cpu, target: /etc/opwatch/watch.toml}]
    volumes: [cpu-agent:/var/lib/opwatch, host:/var/lib/opwatch-host]

  gpu-agent:
    <<: *agent
    profiles: [gpu]
    build: {context: ., target: agent, args: {EXTRAS: "[cuda]"}}
    configs: [{source: watch-gpu, target: /etc/opwatch/watch.toml}]
    volumes: [gpu-agent:/var/lib/opwatch, host:/var/lib/opwatch-host]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

configs:
  watch-cpu: {file: ./watch-cpu.toml}
  watch-gpu: {file: ./watch-gpu.toml}

networks:
  # The agents, which run the watched repository's code, are not on it.
  database: {internal: true}

volumes:
  postgres:
  cpu-agent:
  gpu-agent:
  host:
