"""Speaking other systems' protocols. Each gateway is off until it is configured."""
