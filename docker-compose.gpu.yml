# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
# This is a file of its own because the reservation fails on a host that has no GPU.
services:
  learner:
    image: onstream-learner-gpu
    build:
      context: .
      args: { TORCH_BACKEND: "${TORCH_BACKEND:-}" }
    environment:
      NAMED_DATA_PRESET: gpu
      ONSTREAM_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
