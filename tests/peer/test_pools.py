from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay import limits
from relay.peer import messages
from relay.peer.finished import Finished
from relay.ranges import Ranges

TAG = bytes(16)
BALANCER = "balancer:7388"


class Members:
    """Simulated members, each with a stand-in for the process that runs the leader's rules."""

    def __init__(self, mesh, ranks, **changes):
        self.mesh, self.acting, self.most_at_once = mesh, {}, 0
        self.origin = mesh.site("origin")
        self.sites = {}
        for name, rank in ranks.items():
            site = mesh.add(name, peers=["origin"], pool=tuple(f"{each}:7388" for each in ranks), rank=rank)
            site.settings = replace(site.settings, **changes)
            site.start()
            self.sites[name] = site
        self.run(3)

    def run(self, seconds):
        for _ in range(round(seconds * 10)):
            for name, site in self.sites.items():
                if site.node and not site.host.outages:
                    site.tell(lambda node, name=name: self._attend(name, node))
                else:
                    self.acting[name] = self.acting.get(name) and bool(site.node)
            self.most_at_once = max(self.most_at_once, len(self.leaders))
            self.mesh.run(0.1)

    def _attend(self, name, node):
        self.acting[name] = node.pool.attend(is_acting=bool(self.acting.get(name)))

    @property
    def leaders(self):
        return [name for name, site in self.sites.items() if self.acting.get(name) and not site.host.outages]

    def reader(self, name, seed):
        reader = self.mesh.add(name, is_reader=True)
        reader.settings = replace(reader.settings, seeds=(seed,))
        reader.start()
        return reader


def test_the_highest_rank_leads_and_never_two_at_once(mesh):
    pool = Members(mesh, {"a": 1, "b": 3, "c": 2})
    assert pool.leaders == ["b"]
    pool.sites["b"].tell(lambda node: node.pool.finish([(TAG, [1, 50])]))
    pool.run(0.2)
    pool.sites["b"].crash()
    pool.run(1)
    assert pool.leaders == ["c"]
    pool.sites["c"].tell(lambda node: node.pool.finish([(TAG, [50, 70])]))
    pool.sites["b"].start()
    pool.run(4)
    assert pool.leaders == ["b"]
    assert pool.sites["b"].node.pool.unreported == {TAG: Ranges([1, 70])}
    pool.sites["b"].tell(lambda node: node.balancer.drain())
    pool.run(1)
    assert pool.leaders == ["c"]
    assert pool.most_at_once == 1
    assert not any(site.refusals for site in pool.sites.values())


def test_the_key_breaks_a_tie(mesh):
    pool = Members(mesh, dict.fromkeys("abc", 0))
    assert pool.leaders == [max(pool.sites, key=lambda name: pool.sites[name].own.site)]


def test_a_frozen_leader_is_replaced_and_takes_the_lead_back(mesh):
    pool = Members(mesh, {"a": 2, "b": 1})
    mesh.freeze(pool.sites["a"])
    pool.run(limits.POOL_SILENCE + 0.2)
    assert pool.leaders == ["b"]
    mesh.thaw(pool.sites["a"])
    pool.run(3)
    assert pool.leaders == ["a"]


def test_both_sides_of_a_partition_lead_until_it_heals(mesh):
    pool = Members(mesh, {"a": 2, "b": 1})
    mesh.change = lambda one, other, frame: None if {one, other} == {"a", "b"} else frame
    pool.run(limits.SILENCE + 3)
    assert pool.leaders == ["a", "b"]
    pool.sites["b"].tell(lambda node: node.pool.finish([(TAG, [5, 9])]))
    mesh.change = lambda one, other, frame: frame
    pool.run(20)
    assert pool.leaders == ["a"]
    assert pool.sites["a"].node.pool.finished == {TAG: Ranges([5, 9])}


def test_a_site_is_no_member_on_its_own_word(mesh):
    pool = Members(mesh, {"a": 2, "b": 1})
    other = mesh.site("other", pool=("a:7388",), rank=99)
    pool.run(1)
    other.tell(lambda node: node.pool.attend(is_acting=True))
    for link in other.node.context.links.values():
        link.send(messages.Finished([(TAG, [1, 1000])]))
    pool.run(1)
    assert mesh.sent(messages.Beat, "other", "a")[-1].leading
    assert pool.leaders == ["a"]
    assert not pool.sites["a"].node.pool.finished
    assert not mesh.sent(messages.Beat, "a", "other")


