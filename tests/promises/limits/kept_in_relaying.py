"""Bounds on what publishers, the queue and links keep."""

from contextlib import closing
from itertools import cycle

from relay import limits
from relay.errors import Reason
from relay.peer.finished import Finished
from relay.peer.messages import Chunk, Ping, Push
from relay.queue.entries import Query
from relay.queue.newest import Newest
from relay.queue.streams import Stream
from relay.ranges import Ranges
from relay.site.publisher import Publisher
from tests.archive.conftest import Desk
from tests.peer.conftest import Mesh
from tests.promises.limits.rows import NAMES, bound
from tests.promises.limits.small_site import new_site, stored, watcher_of
from tests.queue.harness import THERE, Bench

# Publishing


def unacknowledged(directory, measure):
    most = 0
    with Publisher((site := new_site(directory)).directory) as publisher, publisher._lock:
        for name in NAMES:
            publisher.send("wx", name, bytes(1000))
            publisher._dispatch_open()
            most = max(most, measure(publisher._courier._waiting))
    assert [each.name for each in stored(site)] == NAMES
    return most


@bound("UNACKNOWLEDGED_BATCHES", 3)
def unacknowledged_batches(directory):
    return unacknowledged(directory, len)


@bound("UNACKNOWLEDGED_BYTES", 5_000)
def unacknowledged_bytes(directory):
    return unacknowledged(directory, lambda batches: sum(each.weight for each in batches))


def watch(directory, measure, settle=0.0):
    """The most of something, as each file is considered."""
    new_site(directory)
    (watched := directory / "watched").mkdir()
    for name in NAMES:
        (watched / name).write_text(name)
    receipts, seen = [], []
    with watcher_of(watched, receipts, settle) as watcher:
        consider = watcher.judge.consider
        watcher.judge.consider = lambda *file: (consider(*file), seen.append(measure(watcher.judge)))
        watcher.run_once()
    assert sorted(path for path, _ in receipts) == sorted(NAMES)
    return max(seen)


@bound("WATCH_FILES", 5)
def files_settling(directory):
    return watch(directory, lambda judge: len(judge.waiting.notes), settle=0.001)


@bound("WATCH_UNACKNOWLEDGED", 5)
def files_unacknowledged(directory):
    return watch(directory, lambda judge: len(judge.sender._unanswered))


# The queue


@bound("STREAM_RANGES", 5)
def gaps(_):
    stream = Stream((b"", "wx"))
    for start in range(0, 40, 2):
        stream.give_up(Ranges.span(start, start + 1), 0)
    assert 38 in stream.missed
    return len(stream.missed)


@bound("SPOOLED_RECORDS", 5, slack=1)
def spooled_for_a_slow_consumer(directory):
    with closing(Bench(directory)) as bench:
        bench.consumer()
        names = bench.fill(60, own=False)
        assert bench.names() == names or bench.reasons == {Reason.SPOOL_FULL}
        return bench.queue.log.lagging.count


@bound("SEGMENT_BYTES", 200_000, slack=51_000)
def segment(directory):
    with closing(Bench(directory)) as bench:
        bench.consumer()
        assert bench.fill(60) == bench.names()
        return max(each.stat().st_size for each in bench.spooled())


@bound("INDEXED_BUNDLES", 5)
def indexed(directory):
    """Peers are served no further back, but programs at the site still read it all."""
    with closing(Bench(directory)) as bench:
        names = bench.fill(10, own=False)
        bench.tidy()
        assert bench.names() == names
        return len(bench.offered(THERE))


@bound("LATEST_NAMES", 5)
def names_compared(directory):
    with closing(Bench(directory)) as bench:
        (newest := Newest()).add("all", bench.entry(*((name, b"") for name in NAMES)), range(len(NAMES)))
    assert newest.by_label() == {"all": list(range(len(NAMES)))}
    return len(newest._holders)


def partitions(directory, measure):
    with closing(Bench(directory)) as bench:
        names = (desk := Desk(bench)).bench.fill(10)
        desk.keep()
        assert desk.names() == names
        return max(measure(each.stat().st_size) for each in desk.partitions())


@bound("PARTITION_BYTES", 100_000, slack=51_000)
def partition_bytes(directory):
    return partitions(directory, int)


