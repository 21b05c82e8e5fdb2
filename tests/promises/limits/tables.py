"""Both tables, filled."""

from tests.promises.limits import (  # noqa: F401
    gateway_input,
    kept_by_gateways,
    kept_by_services,
    kept_by_the_daemon,
    kept_for_news,
    kept_in_relaying,
    kept_of_the_past,
    peer_input,
    typed_input,
)
from tests.promises.limits.rows import BOUNDS, CEILINGS

__all__ = ["BOUNDS", "CEILINGS"]
