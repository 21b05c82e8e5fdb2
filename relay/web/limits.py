"""The web server's ceilings."""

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