def test_readers_spread_without_a_balancer_and_leave_a_draining_member(mesh):
    pool = Members(mesh, {"a": 2, "b": 1})
    readers = [pool.reader(f"r{number}", "a:7388") for number in range(20)]
    pool.run(40)
    homes = [home for reader in readers for home in mesh.peers_of(reader)]
    assert len(homes) == 20
    assert abs(homes.count("a") - homes.count("b")) <= limits.POOL_IMBALANCE
    pool.sites["a"].tell(lambda node: node.balancer.drain())
    names = mesh.stream(pool.origin, "wx.text", 40, every=0.1)
    assert [mesh.peers_of(reader) for reader in readers] == [["b"]] * 20
    assert all(mesh.names(reader) == names for reader in readers)


def test_a_reader_that_cannot_reach_the_other_member_is_let_in(mesh):
    pool = Members(mesh, {"a": 2, "b": 1})
    del mesh._listeners["b:7388"]
    readers = [pool.reader(f"r{number}", "a:7388") for number in range(6)]
    pool.run(limits.HANDSHAKE_WAIT + 2)
    assert mesh.sent(messages.Referral)
    assert [mesh.peers_of(reader) for reader in readers] == [["a"]] * 6


def test_one_address_may_lead_to_either_member(mesh):
    pool = Members(mesh, {"a": 2, "b": 1}, addresses=(BALANCER,), seeds=(BALANCER,), discover=True)
    mesh._listeners[BALANCER] = pool.sites["a"]
    reader = pool.reader("reader", BALANCER)
    leaf = mesh.site("leaf", peers=["balancer"])
    pool.run(5)
    names = mesh.stream(pool.origin, "wx.text", 5)
    assert not any(link.address == BALANCER for link in pool.sites["b"].node.context.links.values())
    pool.sites["a"].crash()
    names += mesh.stream(pool.origin, "wx.text", 10, prefix="meanwhile")
    mesh._listeners[BALANCER] = pool.sites["b"]
    names += mesh.stream(pool.origin, "wx.text", 25, prefix="after")
    for each in (reader, leaf):
        assert mesh.peers_of(each) == ["b"]
        assert mesh.names(each) == names
    assert not any(site.refusals for site in mesh.sites.values())


def test_a_drain_keeps_the_site_that_has_yet_to_confirm_its_products(mesh):
    origin, leaf = mesh.site("origin"), mesh.site("leaf", peers=["origin"])
    mesh.run(1)
    mesh.change = lambda one, other, frame: None if isinstance(frame.message, messages.Ack) else frame
    mesh.stream(origin, "wx.text", 1)
    origin.tell(lambda node: node.balancer.drain())
    mesh.run(10)
    assert (origin.node.balancer.owed_groups, mesh.peers_of(leaf)) == (["wx.text"], ["origin"])
    mesh.change = lambda one, other, frame: frame
    mesh.run(70)
    assert (origin.node.balancer.owed_groups, mesh.peers_of(leaf)) == ([], [])


def test_a_shadow_is_a_reader_to_its_peers(mesh):
    origin = mesh.site("origin")
    shadow = mesh.add("shadow", shadow=True, listens=False)
    shadow.start()
    mesh.run(1)
    names = mesh.stream(origin, "wx.text", 3)
    mesh.stream(shadow, "wx.text", 3, prefix="test")
    mesh.run(70)
    assert mesh.names(shadow)[:3] == mesh.names(origin) == names
    assert not origin.node.directory.members
    assert not any(hold.is_site for hold in origin.store.holds.values())
    assert not mesh.sent((messages.Have, messages.Push, messages.Presences), "shadow")
    assert not origin.refusals


@pytest.mark.parametrize(
    "message", [messages.Referral("no such:address:"), messages.Finished([(TAG, [9, 1])])]
)
def test_a_bad_message_ends_only_its_link(mesh, message):
    pool = Members(mesh, {"a": 2, "b": 1})
    pool.sites["a"].node.context.links[pool.sites["b"].own.site].send(message)
    pool.run(6)
    assert pool.sites["b"].refusals == {"malformed": 1}
    assert pool.leaders == ["a"]


@settings(max_examples=15)
@given(st.dictionaries(st.binary(min_size=16, max_size=16), st.integers(1, 6000), max_size=4))
def test_pages_carry_all_that_is_finished(counts):
    whole = Finished({tag: Ranges(range(2 * count)) for tag, count in counts.items()})
    sent, heard = Finished({tag: Ranges(each.bounds) for tag, each in whole.items()}), Finished()
    while rows := sent.take_page():
        assert sum(len(bounds) for _, bounds in rows) <= limits.POOL_PAGE_BOUNDS
        heard.add_rows(rows)
    assert heard == whole
