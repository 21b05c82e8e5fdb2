"""Only the newest product of each name: at the start, and at a pace."""

from itertools import pairwise
from random import Random

import pytest

from relay import limits
from relay.errors import Reason
from relay.peer import thinning


class Plant:
    """Updates names at random. A product's size tells which update it is."""

    def __init__(self, mesh, seed, names=40):
        self.mesh, self.random, self.names = mesh, Random(seed), names
        self.updates = []

    def update(self, origin, bundles, every=0.01):
        for _ in range(bundles):
            names = [f"n{self.random.randrange(self.names)}" for _ in range(self.random.randint(1, 8))]
            products = [(name, bytes(len(self.updates) + number)) for number, name in enumerate(names)]
            self.updates += [(name, len(body)) for name, body in products]
            origin.publish("plant", products)
            self.mesh.run(every)


def timed_updates(site):
    return [
        (columns.names[index].decode(), columns.sizes[index], committed.wall)
        for committed in site.store.log
        for columns in [committed.entry.bundle.columns]
        for index in committed.entry.shown
    ]


def updates(site):
    return [(name, size) for name, size, _ in timed_updates(site)]


def latest_reader(mesh, peers, want="*"):
    return mesh.site("reader", want, peers=peers, is_reader=True, latest=True, since=0.0)


def test_the_newest_of_each_name_comes_once_and_then_everything(mesh):
    origin, plant = mesh.site("origin"), Plant(mesh, 0)
    plant.update(origin, 100)
    state, count = dict(plant.updates), len(plant.updates)
    reader = latest_reader(mesh, ["origin"])
    mesh.run(1)
    plant.update(origin, 20)
    assert sorted(updates(reader)[: len(state)]) == sorted(state.items())
    assert updates(reader)[len(state) :] == plant.updates[count:]
    assert not reader.refusals


def test_two_origins_of_one_name_give_one_product(mesh):
    hub, plant = mesh.site("hub"), Plant(mesh, 1, names=10)
    other = mesh.site("other", peers=["hub"])
    for origin in (hub, other, hub, other):
        plant.update(origin, 2)
    mesh.run(1)
    reader = latest_reader(mesh, ["hub"])
    mesh.run(1)
    assert sorted(updates(reader)) == sorted(dict(plant.updates).items())


@pytest.mark.parametrize("seed", range(12))
def test_the_state_comes_out_right_under_updates_and_a_failover(mesh, seed, monkeypatch):
    monkeypatch.setattr(thinning, "_SLICE", 40)
    monkeypatch.setattr(limits, "LATEST_NAMES", 30 if seed % 3 == 0 else 1000)
    origin, plant = mesh.site("origin"), Plant(mesh, seed)
    near, _ = (mesh.site(name, peers=["origin"], mbits=5) for name in ("near", "far"))
    plant.update(origin, 150)
    reader = latest_reader(mesh, ["near", "far"])
    plant.update(origin, plant.random.randrange(40))
    near.crash()
    plant.update(origin, 50)
    mesh.run(10)
    got = updates(reader)
    assert dict(got) == dict(plant.updates)
    assert got == sorted(set(got), key=lambda update: update[1])
    assert got[-20:] == plant.updates[-20:]
    assert Reason.GAP not in reader.refusals


def test_a_superseded_large_product_is_not_sent(mesh):
    origin = mesh.site("origin")
    for size in (900_000, 900_001):
        origin.publish("sat", [("scene", bytes(size))])
    mesh.run(1)
    reader = latest_reader(mesh, ["origin"])
    mesh.run(2)
    assert updates(reader) == [("scene", 900_001)]
    assert mesh.body_bytes() == 900_001


@pytest.mark.parametrize("is_reader", [True, False])
def test_a_pace_gives_one_update_of_a_name_in_each_interval_and_ends_on_the_newest(mesh, is_reader):
    origin, plant = mesh.site("origin"), Plant(mesh, 2, names=10)
    near, _ = (mesh.site(name, peers=["origin"]) for name in ("near", "far"))
    thin = mesh.site("thin", "plant every=2s", peers=["near", "far"], is_reader=is_reader)
    mesh.run(1)
    plant.update(origin, 250, every=0.02)
    near.crash()
    plant.update(origin, 250, every=0.02)
    mesh.run(3)
    assert dict(updates(thin)) == dict(plant.updates)
    for name in dict(plant.updates):
        times = [moment for each, _, moment in timed_updates(thin) if each == name]
        assert len(times) >= 4
        assert all(later - earlier > 1.9 for earlier, later in pairwise(times))
    assert not thin.refusals


def test_a_pace_ends_on_the_newest_after_a_restart(mesh):
    origin, plant = mesh.site("origin"), Plant(mesh, 3)
    thin = mesh.site("thin", "plant every=1m", peers=["origin"])
    mesh.run(1)
    plant.update(origin, 100, every=0.1)
    thin.crash()
    thin.start()
    mesh.run(2)
    assert dict(updates(thin)) == dict(plant.updates)
    assert len(updates(thin)) == len(set(updates(thin))) <= 2 * plant.names
