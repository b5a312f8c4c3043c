# The control plane on one machine. docs/install.md has the steps; `configure --compose` writes /etc/gpuyard first.
#
# Every service is on the host's network. The host's firewall then applies, which it would not to a published port,
# and the portal sees each caller's own address.
name: gpuyard

x-service: &service
  network_mode: host
  restart: unless-stopped
  group_add: ["65532"] # It may read what is mounted from /etc/gpuyard.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-gpuyard: &gpuyard
  <<: *service
  image: ${GPUYARD_IMAGE:-gpuyard}
  pull_policy: never # It is built here. A registry's image of that name is a stranger's.
  init: true
  read_only: true
  ulimits: {nofile: "${OPEN_FILES:-65536}"}
  env_file: ${GPUYARD_ETC:-/etc/gpuyard}/gpuyard.env
  volumes:
    - ${GPUYARD_ETC:-/etc/gpuyard}/portal:/etc/gpuyard/portal:ro
    - ${GPUYARD_VAR:-/var/lib/gpuyard}:/var/lib/gpuyard
    - /tmp # On disk, since uploads and outputs pass through it.

x-role: &role
  <<: *gpuyard
  depends_on:
    setup: {condition: service_completed_successfully}
    redis: {condition: service_started}

x-worker: &worker
  <<: *role
  environment: {GPUYARD_ALIVE_FILE: /tmp/alive}
  healthcheck:
    test: find /tmp/alive -newermt "-30 sec" | grep -q .
    interval: 10s
    start_period: 5m

services:
  # For other commands: docker compose run --rm manage check_safety
  manage:
    <<: *gpuyard
    profiles: [commands]
    restart: "no"
    logging: {driver: none} # It may print a password.
    depends_on:
      postgres: {condition: service_healthy}

  setup:
    <<: *gpuyard
    entrypoint: [sh, -ec]
    command: ["gpuyard-server setup; gpuyard-server issue_metrics_token /var/lib/gpuyard/metrics/token"]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *role
    command: [serve, web]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import os, ssl, urllib.request as web
          context = ssl.create_default_context(cafile=os.environ["GPUYARD_CA_FILE"] or None)
          opener = web.build_opener(web.ProxyHandler({}), web.HTTPSHandler(context=context))
          opener.open(os.environ["GPUYARD_GATEWAY_PORTAL_URL"] + "/readyz?role=web")
      interval: 10s
      timeout: 20s
      start_period: 5m
  scheduler: {<<: *worker, command: [serve, scheduler]}
  chores: {<<: *worker, command: [serve, chores]}
  beat: {<<: *worker, command: [serve, beat]}
  forecasts: {<<: *worker, command: [serve, forecasts]}
  gateway: {<<: *role, command: [serve, gateway]}

  postgres:
    <<: *service
    image: ${POSTGRES_IMAGE:-postgres:17}
    user: postgres
    command:
      - postgres
      - --listen_addresses=${POSTGRES_LISTEN:-127.0.0.1}
      - --hba_file=/etc/gpuyard/postgres/pg_hba.conf
      - --ssl=on
      - --ssl_cert_file=/etc/gpuyard/postgres/server-with-key.pem
      - --ssl_key_file=/etc/gpuyard/postgres/server-with-key.pem
      - --max_connections=200
      - --shared_buffers=${POSTGRES_MEMORY:-1GB}
    environment:
      POSTGRES_USER: gpuyard
      POSTGRES_PASSWORD_FILE: /etc/gpuyard/postgres/password
      # This order of text does not change with the image's C library, so no index goes bad in an upgrade.
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C --locale-provider=builtin --builtin-locale=C.UTF-8
    volumes:
      - ${GPUYARD_ETC:-/etc/gpuyard}/postgres:/etc/gpuyard/postgres:ro
      - postgres:/var/lib/postgresql/data
    shm_size: 1gb
    stop_signal: SIGINT
    stop_grace_period: 1m
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gpuyard]
      interval: 5s
      start_period: 5m

  redis:
    <<: *service
    image: ${REDIS_IMAGE:-redis:8}
    user: redis
    command: [redis-server, /etc/gpuyard/redis/redis.conf]
    ulimits: {nofile: "${OPEN_FILES:-65536}"}
    volumes:
      - ${GPUYARD_ETC:-/etc/gpuyard}/redis:/etc/gpuyard/redis:ro

  prometheus:
    <<: *service
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command:
      - --config.file=/etc/gpuyard/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.listen-address=127.0.0.1:9090 # It asks for no password.
    volumes:
      - ${GPUYARD_ETC:-/etc/gpuyard}/prometheus:/etc/gpuyard/prometheus:ro
      - ${GPUYARD_VAR:-/var/lib/gpuyard}/metrics:/var/lib/gpuyard/metrics:ro
      - ./prometheus/rules.yml:/etc/prometheus/gpuyard-rules.yml:ro
      - prometheus:/prometheus
    depends_on:
      web: {condition: service_healthy}

  grafana:
    <<: *service
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    env_file: ${GPUYARD_ETC:-/etc/gpuyard}/grafana.env
    environment:
      GF_SERVER_PROTOCOL: https
      GF_SERVER_CERT_FILE: /etc/gpuyard/portal/server-with-key.pem
      GF_SERVER_CERT_KEY: /etc/gpuyard/portal/server-with-key.pem
      GF_SECURITY_COOKIE_SECURE: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ${GPUYARD_ETC:-/etc/gpuyard}/portal:/etc/gpuyard/portal:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards/gpuyard:ro
      - grafana:/var/lib/grafana

volumes:
  postgres:
  prometheus:
  grafana:
