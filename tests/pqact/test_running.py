"""Rules at real sites and readers."""

import os
import signal

from relay import Publisher
from relay.demo.sandbox import wait_until
from tests.cli.harness import relay, rows, wait_for_link
from tests.pqact.acting import content, publish, wait_for, wait_to_outgrow, written


def with_rules(site, rules):
    (site.directory / "pqact.conf").write_text(rules)
    site.configure(actions={"pqact": ["pqact.conf"]})
    return site.directory / "data"


def worker(site):
    return site.status()["workers"]["actions"]


def test_kill_9_skips_nothing_and_repeats_nothing_in_an_appended_file(sandbox):
    site = sandbox.site("site", queue_size="128MB")
    data = with_rules(site, 'ANY\t(.)$\tFILE\t\\1\nANY\t.\tFILE\tall\nANY\t00$\tPIPE\tsh -c "cat >>piped"')
    site.start()
    contents, killed = {}, None
    for turn in range(2):
        pid = wait_until(lambda last=killed: (pid := worker(site)["pid"]) != last and pid, "a worker")
        wait_for(data / "all", before := b"".join(contents.values()))
        batch = {f"{turn}{n:04}": b"%d%04d\n" % (turn, n) * 80 for n in range(10_000)}
        os.kill(pid, signal.SIGSTOP)
        publish(site, batch)
        os.kill(pid, signal.SIGCONT)
        wait_to_outgrow(data / "all", len(before))
        os.kill(killed := pid, signal.SIGKILL)
        contents |= batch
    wait_for(data / "all", b"".join(contents.values()))
    for digit in "0123456789":
        wait_for(data / digit, b"".join(each for name, each in contents.items() if name.endswith(digit)))
    piped = {name.encode() for name in contents if name.endswith("00")}
    wait_until(lambda: piped <= set(content(data / "piped").split()), "the pipe")


def test_a_site_restarts_reloads_reports_and_replays(sandbox, tmp_path):
    site = sandbox.site("site")
    data = with_rules(site, 'ANY\t^a\tPIPE\tsh -c "cat >>piped"\n')
    site.start()
    publish(site, {"a1": b"1", "stray": b"?"})
    wait_for(data / "piped", b"1")
    site.stop()
    publish(site, {"a2": b"2"})
    site.start()
    wait_for(data / "piped", b"12")

    (site.directory / "pqact.conf").write_text("ANY\t(\tFILE\tx\n")
    assert "pqact.conf:1" in relay("reload", site=site, ok=False).said
    site.reload()
    wait_until(lambda: worker(site).get("errors"), "the error")
    publish(site, {"a3\udcfe": b"3"})
    wait_until(lambda: worker(site)["rules"][0]["count"] == 3, "the count")
    wait_for(data / "piped", b"123")
    shown = relay("status", site=site, ok=False).stdout.decode()
    assert all(words in shown for words in ("pqact.conf:1  PIPE  3 products", "a3", "wx.text  stray"))

    with_rules(site, "ANY\t^a\tFILE\tfiled\n")
    wait_until(lambda: not worker(site)["errors"], "the new rules")
    publish(site, {"a4": b"4"})
    wait_for(data / "filed", b"4")
    assert "Replayed 5 products" in relay("pqact", "replay", "--since", "all", site=site).said
    assert content(data / "filed") == b"41234"
    assert rows("pqact", "failures", site=site) == []
    assert "Not all" in relay("pqact", "retry", "7", site=site, ok=False).said


def test_a_radar_volume_is_appended_across_a_mesh_with_a_failover(sandbox, shared):
    source, east, west, campus = (sandbox.site(name) for name in ("source", "east", "west", "campus"))
    for site, peers in ((east, [source]), (west, [source]), (campus, [east, west])):
        site.join(source.invite(site.name), peers=peers)
    data = with_rules(campus, "NEXRAD2\t^L2-BZIP2/(....)/([0-9]{14})\tFILE\tcraft/\\1/\\1_\\2\n")
    sandbox.start()
    wait_for_link(campus, "east", "west")
    wait_for_link(source, "east", "west")
    chunks = sorted((shared / "products/nexrad2/TORD_185").iterdir())
    with Publisher(source.directory) as publisher:
        for number, chunk in enumerate(chunks, 1):
            name = f"L2-BZIP2/TORD/20260811225858/185/{number}/{chunk.name[-1]}/V08/0"
            publisher.publish("idd.nexrad2.tord", name, chunk.read_bytes())
            if number == 25:
                wait_until(campus.count, "a first chunk")
                supplied = {peer["name"]: peer["bytes_received"] for peer in campus.status()["peers"]}
                max(east, west, key=lambda site: supplied.get(site.name, 0)).stop(signal.SIGKILL)
    volume = b"".join(chunk.read_bytes() for chunk in chunks)
    assert volume.startswith(b"AR2V") and chunks[-1].name.endswith("-049-E")
    wait_for(data / "craft/TORD/TORD_20260811225858", volume)
    assert len(written(data)) == 1
