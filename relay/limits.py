"""Every ceiling that does not belong to one format."""

KIB = 1024
MIB = 1024 * KIB
MINUTE = 60.0
HOUR = 3600.0
DAY = 24 * HOUR

# Settings
CONFIG_BYTES = 1 * MIB  # Of relay.toml, and of a password file.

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
SUBSCRIPTION_FILTERS = 1_000
PATTERN_STATES = 5_000  # How far a comparison of two pattern lists searches.
FILTER_MEMORY = 1 * MIB
ALL_FILTERS_MEMORY = 32 * MIB  # Of one subscription, in equal shares.
CACHED_GROUPS = 2_048
LATEST_NAMES = 500_000

# Trust
SITE_NAME_LENGTH = 64
RIGHTS_LENGTH = 4 * KIB
GRANT_BYTES = 2 * RIGHTS_LENGTH + KIB
CHAIN_PASSES = 12
KNOWN_PASSES = 100_000
CACHED_PASS_BYTES = 2 * KIB  # A larger pass or presence is read anew each time.
REVOCATIONS = 20_000
RENEWALS = 20_000
RETIRED_KEY_GRACE = 1 * DAY  # How long a member that was behind may catch up on an old key's past.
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
REPAIRED_BUNDLES = 100_000  # Of more damage than this at once, the newest is fetched again.
CHECKPOINT_INTERVAL = 5.0
UNFINISHED_LIFETIME = 1 * HOUR
WRITER_WAIT = 60.0
UNACKNOWLEDGED_BYTES = 32 * MIB
UNACKNOWLEDGED_BATCHES = 64
OPEN_BATCHES = 32
MISSED_RANGES = 64  # That a cursor has had to pass over. Beyond this, the oldest two are joined.

# Spool
SEGMENT_BYTES = 64 * MIB
SPOOLED_RECORDS = 1_000_000
DISK_RESERVE = 256 * MIB  # Slow consumers may not use the last of the disk.
CONSUMER_GRACE = 15 * MINUTE
PEER_MEMORY = 30 * DAY
KNOWN_PEERS = 10_000
NEWCOMER_BACKLOG = 1 * HOUR
INVITEE_WAIT = 1 * MINUTE

# Links
HANDSHAKE_FRAME_BYTES = 128 * KIB
FRAME_BYTES = 2 * MIB
LISTEN_BACKLOG = 1_024
HANDSHAKES = 512
LOBBY_SHARE = 0.2  # Of the descriptors that a process may open, for connections that have proved nothing.
HANDSHAKE_WAIT = 10.0
HEARTBEAT = 2.0
SILENCE = 10.0
CREDIT_BYTES = 32 * MIB
UNSENT_FRAMES = 3 * STREAMS
MESSAGE_ITEMS = 1_000
REDIAL_WAIT = 2.0
STORAGE_RETRY = 2.0
REFUSED_REDIAL_WAIT = 30.0
CLOCK_STEPS = 100  # How many settings of the clock are remembered.

# Routing
ANNOUNCE_INTERVAL = 0.025
PATIENCE = 0.1  # How long an announced product may take to be pushed before it is asked for.
URGENT_PATIENCE = 0.01
LEAD = 0.005  # A link whose announcements are this far ahead of the pushes, so often in a row, gets a trial.
LEADS_IN_A_ROW = 8
TRIAL_INTERVAL = 30.0
STALL = 0.25
SLOW_SUPPLIER = 2.0
BARREN_WAIT = 5.0  # How long a link that owes data may bring nothing new, before others are turned to.
DOUBT_MEMORY = 10 * MINUTE  # How long it is then asked last.
REMINDER_WAIT = 10.0
PROMISE_WAIT = 30.0
HOLE_WAIT = 1.0
RELINK_WAIT = 3.0  # How long a hole is waited for just after a link has come or gone.
WAITING_BYTES = 32 * MIB
STREAM_WAITING_BYTES = 2 * MIB
PEER_WAITING_BYTES = 4 * WAITING_BYTES
OPEN_RANGES = 2 * STREAMS  # Of numbers that one peer has offered and not yet sent.
STREAM_ASSEMBLIES = 64
EARLY_ASSEMBLIES = 256
CHUNK_REQUESTS = 256
UNDELIVERED_BYTES = 8 * MIB
FETCHES = 256  # For peers, and as many again for the site's own programs.
FETCH_WAIT = 30.0
BLIND_FETCH_HOPS = 3
SEARCH_SHARE = 0.5  # Of a site's time, for answering subscriptions and fetches.
SEARCH_BURST = 0.1  # How long a stretch of unused time counts towards that.
WAITING_SUBSCRIPTIONS = 16  # Of one link.

