"""Every ceiling, in one place."""

KIB = 1024
MIB = 1024 * KIB
MINUTE = 60.0
HOUR = 3600.0
DAY = 24 * HOUR

# Products
GROUP_LENGTH = 200
NAME_BYTES = 8 * KIB
ATTRIBUTES = 16
ATTRIBUTE_LENGTH = 256
PRODUCT_BYTES = 16 * 1024 * MIB
CHUNK_BYTES = 256 * KIB  # A product above this size is large: it travels and is stored in chunks.
BUNDLE_PRODUCTS = 512
BUNDLE_BYTES = 1 * MIB
PATH_HOPS = 64

# Subscriptions
SUBSCRIPTION_BYTES = 64 * KIB
PATTERN_STATES = 5_000  # How far a comparison of two pattern lists searches.
FILTER_MEMORY = 1 * MIB
CACHED_GROUPS = 2_048
LATEST_NAMES = 500_000

# Trust
SITE_NAME_LENGTH = 64
RIGHTS_LENGTH = 4 * KIB
CHAIN_PASSES = 12
KNOWN_PASSES = 100_000
REVOCATIONS = 20_000
RENEWALS = 20_000
ADDRESSES = 8

# Queue
SMALLEST_QUEUE = 2_000_000
RECORD_BYTES = 2 * MIB
INDEXED_BUNDLES = 2_000_000
HISTORY_IDS = 10_000_000
READER_HISTORY_IDS = 2_000_000
HISTORY_NAMES = 2_000_000
HISTORY_PROBES = 64
DUPLICATE_WINDOW = 1 * DAY
STREAMS = 200_000
STREAM_RANGES = 256
STREAM_MEMORY = 30 * DAY  # How long a quiet stream's numbers are remembered.
EPOCHS = 100
CHECKPOINT_INTERVAL = 5.0
UNFINISHED_LIFETIME = 1 * HOUR
WRITER_WAIT = 60.0
UNACKNOWLEDGED_BYTES = 32 * MIB
UNACKNOWLEDGED_BATCHES = 64
OPEN_BATCHES = 32

# Spool
SEGMENT_BYTES = 64 * MIB
SPOOLED_RECORDS = 1_000_000
DISK_RESERVE = 256 * MIB  # Slow consumers may not use the last of the disk.
CONSUMER_GRACE = 15 * MINUTE
PEER_MEMORY = 30 * DAY
KNOWN_PEERS = 10_000
NEWCOMER_BACKLOG = 1 * HOUR

# Links
HANDSHAKE_FRAME_BYTES = 128 * KIB
FRAME_BYTES = 2 * MIB
LISTEN_BACKLOG = 1_024
HANDSHAKES = 512
HANDSHAKE_WAIT = 10.0
HEARTBEAT = 2.0
SILENCE = 10.0
CREDIT_BYTES = 32 * MIB
UNSENT_FRAMES = 3 * STREAMS
MESSAGE_ITEMS = 1_000
REDIAL_WAIT = 2.0
STORAGE_RETRY = 2.0
REFUSED_REDIAL_WAIT = 30.0

# Routing
ANNOUNCE_INTERVAL = 0.025
PATIENCE = 0.1  # How long an announced product may take to be pushed before it is asked for.
URGENT_PATIENCE = 0.01
LEAD = 0.005  # A link whose announcements are this far ahead of the pushes, so often in a row, gets a trial.
LEADS_IN_A_ROW = 8
TRIAL_INTERVAL = 30.0
STALL = 0.25
SLOW_SUPPLIER = 2.0
REMINDER_WAIT = 10.0
PROMISE_WAIT = 30.0
HOLE_WAIT = 1.0
RELINK_WAIT = 3.0  # How long a hole is waited for just after a link has come or gone.
WAITING_BYTES = 32 * MIB
STREAM_WAITING_BYTES = 2 * MIB
OPEN_STREAMS = 50_000  # With products outstanding, from one peer.
STREAM_ASSEMBLIES = 64
EARLY_ASSEMBLIES = 256
CHUNK_REQUESTS = 256
UNDELIVERED_BYTES = 8 * MIB
FETCHES = 256
FETCH_WAIT = 30.0
BLIND_FETCH_HOPS = 3

