"""A model of an LDM tree, wired as well as anyone could wire it.

Each site requests each feed from a primary, its parent on the shortest path from the origin, and from the
next best neighbour as an alternate. The timers are those of LDM 6.15.
"""

from collections import deque
from functools import partial

from sims.models.paths import Overlay
from sims.models.stage import Article, Connection, Stage, next_retry
from sims.plan import Incident, Plan

_HEADER_BYTES = 200
_CALL_BYTES = 44
_DELAYED_ACK = 0.043  # LDM leaves Nagle's algorithm on, so a small write behind another waits this long.
_DECISION_INTERVAL = 60.0
_RETRY_INTERVAL = 60.0
_OPENING_PAUSE = 1.0


class Request:
    """One REQUEST line: an upstream process that sends one feed in the order of its queue."""

    def __init__(self, tree: LdmTree, upstream: str, downstream: str, *, primary: bool) -> None:
        self.connection = Connection(tree, upstream, downstream)
        self.has_rival = False
        self._tree = tree
        self._primary = primary
        self._queue: deque[Article] = deque()
        self._busy = False
        self._lead = 0
        self._decided_at = tree.plan.scenario.start

    def add(self, article: Article) -> None:
        self._queue.append(article)
        if not self._busy:
            self._resume()

    def _resume(self) -> None:
        self._busy = bool(self._queue)
        if not self._queue:
            return
        article = self._queue.popleft()
        if self._primary:
            self.connection.send(_HEADER_BYTES + article.size, partial(self._take, article), self._sent)
        else:
            self.connection.send(_HEADER_BYTES, partial(self._consider, article))

    def _consider(self, article: Article) -> None:
        if article.name in self._tree.arrivals[self.connection.receiver]:
            self._take(article)
            self.connection.reply(_CALL_BYTES, self._resume if self._queue else self._flush)
            return
        send = partial(
            self.connection.send, _CALL_BYTES + article.size, partial(self._take, article), self._sent
        )
        self.connection.reply(_CALL_BYTES, send)

    def _sent(self) -> None:
        if self._queue and self._primary:
            self._resume()
        else:
            self._tree.timeline.after(_DELAYED_ACK, self._resume if self._queue else self._flush)

    def _flush(self) -> None:
        """At the end of its queue, the upstream calls NULLPROC and waits for the reply."""
        self.connection.send(_CALL_BYTES, partial(self.connection.reply, _CALL_BYTES, self._resume))

    def _take(self, article: Article) -> None:
        self._lead += 1 if self._tree.take(self.connection.receiver, article, self.connection.sender) else -1
        if self.has_rival and self._tree.timeline.now >= self._decided_at + _DECISION_INTERVAL:
            self._primary = self._lead > 0 if self._primary else self._lead >= 0
            self._lead, self._decided_at = 0, self._tree.timeline.now


class LdmTree(Stage):
    def __init__(self, plan: Plan, overlay: Overlay) -> None:
        super().__init__(plan, overlay)
        self._requests: dict[tuple[str, str], dict[str, list[Request]]] = {}

    def reconnects_at(self, incident: Incident, connection: Connection) -> float:
        restarted = connection.receiver in incident.sites
        return (incident.end if restarted else next_retry(incident, _RETRY_INTERVAL)) + _OPENING_PAUSE

    def forward(self, site: str, article: Article, source: str) -> None:
        key = article.origin, ".".join(article.group.split(".")[:2])
        if key not in self._requests:
            self._requests[key] = self._wire(article.origin, article.group)
        for request in self._requests[key].get(site, ()):
            if self.plan.members[request.connection.receiver].wants(article.group, article.name):
                request.add(article)

    def _wire(self, origin: str, group: str) -> dict[str, list[Request]]:
        paths = self.overlay.paths(origin, group)
        by_upstream: dict[str, list[Request]] = {name: [] for name in paths}
        for site, path in list(paths.items())[1:]:
            others = [
                (paths[other].delay + delay, other)
                for other, delay in self.overlay.neighbours[site].items()
                if other in paths
                and other != path.before
                and paths[other].before != site
                and (other == origin or self.plan.members[other].carries(group))
            ]
            for upstream in [path.before, *(other for _, other in sorted(others)[:1])]:
                request = Request(self, upstream, site, primary=upstream == path.before)
                request.has_rival = bool(others)
                by_upstream[upstream].append(request)
        return by_upstream
