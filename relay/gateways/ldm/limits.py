"""The LDM gateway's ceilings."""

from relay.limits import HOUR, KIB, MIB, MINUTE

# The protocol's own
LDM_PORT = 388
LDM_IDENTIFIER_BYTES = 255
LDM_ORIGIN_BYTES = 64
LDM_PATTERN_BYTES = 255
LDM_SPECS = 32
LDM_PRODUCT_BYTES = 2**32 - 1
LDM_BLOCK_BYTES = 16 * KIB  # Of version 5.

# Connections
LDM_MESSAGE_BYTES = 16 * KIB  # Of any call or reply that carries no product.
LDM_CLIENTS = 1_024  # Whatever registry.xml says. Its default is 256.
LDM_NEWCOMERS = 64  # Connections from one address that have not yet been granted anything.
LDM_RECLASSES = 4
LDM_BUFFER_BYTES = 512 * KIB
LDM_MEMORY_BYTES = 16 * MIB  # A larger product is received into a temporary file.
LDM_CONNECT_WAIT = 10.0
LDM_REPLY_WAIT = 1 * MINUTE
LDM_CALLER_SILENCE = 2 * MINUTE
LDM_SILENCE = 5 * MINUTE
LDM_KEEPALIVE = 20.0  # notifyme gives up after 30 s.
LDM_FIRST_CALL_PAUSE = 1.0  # A downstream LDM discards whatever it reads along with the reply to its request.
LDM_QUIET = 4.0  # A reader that has been sent nothing for so long takes the LDM to have nothing.
LDM_REDIAL_WAIT = 5.0
LDM_REFUSED_REDIAL_WAIT = 1 * MINUTE

# Feeds
LDM_BACKLOG = 1 * HOUR
LDM_OPEN_BATCHES = 128  # The IDD has hundreds of busy groups.
LDM_SWITCH_INTERVAL = 1 * MINUTE
LDM_RECENT_SIGNATURES = 100_000
LDM_STATISTICS_BINS = 4_000
LDM_REPORT_INTERVAL = 1 * MINUTE  # And up to half as much again, so that sites do not report together.
