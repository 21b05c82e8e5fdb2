from relay.peer import messages
from relay.peer.presence import Health, read_member


def summary_of(site, seen_by):
    return seen_by.node.directory.members[site.node.context.network.own.site].presence.summary


def test_any_site_learns_the_paths_in_use_and_no_group(mesh):
    origin, near, _, leaf = mesh.diamond()
    mesh.stream(origin, "hush.hush", 20)
    leaf.node.directory.describe(Health(1, ["quiet"], 3600, 1000, (1, 2, 3)))
    mesh.run(10)
    summary = summary_of(leaf, seen_by=origin)
    assert summary.sources == near.node.context.network.own.stamp
    assert summary.health == Health(1, ["quiet"], 3600, 1000, (1, 2, 3))
    assert not any(b"hush" in each.signed for sent in mesh.sent(messages.Presences) for each in sent.heard)


def test_a_flapping_verdict_is_flooded_only_so_often(mesh):
    mesh.site("origin")
    leaf = mesh.site("leaf", peers=["origin"])
    mesh.run(10)
    mesh.frames.clear()
    for step in range(300):
        leaf.node.directory.describe(Health(step % 3))
        mesh.run(0.1)
    told = [read_member(each.signed) for sent in mesh.sent(messages.Presences, "leaf") for each in sent.heard]
    assert 3 <= len(told) <= 7
