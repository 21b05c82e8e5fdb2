"""The MQTT bridge's ceilings."""

from relay.limits import DAY, HOUR, KIB, MIB, MINUTE

MQTT_BROKERS = 32
MQTT_PACKET_BYTES = 256 * MIB - 1  # The protocol's own.
MQTT_PAYLOAD_BYTES = 32 * MIB  # Unless `max_size` says otherwise.
MQTT_SESSION = 7 * DAY  # How long a broker is asked to keep messages for a bridge that is away.
MQTT_KEEPALIVE = 15
MQTT_CONNECT_WAIT = 10.0
MQTT_REDIAL_WAIT = 5.0
MQTT_STOP_WAIT = 0.5
MQTT_UNACKNOWLEDGED = 1_024  # In each direction.
MQTT_UNACKNOWLEDGED_BYTES = 16 * MIB
MQTT_GATHERED = 8_192  # Products that wait for the queue. Beyond this, the broker is not read.
MQTT_READ_BYTES = 1 * MIB  # Read in one go, before anything else is seen to.
MQTT_STRIKES = 12  # A message that ends this many connections in a row is given up.
MQTT_RETRY = 2.0
MQTT_NEIGHBOURS = 10_000
MQTT_KNOWN = 250_000  # Ids by which other bridges' copies are recognised.
MQTT_KNOWN_AT_START = 15 * MINUTE

WIS2_INLINE_BYTES = 4_096
WIS2_NOTIFICATION_BYTES = 8 * KIB
WIS2_INCOMING_BYTES = 256 * KIB
WIS2_UNPACKED_BYTES = 4 * MIB  # Of compressed inline content.
WIS2_DOWNLOAD_BYTES = 1024 * MIB  # Unless `max_size` says otherwise.
WIS2_PENDING = 1_000_000
WIS2_DOWNLOADS = 32
WIS2_HOST_DOWNLOADS = 8
WIS2_REDIRECTS = 5
WIS2_SILENCE = 30.0
WIS2_DOWNLOAD_TIME = 1 * HOUR
WIS2_RETRY_PAUSES = (1.0, 5.0, 30.0, 2 * MINUTE, 10 * MINUTE, 30 * MINUTE, HOUR, 4 * HOUR, 12 * HOUR)

SPARKPLUG_DEVICES = 100_000
SPARKPLUG_METRICS = 500_000
SPARKPLUG_PROPERTIES = 64
SPARKPLUG_REBIRTH_INTERVAL = 30.0
