"""The bridge to MQTT brokers."""
