import json
import signal

from relay.demo.sandbox import wait_until
from relay.local.inlet import Inlet
from tests.cli.harness import files_in, held, make_files, relay, status, wait_for_count


def test_a_cut_off_source_spools_sends_and_then_deletes(sandbox, tmp_path):
    centre, ship = sandbox.site("centre"), sandbox.site("ship", queue_size="2MB")
    ship.join(centre.invite("ship", publish="*"))
    contents = make_files(tmp_path / "stopped", [40_000] * 100 + [600_000])
    relay("insert", "-g", "wx.ship", tmp_path / "stopped", site=ship)
    ship.start()
    contents |= make_files(tmp_path / "running", [600_000] + [40_000] * 100, seed=1)
    relay("insert", "-g", "wx.ship", tmp_path / "running", site=ship)
    assert status(ship)["queue"]["spooled"] > 6_000_000
    ship.stop(signal.SIGKILL)

    sandbox.start()
    wait_for_count(len(contents), centre)
    assert held(centre) == [("wx.ship", name, data) for name, data in contents.items()]
    wait_until(lambda: not status(ship)["queue"]["spooled"], "the spool to go", timeout=60, interval=1)
    assert not any(files_in(ship.directory / "spool").values())


def test_a_full_spool_fails_the_insert_and_keeps_what_was_acknowledged(sandbox, tmp_path):
    centre, ship = sandbox.site("centre"), sandbox.site("ship", queue_size="2MB", spool_size="2MB")
    ship.join(centre.invite("ship", publish="*"))
    contents = make_files(tmp_path / "files", [100_000] * 100)
    done = relay("insert", "-g", "wx.ship", tmp_path / "files", "--json", site=ship, ok=False)
    assert "spool_size" in done.said
    acknowledged = [json.loads(line)["name"] for line in done.stdout.splitlines()]
    assert 0 < len(acknowledged) < 100

    sandbox.start()
    wait_for_count(len(acknowledged), centre)
    assert held(centre)[: len(acknowledged)] == [("wx.ship", name, contents[name]) for name in acknowledged]


class Gateway(Inlet):
    def _is_relaying(self):
        return True


def test_what_a_gateway_relays_is_not_held_up_by_an_absent_peer(sandbox):
    site = sandbox.site("gateway", queue_size="2MB", spool_size="1MB")
    site.join(sandbox.site("absent").invite("gateway", publish="*"))
    site.start()
    with Gateway(site.directory) as gateway:
        for number in range(30):
            gateway.publish("idd.exp", str(number), bytes(200_000 + number * 10_000))
    assert site.count() == 30
    assert not list(site.directory.glob("spool/owed/*"))


def test_what_a_gateway_relays_to_a_shadow_stays_there(sandbox):
    site = sandbox.site("shadow", shadow=True)
    site.join(sandbox.site("live").invite("shadow", publish="*"))
    site.start()
    with Gateway(site.directory) as gateway:
        gateway.publish("idd.exp", "from an LDM", b"")
    assert list(gateway.networks) == ["shadow"]