# Membership
MEMBERS = 10_000
MEMBER_MEMORY = 7 * DAY
REFUTATION_MEMORY = 10 * MINUTE  # How long a site that was wrongly called lost is not taken for it.
SOURCES = 3
PROBES = 16
PROBE_WAIT = 1.0
NEEDS = 8
PRESENCE_BYTES = 64 * KIB
PRESENCE_SPACING = 5.0
PRESENCE_INTERVAL = 60.0
PRESENCES_PER_SECOND = 1.0  # Of the whole network: the interval grows with the number of sites.

# Pools
POOL_MEMBERS = 32
POOL_BEAT = 0.5
POOL_SILENCE = 2.0  # Then a member counts as dead. So does one whose link has ended for POOL_RELINK_WAIT.
POOL_RELINK_WAIT = 0.5
POOL_WORKER_SILENCE = 10.0  # A leader whose rules are stuck for this long loses the lead.
POOL_HANDOVER_WAIT = 5.0  # How long a leader has for its waiting jobs, before the next one begins.
POOL_RANGES = 100_000  # Of finished numbers, in one stream.
POOL_PAGE_BOUNDS = 4_000
POOL_UNSETTLED_PRODUCTS = 100_000
POOL_IMBALANCE = 2  # A member with this many more downstreams, and a tenth more, turns new readers away.
POOL_REDIALS = 5  # Of a balancer's address, before it counts as down.
POOL_DRAIN_NOTICE = 2.0
POOL_DRAIN_STEP = 0.1
POOL_DRAIN_LINKS = 10  # Moved at each step.
BACKUP_FILES = 100_000
BACKUP_CONFIRMATION_WAIT = 20.0
BACKUP_CURSOR_WAIT = 3.0

# Rules
RULE_FILE_BYTES = 16 * MIB
RULE_LENGTH = 8 * KIB  # With the lines that continue it.
RULE_SET_MEMORY = 64 * MIB
REGEX_BYTES = 1_024
REGEX_STEPS = 50_000  # Of one search with a pattern that RE2 cannot run alone.
FEEDTYPE_LENGTH = 510
CACHED_DATES = 4_096

# The control socket
CONTROL_CONNECTIONS = 4_096
CONTROL_REFUSAL_WAIT = 2.0  # How long one too many is kept, to be told so.
CONTROL_REPLIES = 8_192  # Then a program is not read until it reads.
REPLY_BYTES = 16 * MIB

# Workers
WORKER_STOP_WAIT = 1.2  # Then it is killed, so that relayd stops within two seconds.
WORKER_PAUSE = 30.0  # The longest wait before a worker that keeps failing is started again.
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
BACKLOG_RATE = 100e6  # About how many bytes a second can be copied to the backlog.
DECODER_COURTESY = 0.05  # The longest that other rules wait for a quick decoder which pauses.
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
JOURNAL_GRACE = 1 * MINUTE  # After catching up, what was filed before a crash may still come again.
ACTION_STOP_WAIT = 0.3
BACKLOG_BYTES = 10_000 * MIB
FAILURES = 100_000
FAILURE_BYTES = 2_000 * MIB
STATUS_RULES = 2_000
UNMATCHED_NAMES = 10
CHECKED_DIRECTORIES = 10_000
SCOUR_INTERVAL = 10 * MINUTE
PQACT_SHORTLISTS = 4_096  # Combinations of rules that a name may match, remembered for each file.
PQACT_DISPOSAL_THREADS = 4
PQACT_DISPOSAL_FILES = 16  # Replaced files that each of those threads is given at once.

# Statistics, traces and alarms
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

# The web server
WEB_CONNECTIONS = 512
WEB_CONNECTIONS_PER_ADDRESS = 64  # Not for loopback, where a proxy speaks for many.
WEB_IDLE = 10.0  # For the TLS handshake, and for each request to arrive whole.
WEB_STALL = 60.0  # A caller that takes no piece of an answer for this long is cut off.
WEB_TOKENS = 10_000

WEB_PAGE_PRODUCTS = 10_000
WEB_PAGE_BYTES = 4_000_000
WEB_QUERY_LENGTH = 1_000
WEB_SEARCH_TIME = 0.25  # Then the answer says where to go on.
WEB_SEARCHES = 8
WEB_LOOKUPS = 4
WEB_REMEMBERED_IDS = 50_000

WEB_STATUS_WAIT = 2.0  # Then relayd counts as not answering.
WEB_METRIC_FEEDS = 200
WEB_METRIC_PEERS = 200

