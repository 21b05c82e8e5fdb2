from relay import limits
from relay.errors import Reason


def newcomers(mesh, count, want="*", prefix="site", **details):
    sites = []
    for number in range(count):
        sites.append(mesh.site(f"{prefix}-{number}", want, peers=None, ms=1 + number % 7, **details))
        mesh.run(0.2)
    return sites


def downstreams(site):
    return sum(not link.dialled for link in site.node.context.links.values())


def test_sites_with_one_invitation_organise_and_outlive_the_inviter(mesh):
    founder = mesh.site("founder", peers=None)
    sites = newcomers(mesh, 10)
    mesh.run(5)
    assert all(len(mesh.peers_of(site)) >= limits.SOURCES for site in sites)
    founder.crash()
    names = mesh.stream(sites[-1], "wx", 20, every=0.1)
    assert all(mesh.names(site) == names for site in sites)
    mesh.run(10)
    assert not any(site.node.directory.is_alive(founder.own.site) for site in sites)


def test_a_full_site_points_newcomers_elsewhere(mesh):
    founder = mesh.site("founder", peers=None, max_downstreams=2)
    sites = newcomers(mesh, 6)
    readers = newcomers(mesh, 3, prefix="reader", is_reader=True)
    mesh.run(5)
    names = mesh.stream(founder, "wx", 3, every=0.2)
    assert downstreams(founder) == 2 and sites[-1].refusals[Reason.FULL]
    assert all(mesh.names(site) == names for site in sites + readers)


def test_a_reader_fails_over_to_another_relay(mesh):
    founder = mesh.site("founder", peers=None)
    origin, _ = newcomers(mesh, 2)
    (reader,) = newcomers(mesh, 1, prefix="reader", is_reader=True)
    before = mesh.stream(origin, "wx", 5, every=0.2, prefix="before")
    founder.crash()
    after = mesh.stream(origin, "wx", 5, every=0.2, prefix="after")
    assert mesh.names(reader) == before + after


def test_a_reader_leaves_a_frozen_relay(mesh):
    founder = mesh.site("founder", peers=None)
    origin, _ = newcomers(mesh, 2)
    (reader,) = newcomers(mesh, 1, prefix="reader", is_reader=True)
    mesh.run(1)
    mesh.freeze(founder)
    names = mesh.stream(origin, "wx", 5)
    assert mesh.run_until(lambda: mesh.names(reader) == names, 3.5 * limits.HEARTBEAT)


def test_narrow_sites_do_not_feed_only_each_other(mesh):
    founder = mesh.site("founder", "founder.*", peers=None)
    narrow = newcomers(mesh, 6, "wx.radar", rights={"publish": ""})
    origin = mesh.site("origin", "nothing", peers=None, rights={"publish": "wx.*"})
    mesh.run(10)
    founder.crash()
    names = mesh.stream(origin, "wx.radar", 3, every=1)
    assert all(mesh.names(site) == names for site in narrow)


def test_the_only_carrier_is_taken_back_as_soon_as_it_returns(mesh):
    mesh.site("founder", "founder.*", peers=None)
    carrier = mesh.site("carrier", "wx", peers=["founder"])
    leaf = mesh.site("leaf", "wx", peers=None, rights={"publish": ""})
    mesh.run(2)
    carrier.crash()
    mesh.run(5)
    carrier.start()
    assert mesh.run_until(lambda: "carrier" in mesh.peers_of(leaf), 3)


def test_a_firewalled_site_publishes_over_the_links_that_it_dials(mesh):
    mesh.site("founder", peers=None)
    sites = newcomers(mesh, 4)
    hidden = mesh.site("hidden", "nothing", peers=None, listens=False)
    mesh.run(3)
    names = mesh.stream(hidden, "wx", 3, every=0.2)
    assert all(mesh.names(site) == names for site in sites) and not downstreams(hidden)


def test_with_discovery_off_only_pinned_peers_are_dialled(mesh):
    mesh.site("founder", peers=None)
    newcomers(mesh, 4)
    pinned = mesh.site("pinned", peers=["site-1"], listens=False)
    mesh.run(10)
    assert mesh.peers_of(pinned) == ["site-1"]


def test_sites_that_dial_each_other_at_once_keep_one_link(mesh):
    one, other = mesh.site("one", peers=["other"]), mesh.site("other", peers=["one"])
    mesh.run(1)
    link = one.node.context.links[other.own.site]
    mesh.run(60)
    assert link.is_open and len(mesh.links()) == 1


def test_the_mesh_grows_together_again_after_a_long_partition(mesh):
    founder = mesh.site("founder", peers=None)
    sites = newcomers(mesh, 9)
    mesh.run(5)
    for site in sites[4:]:
        site.host.partitions.add(1)
    names = mesh.stream(founder, "wx", 3, every=5 * limits.MINUTE / 3)
    for site in sites[4:]:
        site.host.partitions.clear()
    mesh.internet.changed()
    assert mesh.run_until(lambda: all(mesh.names(site) == names for site in sites), 60, step=1)
