"""Where the sensors' states go: to MQTT, for Home Assistant, and to webhooks."""
