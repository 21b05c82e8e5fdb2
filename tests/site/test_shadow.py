from relay.demo.sandbox import wait_until
from relay.site.config import load_config
from relay.site.credentials import load_credentials
from relay.site.wiring import jobs_of
from tests.cli.harness import held, insert, relay, wait_for_count


def test_a_shadow_takes_a_feed_and_sends_nothing_back(hub, sandbox, group):
    shadow = sandbox.site("shadow")
    invitation = hub.invite("shadow", read=group, publish="*", may_export=True)
    relay("join", str(invitation), "--shadow", site=shadow)
    (shadow.directory / "rules.conf").write_text("ANY\t^(.*)$\tFILE\t-close\t\\1\n")
    shadow.configure(actions={"pqact": "rules.conf"})
    shadow.start()
    insert(hub, group, "live", b"1")
    wait_until((shadow.directory / "data" / "live").exists, "the shadow's rules to act")

    refused = relay("insert", "-g", group, "-n", "test", "-", site=shadow, ok=False)
    assert "is a shadow" in refused.said
    insert(shadow, group, "kept", b"2", "--network", "shadow")
    insert(hub, group, "later", b"3")
    wait_for_count(3, shadow)
    assert [name for _, name, _ in held(hub, group)] == ["live", "later"]
    assert [peer["role"] for peer in hub.status()["peers"] if peer["name"] == "shadow"] == ["reader"]
    assert (shadow.status()["shadow"], shadow.status()["listen"]) == (True, None)

    (shadow.directory / "ldmd.conf").write_text("")
    marked = {"pqact": "rules.conf", "leader_files": "rules.conf"}
    jobs = jobs_of(load_config(shadow.site, {"ldm": {}, "actions": marked}), load_credentials(shadow.site))
    assert {job.name for job in jobs} == {"actions", "ldm"}
    assert [job.orders.exportable for job in jobs if job.name == "ldm"] == [[]]

    shadow.configure(shadow=False)
    insert(shadow, group, "real", b"4")
    wait_until(lambda: len(held(hub, group)) == 3, "a product from the former shadow")
    assert held(hub, group)[-1][1] == "real"
    assert "is in use" in relay("join", str(invitation), "--shadow", site=shadow, ok=False).said


def test_a_replay_at_a_shadow_leaves_out_the_rules_of_a_leader(sandbox):
    site = sandbox.site("shadow")
    insert(site, "wx", "product", b"1")
    for name in ("plain", "marked"):
        (site.directory / name).write_text(f"ANY\t.\tFILE\t-close\t{name}\n")
    site.configure(shadow=True, actions={"pqact": ["plain", "marked"], "leader_files": "marked"})
    relay("pqact", "replay", "wx", "--since", "1h", site=site)
    assert [path.name for path in (site.directory / "data").iterdir()] == ["plain"]
