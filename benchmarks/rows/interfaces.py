"""Each feature through each way in and out, with small products and large ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from statistics import median

from benchmarks import (
    actions,
    api,
    archive,
    archive_index,
    codec,
    commands,
    ldm_gateway,
    mqtt,
    nntp_gateway,
    one_hop,
    views,
    watch,
    web,
)
from benchmarks.row import RELAY, Row, Run, Scale, Target, Unit
from benchmarks.rows.making import INN, LDM, duration, label, real_time, throughput, times
from benchmarks.systems.ldm import Ldm
from benchmarks.workloads import MB, idd, uniform
from relay.demo.workload import Arrival

type Work = Callable[[Path, Sequence[Arrival]], float]

_SMALL, _MEDIUM, _LARGE = 2000, 100_000, 20 * MB


def rows(n: Scale) -> Iterator[Row]:
    for section in (_commands, _python, _storage, _gateways, _web):
        yield from section(n)


def _runs(works: Work | Mapping[str, Work], size: int, count: int) -> dict[str, Run]:
    def run(work: Work, directory: Path) -> float:
        return work(directory, uniform(size, count))

    named = works if isinstance(works, Mapping) else {RELAY: works}
    return {system: partial(run, work) for system, work in named.items()}


def _rates(
    name: str, work: str, works: Work | Mapping[str, Work], counts: Mapping[int, int], *targets: Target
) -> Iterator[Row]:
    """A row for each size, with so many products of it."""
    for size, count in counts.items():
        yield throughput(name, work, size, _runs(works, size, count), *targets)


def _each(name: str, work: str, works: Work | Mapping[str, Work], count: int) -> Iterator[Row]:
    """The median time for one small product, and for one large."""
    for size in (_SMALL, _LARGE):
        yield duration(f"{name}-{label(size)}", work, _runs(works, size, count))


def _commands(n: Scale) -> Iterator[Row]:
    large, both = {_LARGE: n(25)}, {_SMALL: n(20_000), _LARGE: n(25)}
    inserters = {RELAY: commands.insert_many, LDM: commands.ldm_insert_many}
    yield from _rates("insert", "Files in one command", inserters, large)
    yield from _rates("read", "`relay read --once` into files", commands.read_backlog, both)
    yield from _each("cat", "`relay cat` of one product", {RELAY: commands.cat, LDM: commands.ldm_cat}, n(7))
    yield from _each("fetch", "`relay fetch` with an invitation", commands.fetch, n(7))
    yield from _rates("ls", "`relay ls --json` of a whole queue", commands.listing, {200: n(200_000)})
    yield from _rates("watch-backlog", "`relay watch --once` of a full directory", watch.backlog, both)
    yield from _rates("watch-live", "`relay watch` as files are written", watch.live, both)
    yield duration(
        "watch-delay",
        "From closing a file to the queue",
        {RELAY: lambda at: median(watch.delays(at, uniform(_SMALL, n(400), 200)))},
    )
    for name, per_bundle in (("bundled", 500), ("trickled", 1)):
        work = (
            f"The slowest of status, ls --since and trace, with a million products, {per_bundle} to a bundle"
        )
        slowest = partial(views.slowest, products=n(1_000_000), per_bundle=per_bundle)
        yield duration(f"views-{name}", work, {RELAY: slowest}, Target(500))


def _python(n: Scale) -> Iterator[Row]:
    many, few = {_SMALL: n(100_000), _LARGE: n(25)}, {_SMALL: n(2000), _LARGE: n(25)}
    yield from _rates("api-publish", "`publish`, which waits for the disk each time", api.publish, few)
    yield from _rates("api-send", "`send`, and one `flush`", api.send, many)
    yield from _rates("api-send-async", "The same under trio", api.send_async, many)
    yield from _rates("api-subscribe", "`subscribe` at a site", api.subscribe, many)
    yield from _rates("api-subscribe-async", "The same under trio", api.subscribe_async, many)
    yield from _rates("api-reader", "`subscribe` with an invitation", api.read, many)
    yield from _each("api-fetch-here", "`fetch` from the site's own queue", api.fetch_here, n(15))
    yield from _each(
        "api-fetch-on-demand", "`fetch` at a site that has the notice", api.fetch_on_demand, n(15)
    )
    yield from _each("api-fetch-reader", "`fetch` with an invitation", api.fetch_as_reader, n(15))


def _storage(n: Scale) -> Iterator[Row]:
    both = {_SMALL: n(100_000), _LARGE: n(25)}
    for name, rule in (("file", actions.ONE_FILE), ("pipe", actions.ONE_PIPE)):
        runs = actions.runs(partial(actions.one_rule, rule, _LARGE, n(25, 8)))
        yield throughput(f"pqact-{name}", f"One {name.upper()} rule", _LARGE, runs)
    yield from _rates("archive-write", "Publish until the archive has it all", archive.write, both)
    yield from _rates("archive-read", "`subscribe` to what only the archive holds", archive.read, both)
    yield duration(
        "archive-query",
        "15 minutes, bodies included, from an index of 21 million",
        {RELAY: lambda at: archive_index.query(at, n(archive_index.EIGHT_MONTHS, 86_400))},
        Target(50),
    )
    counts = {_SMALL: n(20_000), _LARGE: n(10)}
    yield from _rates("codec-encode", "`textsafe.encode`", codec.encode, counts)
    yield from _rates("codec-decode", "`textsafe.decode`", codec.decode, counts)
    yield from _each("encode", "`relay encode` of one file", codec.encode_command, n(5))
    yield from _each("decode", "`relay decode` of one file", codec.decode_command, n(5))


def _gateways(n: Scale) -> Iterator[Row]:
    counts = {_SMALL: n(100_000), _MEDIUM: n(5000), _LARGE: n(25)}
    for name, work, gateway in (
        ("ldm-in", "A site catches up from an LDM", ldm_gateway.inbound),
        ("ldm-out", "An LDM catches up from a site", ldm_gateway.outbound),
    ):
        yield from _rates(name, work, {RELAY: gateway, LDM: partial(one_hop.drain, Ldm)}, counts)
        yield real_time(f"{name}-idd", work, {RELAY: partial(_on_idd, gateway, n(30))})
    yield from _rates("ldm-reader", "`subscribe` straight from an LDM", ldm_gateway.read, counts)
    counts = {_SMALL: n(20_000), _MEDIUM: n(2000), _LARGE: n(10)}
    for name, work, ours, inn in (
        ("nntp-in", "Being fed articles", nntp_gateway.relay_in, nntp_gateway.inn_in),
        ("nntp-out", "Feeding articles", nntp_gateway.relay_out, nntp_gateway.inn_out),
        ("nntp-read", "Serving a newsreader", nntp_gateway.relay_read, nntp_gateway.inn_read),
    ):
        yield from _rates(name, work, {RELAY: ours, INN: inn}, counts)
    counts = {200: n(15_000), MB: n(150)}
    for name, work, bridge, bare in (
        ("mqtt-in", "From mosquitto, beside a client that keeps nothing", mqtt.bridge_in, mqtt.bare_in),
        ("mqtt-out", "To mosquitto, beside a client that sends from memory", mqtt.bridge_out, mqtt.bare_out),
    ):
        yield from _rates(name, work, {RELAY: bridge, "paho": bare}, counts, times(0.8, "paho"))


def _on_idd(work: Work, seconds: int, directory: Path) -> float:
    return work(directory, idd(seconds))


def _web(n: Scale) -> Iterator[Row]:
    counts = {_SMALL: n(4000), _LARGE: n(25)}
    yield from _rates("web", "Downloads, in turn over one connection", web.downloads, counts)
    runs: dict[str, Run] = {RELAY: partial(web.catalogue, products=n(1_000_000, 100))}
    for name, work in web.QUESTIONS.items():
        yield Row(
            f"web-{name}", f"{work}, of a million products", Unit.SECONDS, runs, figure=itemgetter(name)
        )
    yield Row(
        "web-watched",
        "Relaying at full speed with a page open and a scrape each second",
        Unit.UNWATCHED,
        {RELAY: partial(web.watched_stream, rounds=n(6), products=n(300_000))},
        (Target(0.95),),
    )
    runs = {RELAY: partial(web.watching_cost, seconds=n(20))}
    yield Row("web-cost", "The daemon's time for the same", Unit.CORE, runs, (Target(5),), lambda x: x * 100)