# Membership
MEMBERS = 10_000
MEMBER_MEMORY = 7 * DAY
SOURCES = 3
PROBES = 16
PROBE_WAIT = 1.0
NEEDS = 8
PRESENCE_BYTES = 64 * KIB
PRESENCE_SPACING = 5.0
PRESENCE_INTERVAL = 60.0
PRESENCES_PER_SECOND = 1.0  # Of the whole network: the interval grows with the number of sites.

# Rules
RULE_FILE_BYTES = 16 * MIB
RULE_SET_MEMORY = 64 * MIB
REGEX_BYTES = 1_024
REGEX_STEPS = 50_000  # Of one search with a pattern that RE2 cannot run alone.
FEEDTYPE_LENGTH = 510
CACHED_DATES = 4_096

# Workers
WORKER_STOP_WAIT = 1.2  # Then it is killed, so that relayd stops within two seconds.
WORKER_PAUSE = 30.0  # The longest wait before a worker that keeps failing is started again.
REPLY_BYTES = 16 * MIB  # Of the daemon, to a command.
WORKER_LINE_BYTES = 4 * KIB
WORKER_STATUS_BYTES = 1 * MIB

# Watched directories
WATCH_FILES = 100_000  # Of each kind: with news, waiting, failed. A scan finds the rest again.
WATCH_SORTED = 250_000  # A backlog is put in order this many files at a time.
WATCH_UNACKNOWLEDGED = 4_096
WATCH_DEVICES = 256
WATCH_RULES_BYTES = 64 * KIB
WATCH_SETTLE = 5.0  # How long a file must stay unchanged when nothing else shows that it is complete.
WATCH_POLL = 2.0
WATCH_SWEEP = 10 * MINUTE
WATCH_RETRY = 1 * MINUTE
WATCH_RETRY_RATE = 10 * MIB  # Bytes a second spent on a file that keeps being refused.
WATCH_OPEN_NOTICE = 10 * MINUTE

# Archive
SMALLEST_ARCHIVE = 1_000_000
PARTITION_BYTES = 4096 * MIB
PARTITION_PRODUCTS = 100_000  # So that one is expired in a few seconds.
ARCHIVE_PROBES = 256  # How many entries are tried for one id or name.
ARCHIVE_STRETCHES = 1_000
REMNANT_BYTES = 10_000 * MIB  # For the newest of each name, where there is no max_size to take half of.

# Actions
ACTION_BATCH_PRODUCTS = 8_192  # What is waiting is acted on together, so that each file is opened once.
ACTION_BATCH_BYTES = 8 * MIB
ACTION_MEMORY = 32 * MIB  # After taking this much, whatever still waits moves to the backlog on disk.
ACTION_PAGE = 512
DECODER_COURTESY = 0.005  # How long each batch waits for decoders that are reading, to spare the backlog.
BUSY_DESTINATIONS = 128  # Beyond this, only a rule that has none gets one.
BUSY_DESTINATIONS_PER_RULE = 32
IDLE_DECODERS = 192
ENDING_DECODERS = 64
DECODER_IDLE = 6 * HOUR
DECODER_STALL = 5 * MINUTE  # A decoder that reads nothing for this long is killed.
COMMAND_TIME = 1 * HOUR  # So is a command or a function that takes this long over one product.
PIPE_BYTES = 1 * MIB
PIPE_PRODUCTS = 4_096
RETRY_PAUSES = (0.1, 1.0, 4.0, 15.0)
ACTION_STOP_WAIT = 0.3
BACKLOG_BYTES = 10_000 * MIB
FAILURES = 100_000
FAILURE_BYTES = 2_000 * MIB
STATUS_RULES = 2_000
UNMATCHED_NAMES = 10
CHECKED_DIRECTORIES = 10_000
SCOUR_INTERVAL = 10 * MINUTE
