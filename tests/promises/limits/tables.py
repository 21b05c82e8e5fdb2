"""Both tables, filled."""

from tests.promises.limits import gateway_input, kept_by_services, kept_in_relaying, peer_input, typed_input  # noqa: F401
from tests.promises.limits.rows import BOUNDS, CEILINGS

__all__ = ["BOUNDS", "CEILINGS"]
