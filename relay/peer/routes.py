"""Which streams a link pushes, and which it only announces. Both ends keep the same map."""

from relay import limits
from relay.errors import Reason, Refusal
from relay.peer.messages import Route
from relay.queue.entries import StreamKey


class Routes:
    """All is pushed at first. A route for a whole origin clears the exceptions for its groups."""

    def __init__(self) -> None:
        self._quiet_origins: set[bytes] = set()
        self._exceptions: dict[bytes, dict[str, bool]] = {}
        self._exception_count = 0

    def pushes(self, key: StreamKey) -> bool:
        origin, group = key
        exceptions = self._exceptions.get(origin)
        if exceptions and group in exceptions:
            return exceptions[group]
        return origin not in self._quiet_origins

    def pushes_origin(self, origin: bytes) -> bool:
        return origin not in self._quiet_origins

    def apply(self, route: Route) -> None:
        if route.group is None:
            self._exception_count -= len(self._exceptions.pop(route.origin, ()))
            (self._quiet_origins.discard if route.push else self._quiet_origins.add)(route.origin)
        else:
            exceptions = self._exceptions.setdefault(route.origin, {})
            self._exception_count += route.group not in exceptions
            exceptions[route.group] = route.push
        if self._exception_count + len(self._quiet_origins) > 2 * limits.STREAMS:
            raise Refusal(Reason.OVER_LIMIT, "too many routes on one link")
