# Temporal on PostgreSQL, its UI, and one worker. See docs/operating.md.
name: outpost

x-password: &password ${POSTGRES_PASSWORD:?set it in deploy/.env}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since a first start briefly runs a server that has only its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]
      interval: 2s
      retries: 60

  # Creates the databases, or migrates them to the server's version.
  schema:
    image: &tools temporalio/admin-tools:${TEMPORAL_VERSION:-1.31.0}
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      SQL_PASSWORD: *password
    entrypoint: [sh, -ec]
    command:
      - |
        migrate() {
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d /etc/temporal/schema/postgresql/v12/$$2/versioned
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:${TEMPORAL_VERSION:-1.31.0}
    restart: unless-stopped
    depends_on:
      schema: { condition: service_completed_successfully }
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: &dynamic /etc/temporal/config/dynamicconfig/outpost.yaml
    configs:
      - { source: dynamic, target: *dynamic }
    # Neither the server nor its UI asks who is calling.
    ports:
      - 127.0.0.1:7233:7233
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 60

  namespace:
    image: *tools
    depends_on:
      temporal: { condition: service_healthy }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [sh, -c]
    command:
      - |
        for attempt in $$(seq 60); do
          temporal operator search-attribute create --namespace default \
            --name OutpostAgent --type Keyword \
            --name OutpostRepository --type Keyword \
            --name OutpostPhase --type Keyword && exit
          temporal operator namespace create --namespace default --retention 720h
          sleep 1
        done
        exit 1

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      temporal: { condition: service_healthy }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports:
      - 127.0.0.1:8233:8080

  worker:
    image: outpost-worker
    build:
      context: ..
      dockerfile: deploy/worker.Dockerfile
    restart: unless-stopped
    init: true
    # Keep it above the config's drain_s.
    stop_grace_period: 60s
    depends_on:
      namespace: { condition: service_completed_successfully }
    env_file: .env
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    volumes:
      - ./outpost.toml:/app/outpost.toml:ro
      # Agents run in containers beside this one, so its restart ends none of them.
      - /var/run/docker.sock:/var/run/docker.sock
      # The engine looks on the host for the paths that the worker gives it, so they must be the same.
      - /var/lib/outpost:/var/lib/outpost

configs:
  dynamic:
    # `watch` reads events through standalone activities, which only the dev server has on by default.
    content: |
      activity.enableStandalone: [{ value: true }]
      history.enableChasm: [{ value: true }]
      history.enableTransitionHistory: [{ value: true }]

volumes:
  postgres:
