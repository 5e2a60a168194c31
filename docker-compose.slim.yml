# docker compose -f docker-compose.slim.yml up --detach
# One service, with no torch and no Kafka. Its log has a link to the page: see docs/small-box.md.
name: onstream-slim

services:
  onstream:
    build: { context: ., target: slim }
    pull_policy: build # so that `up` builds the image again when the code has changed
    restart: unless-stopped
    logging: { driver: local } # which, unlike the default, caps the logs
    init: true
    hostname: onstream # so that a new container's cameras replace those of the old one
    stop_grace_period: 2m
    shm_size: 512m # Frames wait there. It takes only the memory that they use.
    environment:
      ONSTREAM_CAMERA: ${ONSTREAM_CAMERA:-}
      ONSTREAM_NORMAL: ${ONSTREAM_NORMAL:-}
      ONSTREAM_MAX_MISS: ${ONSTREAM_MAX_MISS:-}
      ONSTREAM_MQTT: ${ONSTREAM_MQTT:-}
      ONSTREAM_WEBHOOK: ${ONSTREAM_WEBHOOK:-}
      ONSTREAM_MAX_LIBRARY_GB: ${ONSTREAM_MAX_LIBRARY_GB:-}
      ONSTREAM_MAX_PREDICTIONS_MB: ${ONSTREAM_MAX_PREDICTIONS_MB:-}
      ONSTREAM_TOKEN: ${ONSTREAM_TOKEN:-} # Without one, it makes one.
      ONSTREAM_ALLOWED_HOSTS: ${ONSTREAM_ALLOWED_HOSTS:-}
    ports: ["${API_PORT:-8000}:8000"]
    volumes: ["state:/state", "downloads:/downloads"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as web; api = web.HTTPConnection('127.0.0.1:8000'); api.request('GET', '/healthz'); assert api.getresponse().status == 200"]
      interval: 30s
      start_period: 2m

volumes:
  state:
  downloads:
