"""The snapshot in Prometheus's text format, with a bounded number of series."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from relay import limits
from relay.errors import Reason
from relay.insight.snapshot import LEVELS, Group, Latency, Peer, Snapshot
from relay.words import printable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

type Samples = Mapping[tuple[str, ...], float | None]

_PERCENTILES = ("50", "90", "99")


class _Collected(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self


def render(snapshot: Snapshot, groups: Sequence[Group]) -> bytes:
    parts = (
        _site(snapshot),
        _storage(snapshot),
        _networks(snapshot),
        _pool(snapshot),
        _peers(snapshot.peers),
        _feeds(groups),
    )
    return generate_latest(_Collected(family for part in parts for family in part if family.samples))


def _family(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"relay_{name}", meaning, labels=labels.split())
    for values, number in samples.items():
        if number is not None:
            family.add_metric(list(map(printable, values)), number)
    return family


def _single(name: str, meaning: str, number: float | None) -> Metric:
    return _family(name, meaning, "", {(): number})


def _columns[T](
    labels: str, rows: Mapping[tuple[str, ...], T]
) -> Callable[[str, str, Callable[[T], float | None]], Metric]:
    def column(name: str, meaning: str, value: Callable[[T], float | None]) -> Metric:
        return _family(name, meaning, labels, {key: value(row) for key, row in rows.items()})

    return column


def _percentile(latency: Latency | None, which: str) -> float | None:
    return getattr(latency, f"p{which}") if latency else None


def _site(site: Snapshot) -> Iterator[Metric]:
    traffic = site.traffic
    yield _family("site_info", "The site's name.", "site", {(site.name,): 1})
    yield _single("verdict", "0 ok, 1 warning, 2 critical, 3 unknown.", LEVELS.index(site.verdict.level))
    problems = Counter((each.kind, each.level) for each in site.verdict.problems)
    yield _family("problems", "The problems that relay status lists.", "kind level", dict(problems.items()))
    yield _single("start_time_seconds", "When relayd started.", site.started)
    yield _single("products_total", "Products that entered the queue.", traffic.products)
    yield _single("product_bytes_total", "Bytes of products that entered the queue.", traffic.bytes)
    yield _single("last_product_timestamp_seconds", "When the last product came.", traffic.last)
    latency: Samples = {(each,): _percentile(traffic.latency, each) for each in _PERCENTILES}
    yield _family("latency_seconds", "From creation to arrival, of recent products.", "percentile", latency)
    yield _single("groups", "Groups that have come to the site.", site.group_count)
    refusals: Samples = {(reason.value,): site.refusals.get(reason, 0) for reason in Reason}
    yield _family("refusals_total", "Refusals, drops and gaps.", "reason", refusals)
    worker = _columns("worker", {(name,): each for name, each in site.workers.items()})
    yield worker("worker_up", "Whether a service's process is running.", lambda each: bool(each.get("pid")))
    yield worker("worker_restarts_total", "Times that it was restarted.", lambda each: each.get("restarts"))


def _storage(site: Snapshot) -> Iterator[Metric]:
    queue, archive = site.queue, site.archive
    yield _single("queue_size_bytes", "The queue's size.", queue.size)
    yield _single("queue_used_bytes", "How much of it is in use. It is normal to be full.", queue.used)
    yield _single("queue_products", "Products in the queue.", queue.products)
    yield _single("queue_held_seconds", "How far back the queue goes.", queue.held)
    yield _single("spool_used_bytes", "Overflow kept on disk for slow consumers.", queue.spooled)
    yield _single("spool_size_bytes", "The spool's ceiling.", queue.spool_size)
    yield _single("disk_size_bytes", "The size of the site's disk.", site.disk.size)
    yield _single("disk_free_bytes", "Free space on it.", site.disk.free)
    if archive:
        yield _single("archive_products", "Products in the archive.", archive.products)
        yield _single("archive_used_bytes", "The archive's size.", archive.size)
        yield _single("archive_oldest_timestamp_seconds", "When its oldest product came.", archive.oldest)


def _networks(site: Snapshot) -> Iterator[Metric]:
    network = _columns("network id", {(each.name, each.id): each for each in site.networks})
    yield network("pass_expiry_timestamp_seconds", "When the site's pass expires.", lambda each: each.expires)
    yield network("network_sites_up", "Sites that are up, with this one.", lambda each: each.sites_up)
    yield network("network_sites_down", "Sites that are down.", lambda each: len(each.sites_down))


def _pool(site: Snapshot) -> Iterator[Metric]:
    yield _single("draining", "Whether the site is being drained.", bool(site.drain))
    if not site.pool:
        return
    own = site.pool.members[0]
    states = Counter((each.state,) for each in site.pool.members)
    counts: Samples = {(state,): states[state,] for state in ("up", "draining", "silent", "down")}
    yield _family("pool_members", "The pool's members, with this one.", "state", counts)
    yield _single("pool_leading", "Whether this member runs the leader's rules.", own.leading)
    yield _single("pool_downstreams", "The readers and sites that this member serves.", own.downstreams)


def _peers(peers: Sequence[Peer]) -> Iterator[Metric]:
    states = Counter((peer.protocol, peer.role, peer.state) for peer in peers)
    yield _family("peers", "All peers, with readers.", "protocol role state", dict(states.items()))
    lasting = sorted((each for each in peers if each.role != "reader"), key=lambda each: not each.dialled)
    rows = {
        (each.protocol, each.network or "", each.name or "", _stable_address(each)): each for each in lasting
    }
    peer = _columns("protocol network peer address", dict(islice(rows.items(), limits.WEB_METRIC_PEERS)))
    yield peer("peer_up", "Whether the link is open.", lambda each: each.is_linked)
    yield peer("peer_sent_bytes_total", "Bytes sent on the link.", lambda each: each.bytes_sent)
    yield peer("peer_received_bytes_total", "Bytes received on it.", lambda each: each.bytes_received)
    yield peer("peer_lag_seconds", "How far behind the link is.", lambda each: each.lag)
    yield peer("peer_round_trip_seconds", "The link's round trip.", lambda each: each.round_trip)
    yield peer("peer_clock_offset_seconds", "How far its clock is ahead.", lambda each: each.clock_offset)


def _stable_address(peer: Peer) -> str:
    """A peer that dials in has another port every time."""
    return peer.address if peer.dialled or peer.since is None else peer.address.rpartition(":")[0]


def _feeds(groups: Sequence[Group]) -> Iterator[Metric]:
    """A site has thousands of groups, and a few dozen feeds: the first two words of their names."""
    feeds: defaultdict[tuple[str, ...], list[Group]] = defaultdict(list)
    for group in groups:
        key = (".".join(group.name.split(".", 2)[:2]),)
        if key in feeds or len(feeds) < limits.WEB_METRIC_FEEDS:
            feeds[key].append(group)
    feed = _columns("feed", feeds)
    yield feed("feed_products_total", "Products of a feed.", lambda its: sum(each.products for each in its))
    yield feed("feed_bytes_total", "Bytes of a feed.", lambda its: sum(each.bytes for each in its))
    yield feed(
        "feed_quiet_groups", "Its groups that have stopped.", lambda its: sum(each.quiet for each in its)
    )
    yield feed(
        "feed_last_product_timestamp_seconds",
        "When its last product came.",
        lambda its: max((each.last for each in its if each.last), default=None),
    )
    yield feed(
        "feed_latency_seconds",
        "The 90th percentile of its slowest group that is flowing.",
        lambda its: max(
            (each.latency.p90 for each in its if each.latency and each.product_rate), default=None
        ),
    )
