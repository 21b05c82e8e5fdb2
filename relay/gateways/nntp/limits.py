"""The NNTP gateway's ceilings."""

from relay.limits import MIB

NNTP_SMALLEST_ARTICLE = 20_000
NNTP_ARTICLE_BYTES = 32 * MIB