# LDM: the protocol's own
LDM_PORT = 388
LDM_IDENTIFIER_BYTES = 255
LDM_ORIGIN_BYTES = 64
LDM_PATTERN_BYTES = 255
LDM_SPECS = 32
LDM_PRODUCT_BYTES = 2**32 - 1
LDM_BLOCK_BYTES = 16 * KIB  # Of version 5.

# LDM: connections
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
LDM_QUIET = 4.0  # A reader that has been sent nothing for so long takes the LDM to have nothing.
LDM_REDIAL_WAIT = 5.0
LDM_REFUSED_REDIAL_WAIT = 1 * MINUTE

# LDM: feeds
LDM_BACKLOG = 1 * HOUR
LDM_LEAST_QUEUE = 5 * MINUTE  # An idle feed that is back within this time is taken to have missed nothing.
LDM_OPEN_BATCHES = 384  # The IDD has hundreds of busy groups.
LDM_SWITCH_INTERVAL = 1 * MINUTE
LDM_RECENT_SIGNATURES = 100_000
LDM_STATISTICS_BINS = 4_000
LDM_REPORT_INTERVAL = 1 * MINUTE  # And up to half as much again, so that sites do not report together.

# LDM: configuration, sorting and programs
LDM_CONF_FILES = 1_000
LDM_CONF_DEPTH = 20

LDM_RULE_GROUPS = 30_000  # Made by one line of the sorting table. NEXRAD3 has some 200 sites of 100 products.
LDM_GROUPS = 60_000  # Made by all of its lines.
LDM_GROUP_WORD = 24  # Characters of an identifier in one word of a group.
LDM_SORTED_FEEDS = 1_024  # Feedtypes whose rules are kept at hand.

LDM_PROGRAM_FIRST_PAUSE = 0.25
LDM_PROGRAM_PAUSE = 60.0
LDM_PROGRAM_STOP_WAIT = 0.7
LDM_PROGRAM_LINE_BYTES = 2_000

# NNTP: articles
NNTP_SMALLEST_ARTICLE = 20_000
NNTP_ARTICLE_BYTES = 8 * MIB
NNTP_HEADER_BYTES = 64 * KIB
NNTP_LETTER_BYTES = 3 * MIB
NNTP_PIECES = 256
NNTP_CROSSPOSTS = 16  # An unsealed article becomes a product in each of its groups.
NNTP_SKIPPED_AT_LEAST = 100_000  # Article numbers that a restored site passes over.
NNTP_SKIPPED_AT_MOST = 100_000_000  # They end at 2**31.

# NNTP: connections
NNTP_LINE_BYTES = 2 * KIB
NNTP_ADDRESS_CONNECTIONS = 32
NNTP_READERS = 128  # Connections from peers' addresses do not count against these.
NNTP_PASSWORD_TRIES = 3
NNTP_IDLE = 30 * MINUTE
NNTP_KEEPALIVE = 1 * MINUTE  # Firewalls forget a quiet connection after a few minutes.
NNTP_ANSWER_WAIT = 2 * MINUTE
NNTP_REDIAL_WAIT = 10.0
NNTP_RESOLVE_INTERVAL = 1 * MINUTE

# NNTP: feeding
NNTP_WINDOW = 2_048  # Articles that are offered and not yet answered for good.
NNTP_WINDOW_BUNDLES = 1_024
NNTP_WINDOW_SEAL_BYTES = 8 * MIB
NNTP_RETRY_WAIT = 1.0
NNTP_REVOCATION_REPEAT = 1 * DAY  # For sites that a news server has begun to feed since.

# NNTP: being fed
NNTP_TURN_BYTES = 8 * MIB
NNTP_TURN_BUNDLES = 256
NNTP_STAGED_BYTES = 20 * 1024 * MIB
NNTP_STAGED_ARTICLES = 500_000
NNTP_UNVERIFIED_BYTES = 512 * MIB  # Of articles whose seal has not come. Beyond it, the oldest are dropped.
NNTP_UNVERIFIED_ARTICLES = 100_000
NNTP_STAGED_LIFETIME = 6 * HOUR
NNTP_OPEN_BUNDLES = 20_000
NNTP_OPEN_SEAL_BYTES = 32 * MIB
NNTP_REORDER_WAIT = 30.0
NNTP_NEW_STREAM_WAIT = 1.0
NNTP_HISTORY = 1 * DAY
NNTP_HISTORY_BUNDLES = 5_000_000

# MQTT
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
SPARKPLUG_ARRAY_BYTES = 1 * MIB  # Each byte can be eight values, of eight bytes in memory.
SPARKPLUG_REBIRTH_INTERVAL = 30.0
