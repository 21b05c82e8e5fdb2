"""At ten times the size, a job takes about ten times the work and no more than ten times the memory."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from typing import NamedTuple

import pytest

from relay.subscriptions.parsing import load_subscription
from relay.subscriptions.patterns import covers, parse_patterns
from tests.peer.conftest import Mesh
from tests.pqact.acting import finish, made, running
from tests.promises.limits.gauges import cpu_seconds, lines_run, with_peak_memory
from tests.promises.limits.small_site import new_site, publish, stored, watcher_of

LINEAR = 15
"""Ten, with room for a logarithm and for tables that double. A square gives a hundred."""
FLAT = 2
RUNS = count()


class Job(NamedTuple):
    prepare: Callable[[int, Path], Callable[[], object]]
    """Given a size and an empty directory, it gives what is measured."""
    quick: int
    usual: int
    memory: int


JOBS = []


def job(*, quick, usual, memory=LINEAR):
    return lambda prepare: JOBS.append(Job(prepare, quick, usual, memory))


def stations(size):
    """Each run has others, so that none is helped by a cache."""
    random = Random(next(RUNS))
    return [f"wx.{random.randbytes(4).hex()}" for _ in range(size)]


def read_all(site):
    return sum(len(chunk) for each in stored(site) for chunk in each.chunks())


@job(quick=10, usual=300)
def subscription_patterns(size, directory):
    groups = stations(size)
    (directory / "many.sub").write_text("".join(f"{group} urgent\n" for group in groups))

    def run():
        subscription = load_subscription("many.sub", directory)
        assert all(subscription.terms(group).urgent for group in groups)
        assert covers((parse_patterns("wx.*"),), (subscription.groups,))
        assert len(list(subscription.near_misses([f"{group}.a" for group in groups]))) == size

    return run


def rules(selector, size, directory):
    groups = stations(size)
    text = "".join(f"{selector(group)}\texpire=1d\tFILE\t{group}/x\n" for group in groups)

    def run():
        with running(directory, text) as engine:
            finish(engine, *(made(group, b"x", group=group) for group in groups))
        assert len(list(directory.glob("data/*/x"))) == size

    return run


@job(quick=10, usual=500)
def rules_by_name(size, directory):
    return rules("ANY\t^{}".format, size, directory)


@job(quick=10, usual=500)
def rules_by_group(size, directory):
    return rules("groups={}\t.*".format, size, directory)


def catching_up(mesh, origin, products):
    def run():
        leaf = mesh.site("leaf", peers=[origin.name])
        mesh.run(5)
        assert sum(len(each.starts) for each in leaf.store.streams.values()) == products

    return run


@job(quick=10, usual=6_000)
def groups_at_a_peer(size, _):
    origin = (mesh := Mesh()).site("origin")
    for group in stations(size):
        origin.publish(group, [("a", b"x")])
        mesh.run(0.005)
    return catching_up(mesh, origin, size)


@job(quick=10, usual=5_000)
def backlog_at_a_peer(size, _):
    origin = (mesh := Mesh()).site("origin")
    mesh.stream(origin, "wx", size, size=10, every=0.005)
    return catching_up(mesh, origin, size)


@job(quick=4, usual=200)
def readers(size, _):
    hub = (mesh := Mesh()).site("hub")
    leaves = [mesh.add(name, peers=["hub"], is_reader=True) for name in stations(size)]

    def run():
        for leaf in leaves:
            leaf.start()
        mesh.run(1)
        names = mesh.stream(hub, "wx", 3, size=10)
        assert all(mesh.names(leaf) == names for leaf in leaves)

    return run


@job(quick=2, usual=20)
def peers(size, _):
    """A site in the middle takes products from each, and none of them wants any."""
    hub = (mesh := Mesh()).site("hub")
    leaves = [mesh.site(name, "nothing", peers=["hub"]) for name in stations(size)]
    mesh.run(1)

    def run():
        for leaf in leaves:
            mesh.stream(leaf, "wx", 3, size=10, every=0, prefix=leaf.name)
        mesh.run(0.1)
        assert len(mesh.names(hub)) == 3 * size

    return run


@job(quick=5, usual=500)
def members(size, _):
    """What it costs one newcomer to learn of them all, and to choose among them."""
    founder = (mesh := Mesh()).site("founder", peers=None)
    others = [mesh.site(name, peers=()) for name in stations(size)]
    founder.node.directory.assume(site.node.directory.own for site in others)

    def run():
        newcomer = mesh.site("newcomer", peers=None)
        mesh.run(1)
        assert len(newcomer.node.directory.members) > size

    return run


@job(quick=10, usual=3_000)
def groups_in_the_queue(size, directory):
    site, groups = new_site(directory, "100MB" if size > 1000 else "2MB"), stations(size)

    def run():
        publish(site, ((group, "a", b"x") for group in groups))
        assert read_all(site) == size

    return run


@job(quick=1, usual=50, memory=FLAT)
def product_megabytes(size, directory):
    site = new_site(directory, f"{size * 3 // 2 + 2}MB")
    (file := directory / "product").touch()
    os.truncate(file, size * 10**6)

    def run():
        publish(site, [("wx", "a", file)])
        assert read_all(site) == size * 10**6

    return run


@job(quick=20, usual=1_000, memory=FLAT)
def backlog_in_the_queue(size, directory):
    site = new_site(directory, f"{size // 8 + 2}MB")
    publish(site, (("wx", str(number), bytes(100_000)) for number in range(size)))

    def run():
        assert read_all(site) == size * 100_000

    return run


@job(quick=10, usual=3_000)
def watched_files(size, directory):
    new_site(directory, "50MB" if size > 1000 else "2MB")
    (watched := directory / "watched").mkdir()
    for name in stations(size):
        (watched / name).write_text(name)
    receipts = []

    def run():
        with watcher_of(watched, receipts) as watcher:
            watcher.run_once()
        assert len(receipts) == size

    return run


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.prepare.__name__)
def test_ten_times_the_size(job, effort, tmp_path, record_property):
    def at(size, gauge):
        try:
            return gauge(job.prepare(size, tmp_path))
        finally:
            shutil.rmtree(tmp_path)
            tmp_path.mkdir()

    # Counting lines is exact, and too slow for the usual sizes. Processor time needs room for noise.
    size, gauge, allowed = effort((job.quick, lines_run, LINEAR), (job.usual, cpu_seconds, 2 * LINEAR))
    at(1, cpu_seconds)  # Imports and tables that are made once belong to neither size.
    measure = partial(with_peak_memory, gauge)
    (work, memory), (more_work, more_memory) = at(size, measure), at(10 * size, measure)
    record_property("size", f"{size:,} to {10 * size:,}")
    record_property("work", f"x{more_work / work:.1f}")
    record_property("peak MB", f"{memory / 1e6:.1f} to {more_memory / 1e6:.1f}")
    assert more_work < allowed * work and more_memory < job.memory * memory
