# docker compose up, then open http://127.0.0.1:8000 (the page) or :3000 (Grafana).
# docs/compose.md has the variables.
name: onstream

x-service: &service
  restart: unless-stopped
  logging: { driver: local } # which, unlike the default, caps the logs

x-onstream: &onstream
  <<: *service
  build: .
  pull_policy: build # so that `up` builds the image again when the code has changed
  init: true
  # This keeps the demo and your own data apart, and then runs `onstream` with the command.
  entrypoint: [python, -m, onstream.compose]
  depends_on:
    kafka: { condition: service_healthy }

# Docker passes its client's HTTP_PROXY into every container. The services must not use it to reach
# each other, and programs differ in which spelling they read.
x-no-proxy: &no-proxy
  NO_PROXY: &direct api,prometheus,localhost,127.0.0.1,${NO_PROXY:-${no_proxy:-}}
  no_proxy: *direct

x-environment: &environment
  <<: *no-proxy
  ONSTREAM_BUS: kafka://kafka:19092
  # Size alone trims the samples, so a stack that was stopped for weeks still resumes.
  ONSTREAM_KAFKA_RETENTION_DAYS: 36500
  ONSTREAM_SNAPSHOTS: /snapshots
  ONSTREAM_LIBRARY: /library
  ONSTREAM_DATA: ${ONSTREAM_DATA:-}
  MOUNTED_AT: &mounted-at /data-${ONSTREAM_DATA:-demo}
  HAS_CAMERA: ${ONSTREAM_CAMERA:+yes} # Only the producer gets the URL, which may hold a password.
  OWNER_FILE: /layout/owner

x-data: &data
  type: bind
  source: ${ONSTREAM_DATA:-demo}
  target: *mounted-at
  read_only: true
  bind: { create_host_path: false } # so that a mistyped path is an error

x-checks: &checks
  interval: 15s
  timeout: 15s
  retries: 4
  start_period: 2m

services:
  kafka:
    image: apache/kafka:4.3.1
    <<: *service
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # Setting any of these replaces the whole of the image's own configuration.
    environment:
      CLUSTER_ID: b25zdHJlYW0tY29tcG9zZQ
      KAFKA_HEAP_OPTS: -Xms256m -Xmx512m
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1 # With one replica, only fsync survives a power cut.
      KAFKA_LOG_RETENTION_BYTES: 2000000000
      KAFKA_LOG_SEGMENT_BYTES: 100000000
      KAFKA_LOG_CLEANER_DEDUPE_BUFFER_SIZE: 8000000
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      <<: *checks
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      timeout: 30s

  producer:
    <<: *onstream
    command: [produce]
    hostname: producer # so that a new container's cameras replace those of the old one
    environment:
      <<: *environment
      ONSTREAM_CAMERA: ${ONSTREAM_CAMERA:-}
      ONSTREAM_FRAME_CROP: ${ONSTREAM_FRAME_CROP:-}
      ONSTREAM_MAX_FPS: ${ONSTREAM_MAX_FPS:-}
      ONSTREAM_RATE: ${ONSTREAM_RATE:-}
      ONSTREAM_STATE: /state
      HF_HOME: /downloads
    volumes:
      - *data
      # Of two mounts with one target, Compose keeps the later. So these names need no folder.
      - &demo { type: tmpfs, target: /data-demo }
      - &cifar10 { type: tmpfs, target: /data-cifar10 }
      - &cifar100 { type: tmpfs, target: /data-cifar100 }
      - &none { type: tmpfs, target: /data-none }
      - layout:/layout
      - watched:/state
      - downloads:/downloads

  learner:
    <<: *onstream
    command: [learn, --unattended]
    hostname: learner # so that a new container counts as the same learner
    stop_grace_period: 1m
    environment:
      <<: *environment
      ONSTREAM_STATE: /state
      ONSTREAM_PRESET: ${ONSTREAM_PRESET:-}
      ONSTREAM_NORMAL: ${ONSTREAM_NORMAL:-}
      HF_HOME: /downloads
    volumes:
      - *data # The size of its images decides a new state's preset.
      - *demo
      - *cifar10
      - *cifar100
      - *none
      - layout:/layout
      - state:/state
      - library:/library
      - snapshots:/snapshots
      - downloads:/downloads
    # The learner has no port of its own, so its check asks the API, which hears its heartbeat.
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - >-
          import json, urllib.request as web;
          assert json.load(web.urlopen('http://api:8000/status'))['learner_alive']

  api:
    <<: *onstream
    command: [serve, --host=0.0.0.0, --port=8000]
    environment:
      <<: *environment
      # The port is published on loopback only. Before you change that, take out `off`.
      ONSTREAM_TOKEN: ${ONSTREAM_TOKEN:-off}
      ONSTREAM_ALLOWED_HOSTS: ${ONSTREAM_ALLOWED_HOSTS:-}
      ONSTREAM_MAX_MISS: ${ONSTREAM_MAX_MISS:-}
      ONSTREAM_MQTT: ${ONSTREAM_MQTT:-}
      ONSTREAM_WEBHOOK: ${ONSTREAM_WEBHOOK:-}
      ONSTREAM_WEBHOOK_SECRET: ${ONSTREAM_WEBHOOK_SECRET:-}
      ONSTREAM_STATE: /state # for the secrets that it makes
    ports: ["127.0.0.1:${API_PORT:-8000}:8000"]
    # SQLite's readers write its lock files.
    volumes: ["layout:/layout", "library:/library", "snapshots:/snapshots:ro", "secrets:/state"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://api:8000/healthz')"]

  join:
    <<: *onstream
    command: [join]
    environment: *environment
    volumes: ["layout:/layout"]
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - >-
          import json, urllib.request as web;
          assert json.load(web.urlopen('http://api:8000/feedback'))['join_alive']

  prometheus:
    image: prom/prometheus:v3.13.1
    <<: *service
    depends_on:
      api: { condition: service_healthy }
    environment: *no-proxy
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=1GB
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *checks
      test: [CMD, promtool, query, instant, "http://prometheus:9090", up]

  grafana:
    image: grafana/grafana:13.1.3
    <<: *service
    depends_on:
      prometheus: { condition: service_healthy }
    environment:
      <<: *no-proxy
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/learning.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/onstream.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/onstream.yml:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  layout:
  state:
  library:
  watched:
  secrets:
  snapshots:
  downloads:
  prometheus:
  grafana:
