"""`--latest`, a pace, and the comings and goings of sites, between real processes."""

import json
import signal
import threading
from random import Random

import relay as api
from relay.archive.archive import whole_log
from relay.demo.sandbox import wait_until
from tests.cli.harness import relay, rows, wait_for_count, wait_for_link


def test_subscribers_that_start_amid_updates_end_with_the_final_state(sandbox, effort):
    names = effort(30_000, 100_000)
    site, state, started = sandbox.site("plant", queue_size="200MB"), {}, threading.Event()
    site.start()
    invitation, random = str(site.invite("reader")), Random(0)

    def send(publisher, numbers):
        for number in numbers:
            name = f"valve {number}"
            state[name] = state.get(name, 0) + 1
            publisher.send("plant", name, b"%d" % state[name])

    def keep_updating():
        with api.Publisher(site.directory) as publisher:
            while not started.is_set():
                send(publisher, random.sample(range(names), 100))
                publisher.flush()
            send(publisher, random.sample(range(names), 5000))
            publisher.send("plant", "the end", b"0")

    with api.Publisher(site.directory) as publisher:
        send(publisher, [*range(names), *random.sample(range(names), names // 2)])
    updater = threading.Thread(target=keep_updating)
    updater.start()
    sources = [
        api.subscribe(latest=True, invitation=invitation),
        api.subscribe(latest=True, site=site.directory),
    ]
    try:
        firsts = [next(each) for each in sources]
    finally:
        started.set()
        updater.join()
    for products, product in zip(sources, firsts, strict=True):
        seen, count = {}, 0
        with products:
            while product.name != "the end":
                # After its first value, a name skips none and repeats none.
                assert seen.get(product.name, int(product.data) - 1) == int(product.data) - 1
                seen[product.name], count = int(product.data), count + 1
                product = next(products)
        assert seen == state
        assert count <= sum(state.values()) - names // 2


def values(*arguments, **options):
    with api.subscribe(*arguments, follow=False, **options) as products:
        return sorted((each.name, each.data[:3]) for each in products)


def test_the_newest_of_all_origins_outlives_the_queue_and_a_restart(sandbox, tmp_path):
    site, annex = sandbox.site("plant", queue_size="2MB", spool_size="1MB"), sandbox.site("annex")
    site.configure(archive={"latest": "plant", "groups": "plant,log", "max_age": "1h"})
    annex.join(site.invite("annex", "plant", publish="plant"))
    sandbox.start()
    resuming = {"site": site.directory, "resume": "panel", "latest": True}
    assert values("log", **resuming) == []
    with api.Publisher(site.directory) as publisher, api.Publisher(annex.directory) as other:
        steps = [("pump", b"on"), ("fan", b"on"), ("pump", b"off"), ("pump", b"off"), ("pump", b"on")]
        assert [publisher.publish("plant", *each).duplicate for each in steps] == [0, 0, 0, 1, 0]
        publisher.publish("plant", "door", b"old")
        other.publish("plant", "door", b"new")
        for line in b"1", b"2":
            publisher.publish("log", "line", line)
        wait_for_count(8, site)
        archive = whole_log(site.directory).archive
        wait_until(lambda: (archive.summary() or {}).get("products") == 8, "the archive")
        for number in range(60):
            publisher.publish("filler", "same", bytes([number]) * 100_000)
    site.stop(signal.SIGKILL)
    site.start()
    state = [("door", b"new"), ("fan", b"on"), ("pump", b"on")]
    invitation = str(site.invite("reader"))
    assert [row["name"] for row in rows("ls", "--latest", site=site)] == ["fan", "pump", "door", "same"]
    assert values("plant", invitation=invitation, latest=True) == state
    assert values("plant name=^d", invitation=invitation, latest=True) == state[:1]
    assert values("log", **resuming) == [("line", b"2")]
    assert values("log every=1h", invitation=invitation, since="all") == [("line", b"2")]
    read = relay("read", invitation, "--latest", "--once", "--to", tmp_path / "state")
    assert "gap" not in read.said
    files = {path.name: path.read_bytes()[:3] for path in (tmp_path / "state").glob("[!.]*/*")}
    assert files == dict(state) | {"same": bytes([59]) * 3}


def test_births_and_deaths_go_only_to_those_who_name_their_group(sandbox):
    root, site = sandbox.site("root", queue_size="2MB"), sandbox.site("annex", queue_size="2MB")
    site.join(root.invite("annex"))
    sandbox.start()
    wait_for_link(site, "root")
    with api.subscribe("relay.sites", invitation=str(root.invite("watcher")), latest=True) as notes:
        states = []
        for change in (site.stop, site.start, lambda: None):
            note = json.loads(next(notes).data)
            states.append((note["site"], note["state"]))
            change()
    assert states == [("annex", "up"), ("annex", "down"), ("annex", "up")]
    assert (rows("ls", site=root), root.count()) == ([], 0)
    assert [row["name"] for row in rows("ls", "relay.*", "--latest", site=root)] == ["annex"]
    assert "Only relayd" in relay("insert", "-g", "relay.sites", "-", site=root, ok=False).said
