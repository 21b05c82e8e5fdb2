"""The ceilings and thresholds of statistics, traces, visits and alarms."""

from relay.limits import DAY, HOUR, MIB, MINUTE

STATISTICS_GROUPS = 20_000  # Beyond this, those that have been silent longest are forgotten.
STATISTICS_SAMPLES = 3
STATISTICS_NAME_BYTES = 200
STATISTICS_SAVE_INTERVAL = 5 * MINUTE

STATUS_GROUPS = 12
STATUS_PEERS = 2_500
STATUS_GAPS = 1_000
STATUS_WAIT = 10.0
VIEW_ROWS = 200  # A long view is made a page at a time, with relaying in between.

TRAIL_SEGMENT_BYTES = 4 * MIB
TRAIL_SMALLEST = 32 * MIB
TRAIL_LARGEST = 256 * MIB
TRAIL_SENDS_BYTES = 64 * MIB
TRAIL_BLOCK_NAMES = 512
TRACE_PRODUCTS = 5

VISIT_WAIT = 4.0  # For each of looking a name up, connecting, and the handshake.
VISIT_ROUNDS = 4
DOCTOR_PEERS = 8

QUIET_LEAST = 10 * MINUTE
QUIET_FACTOR = 3  # Times the longest usual pause.
QUIET_LEARNING = 25 * HOUR  # Long enough to have seen a night, and a daily run twice.
QUIET_DAYS = 15  # Pauses are remembered for two weekends.
QUIET_RETIREMENT = 7 * DAY

ALARM_PASS = 14 * DAY
ALARM_SHORT_PASS = 12 * HOUR
ALARM_CLOCK = 10.0
ALARM_LAG = 5 * MINUTE
ALARM_QUEUE = 10 * MINUTE
ALARM_DISK = 5_000_000_000
ALARM_UNFED = 10 * MINUTE
ALARM_DECODER = 10.0
ALARM_COMMAND = 1 * MINUTE
ALARM_ACTION_LAG = 15 * MINUTE
ALARM_REFUSAL = 10 * MINUTE  # How long a loss keeps the verdict down.