@bound("PARTITION_PRODUCTS", 2)
def partition_products(directory):
    return partitions(directory, lambda size: size // 50_000)


@bound("EPOCHS", 2)
def epochs(directory):
    for name in NAMES[:5]:
        with closing(Bench(directory)) as bench:
            bench.publish((name, b"x"))
            assert bench.names() == NAMES[: int(name) + 1]
            directory = bench.crashed()
    return len(bench.queue.current.past_epochs)


# Peers


def most_in(mesh, seconds, measure):
    return max(mesh.run(0.01) or measure() for _ in range(int(seconds * 100)))


@bound("STREAM_WAITING_BYTES", 20_000, slack=15_000)
@bound("WAITING_BYTES", 20_000, slack=15_000)
def waiting_behind_a_large_product(_):
    origin = (mesh := Mesh()).site("origin")
    leaf = mesh.site("leaf", peers=["origin"])
    mesh.run(0.1)
    mesh.change = lambda _, __, frame: None if isinstance(frame.message, Chunk) else frame
    origin.publish("wx", [("large", bytes(300_000))])
    most = 0
    for name in NAMES:
        origin.publish("wx", [(name, bytes(1000))])
        most = max(most, most_in(mesh, 0.02, lambda: leaf.node.receiver.waiting_bytes))
    mesh.change = lambda _, __, frame: frame
    leaf.tell(lambda node: node.lost(*node.context.links.values(), "cut"))
    mesh.run(15)
    assert mesh.names(leaf) == ["large", *NAMES]
    return most


@bound("STREAM_ASSEMBLIES", 2)
def assemblies(_):
    origin = (mesh := Mesh()).site("origin")
    for name in NAMES[:6]:
        origin.publish("wx", [(name, bytes(300_000) + name.encode())])
    leaf = mesh.site("leaf", peers=["origin"], mbits=100)
    most = most_in(mesh, 0.5, lambda: len(leaf.node.receiver.assembler.assemblies))
    assert mesh.names(leaf) == NAMES[:6]
    return most


@bound("PATH_HOPS", 3)
def path(_):
    sites = [(mesh := Mesh()).site("origin")]
    for name in NAMES[:5]:
        sites.append(mesh.site(f"site-{name}", peers=[sites[-1].name]))
    mesh.run(0.5)
    assert mesh.stream(sites[0], "wx", 1) == mesh.names(sites[-1])
    return max(len(push.path) for push in mesh.sent(Push)) // len(sites[0].own.stamp)


@bound("MEMBERS", 2)
def members(_):
    hub = (mesh := Mesh()).site("hub")
    leaves = [mesh.site(f"site-{name}", peers=["hub"]) for name in NAMES[:4]]
    mesh.run(0.5)
    names = mesh.stream(hub, "wx", 1)
    assert all(mesh.names(leaf) == names for leaf in leaves)
    return len(hub.node.directory.members)


@bound("KNOWN_PEERS", 2)
def readers_waited_for(_):
    hub = (mesh := Mesh()).site("hub")
    readers = [mesh.site(f"site-{name}", peers=["hub"], is_reader=True) for name in NAMES[:4]]
    mesh.run(0.5)
    names = mesh.stream(hub, "wx", 1)
    assert all(mesh.names(reader) == names for reader in readers)
    return len(hub.store.holds)


@bound("UNSENT_FRAMES", 10)
def frames_for_a_peer_that_does_not_read(_):
    hub, _ = (mesh := Mesh()).site("hub"), mesh.site("leaf", peers=["hub"])
    mesh.run(0.1)
    [link] = hub.node.context.links.values()
    link.wake = lambda: None
    for _ in NAMES:
        link.send(Ping(0))
    mesh.run(limits.HEARTBEAT)
    assert link.is_open or hub.refusals[Reason.OVER_LIMIT]
    return len(link.take_control()) if link.is_open else 0


def fetching(askers):
    """Six fetches wait on a frozen site. Those that are turned away are told why, and it is reported."""
    sites = {"hub": (mesh := Mesh()).site("hub")}
    sites |= {name: mesh.site(name, peers=["hub"]) for name in ("slow", "one", "two")}
    mesh.run(0.1)
    mesh.freeze(sites["slow"])
    answers = []
    for number, asker in zip(range(6), cycle(askers)):
        query = Query(bytes([number]) * 16)
        sites[asker].tell(lambda node, query=query: node.fetcher.fetch(query, answers.append))
    most = most_in(mesh, 0.1, lambda: len(sites["hub"].node.fetcher._errands))
    assert len(answers) == 6 - most == sites["hub"].refusals[Reason.FULL]
    assert all(f"its {limits.FETCHES} fetches" in each.detail for each in answers)
    mesh.thaw(sites["slow"])
    mesh.run(1)
    assert answers[6 - most :] == [None] * most
    return most


@bound("FETCHES", 3)
def fetches_for_others(_):
    return fetching(["one", "two"])


@bound("FETCHES", 3)
def fetches_of_its_own(_):
    return fetching(["hub"])


@bound("EARLY_ASSEMBLIES", 0)
def read_ahead(_):
    origin = (mesh := Mesh()).site("origin", mbits=20)
    mesh.site("middle", peers=["origin"])
    leaf = mesh.site("leaf", peers=["middle"])
    mesh.run(0.1)
    origin.publish("wx", [("large", bytes(1_000_000))])
    most = most_in(mesh, 0.2, lambda: len(leaf.node.receiver.assembler.assemblies))
    mesh.run(1)
    assert mesh.names(leaf) == ["large"]
    return most


@bound("POOL_RANGES", 5)
def finished_ranges(_):
    """What is forgotten counts as not finished, so it can only be done again."""
    (finished := Finished()).add(b"tag", Ranges(range(40)))
    assert not finished[b"tag"] - Ranges(range(40))
    return len(finished[b"tag"])
