"""Real daemons with the gateway, between scripted LDMs."""

import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import pytest

import relay
from relay.demo.sandbox import wait_until
from relay.errors import Refusal, RelayError
from relay.gateways.ldm import client
from relay.gateways.ldm.marks import MARKS_FILE, load_marks
from relay.gateways.ldm.protocol.messages import ALTERNATE, PRIMARY
from relay.subscriptions.feedtypes import EXP
from tests.conftest import checked_sandbox
from tests.gateways.ldm.wire import LOOPBACK, OPEN, Gateway, Upstream, made, wanted

RADAR = "L2-BZIP2/KTLX/20270102070000/1/1/S/V06/0"


def names(products):
    return [info.identifier.decode() for info, _ in products]


def saved_signatures(gateway):
    return [each.signature for each in load_marks(gateway.site.directory / MARKS_FILE).values()]


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [each.result() for each in [pool.submit(call) for call in calls]]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """Tests share it, and each keeps to its own feedtype or names."""
    conf = (
        "ALLOW GPS ^127 ^open secret",
        "ALLOW ANY-WSI ^127",
        "ACCEPT ANY-SPARE .* ^127",
        "ACCEPT SPARE ^ok ^127",
    )
    with checked_sandbox(tmp_path_factory.mktemp("gateway")) as sandbox:
        table = {"export": "idd.*,shared.*", "publish": "idd.*,!idd.fsl5"}
        gateway = Gateway(sandbox, "gateway", *conf, ldm=table)
        sandbox.start()
        yield gateway.listening()


def test_every_manner_of_feed_gets_the_same_headers_and_bytes(gateway):
    sizes = [0, 1, 262_144, 262_145, 5_000_001]
    products = [made(f"caf\xe9 {size}", os.urandom(size), "GEM", 2**32 - 1 - size) for size in sizes]
    assert all(gateway.push(*products, products[1]))
    held = gateway.held("idd.gem.*")
    assert [(each.name, each.data) for each in held] == list(
        zip(names(products), dict(products).values(), strict=True)
    )

    def notices():
        with closing(client.notifications(LOOPBACK, gateway.port, wanted("GEM"))) as infos:
            return list(islice(infos, len(sizes)))

    outright, offered, resumed, unknown, notified = together(
        lambda: gateway.pull(5, wanted("GEM")),
        lambda: gateway.pull(5, wanted("GEM"), primary=False),
        lambda: gateway.pull(4, wanted("GEM|WSI", after=products[0][0].signature)),
        lambda: gateway.pull(5, wanted("GEM", after=bytes(16))),
        notices,
    )
    assert outright == offered == unknown and resumed == outright[1:]
    assert notified == [info for info, _ in outright]
    for (info, data), (sent, sent_data) in zip(outright, products, strict=True):
        assert re.fullmatch(rb"src\.example_v_(localhost.*|127\.0\.0\.1)", info.origin)
        assert (info.pack()[:24], info.feedtype, info.sequence) == (
            sent.pack()[:24],
            sent.feedtype,
            sent.sequence,
        )
        assert (info.identifier, data) == (sent.identifier, sent_data)


def test_a_downstream_gets_only_what_is_allowed_exported_and_asked_for(gateway):
    gateway.push(
        made("open old", feed="GPS", created=1000.0),
        *(made(name, feed="GPS") for name in ("closed", "open secret", "open 1")),
    )
    pose = {"ldm.feedtype": "NGRID", "ldm.signature": "00" * 16}
    with relay.Publisher(gateway.site.directory) as publisher:
        publisher.publish("idd.gps", "open " + "x" * 300 + "secret" + "y" * 300, b"")
        publisher.publish("idd.gps", "open 2", b"")
        publisher.publish("private.notes", "own private", b"private")
        publisher.publish("shared.notes", "own a\0b", b"posing", attributes=pose)
        publisher.publish("shared.notes", "own " + "n" * 1000 + ".txt", b"long")
    allowed, own, again = together(
        lambda: gateway.pull(2, wanted("ANY", start=2000.0)),
        lambda: gateway.pull(2, wanted("EXP", "^own")),
        lambda: gateway.pull(2, wanted("EXP", "^own")),
    )
    assert names(allowed) == ["open 1", "open 2"]
    assert own == again
    (posing, _), (long, data) = own
    assert (posing.identifier, posing.feedtype, posing.origin) == (b"own a%00b", EXP, b"gateway")
    assert posing.signature != bytes(16)
    assert (len(long.identifier), long.identifier[-5:], data) == (255, b"n.txt", b"long")

    # They come back, as they would from an LDM that also feeds this site.
    gateway.push(*own)
    assert not gateway.held("idd.exp")
    assert gateway.pull(1, wanted("EXP", "^own", after=posing.signature)) == own[1:]


def test_a_signature_that_is_in_two_feeds_resumes_from_the_first(gateway):
    first = made("twin", feed="NPOINT")
    for each in (first, made("between", feed="NPOINT"), made("twin", feed="NGRAPH")):
        gateway.push(each)
    assert names(gateway.pull(2, wanted("NPOINT|NGRAPH", after=first[0].signature))) == ["between", "twin"]


def test_refusals_are_named_and_do_not_end_the_connection(gateway):
    too_big = made("ok but too big for the queue", bytes(60_000_000), "SPARE")
    refused = [made("not published", feed="FSL5"), too_big, made("ok timeless", feed="SPARE", created=-1)]
    with client.delivering(LOOPBACK, gateway.port, wanted()._replace(start=-1.0)) as delivery:
        sent = [
            delivery.send(info, [data])
            for info, data in [*refused, made("no", feed="SPARE"), made("ok", feed="SPARE")]
        ]
    assert sent == [True, True, True, False, True]
    assert [each.name for each in gateway.held("idd.spare,idd.fsl5")] == ["ok"]
    gateway.refusal("no-right", "`publish` in [ldm] leaves out idd.fsl5")
    gateway.refusal("too-big", "queue_size")
    gateway.refusal("malformed", "no creation time")

    with pytest.raises(Refusal, match="does not allow"):
        gateway.pull(1, wanted("WSI"))
    gateway.refusal("no-right", "no ALLOW entry grants it any of WSI")


def test_a_queue_that_grows_under_a_feed_takes_a_larger_product_in_bounded_memory(sandbox):
    gateway = Gateway(sandbox, "gateway", *OPEN, queue_size="4MB")
    sandbox.start()
    gateway.listening().push(made("before"))
    product, status = made("large", bytes(150_000_001)), Path(f"/proc/{gateway.status()['pid']}/status")
    with closing(client.products(LOOPBACK, gateway.port, wanted(), patience=20)) as products:
        assert next(products)[1] == b"before"
        gateway.site.configure(queue_size="200MB")
        wait_until(lambda: "the queue now has 200 MB" in gateway.site.log_file.read_text(), "the resize")
        gateway.push(product)
        assert int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) < 100_000
        with next(products)[1] as body:
            assert body.read() == product[1]
        assert int(re.search(r"RssAnon:\s*(\d+)", status.read_text())[1]) < 100_000


def test_idle_and_garbled_connections_do_not_hold_up_others(gateway):
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection((LOOPBACK, gateway.port))) for _ in range(20)]
        idle[0].sendall(b"GET / HTTP/1.1\r\n\r\n" * 1000)
        gateway.refusal("malformed", "not LDM's protocol")
        assert gateway.push(made("meanwhile", feed="FSL4")) == [True]


def test_a_feed_resumes_after_a_reclass_a_reload_a_stop_and_a_kill(sandbox):
    products = [made(f"grid {number}", feed="NGRID") for number in range(4)]
    with Upstream(products[0], made("not asked for", feed="GPS"), grants="NGRID") as upstream:
        request = f"REQUEST NGRID|EXP .* {upstream.address}"
        gateway = Gateway(sandbox, "gateway", request, "ALLOW ANY ^10")
        sandbox.start()
        gateway.refusal("no-right", "'not asked for', which was not requested")
        (peer,) = wait_until(
            lambda: [each for each in gateway.peers() if each["state"] == "up"], "the status"
        )
        assert (peer["role"], peer["problem"]) == ("upstream", "it grants only NGRID .*")

        with pytest.raises(Refusal):
            gateway.pull(1, wanted())
        gateway.refusal("stranger")
        with pytest.raises(RelayError, match=r"gateway\.conf:2: .*Did you mean ALLOW"):
            gateway.reload(request, "ALOW ANY ^127 .*")
        gateway.reload(request, *OPEN)
        upstream.products.append(products[1])
        assert names(wait_until(lambda: pulled(gateway, 2), "the reload")) == ["grid 0", "grid 1"]
        assert len(upstream.requests) == 2

        for number, how in ((2, signal.SIGTERM), (3, signal.SIGKILL)):
            last = products[number - 1][0].signature
            wait_until(lambda last=last: saved_signatures(gateway) == [last], "the mark")
            gateway.site.stop(how)
            gateway.site.end_workers()
            wait_until(lambda: not upstream.is_connected, "the upstream to notice")
            upstream.products.append(products[number])
            gateway.site.start()
            gateway.await_names([f"grid {number}"])
            before = upstream.products[-3][0].signature
            assert [asked.after for asked, _ in upstream.requests[-2:]] == [before, before]
        assert upstream.sent[3:] == ["grid 1", "grid 2", "grid 2", "grid 3"]
        assert "gap" not in gateway.site.status()["refusals"]
        assert [each.name for each in gateway.held()] == names(products)


def pulled(gateway, count):
    try:
        return gateway.pull(count, wanted())
    except RelayError:
        return None


def test_the_mark_waits_while_the_site_cannot_store(sandbox):
    products = [made("first"), made("second")]
    with Upstream(*products) as upstream:
        gateway = Gateway(sandbox, "gateway", f"REQUEST EXP .* {upstream.address}", ldm={"network": "absent"})
        sandbox.start()
        wait_until(lambda: len(upstream.requests) > 1, "another try")
        assert [asked.after for asked, _ in upstream.requests[:2]] == [None, None]
        assert "cannot take its products for now" in gateway.site.log_file.read_text()
        gateway.site.configure(ldm=gateway.table | {"network": "gateway"})
        gateway.await_names(names(products))


def test_an_alternate_fills_in_and_takes_over(sandbox):
    both, late = made("both"), made("only the alternate has it")
    with Upstream(both) as first, Upstream() as second:
        gateway = Gateway(sandbox, "gateway", *(f"REQUEST EXP .* {each.address}" for each in (first, second)))
        sandbox.start()
        gateway.await_names(["both"])
        second.products += [made("both", created=both[0].created), late]
        gateway.await_names(names([late]))
        assert [mode for each in (first, second) for _, mode in each.requests] == [PRIMARY, ALTERNATE]
        first.close()
        wait_until(lambda: second.requests[1:], "the switch")
        assert (second.requests[1][0].after, second.requests[1][1]) == (both[0].signature, PRIMARY)
        wait_until(lambda: [each["state"] for each in gateway.peers()] == ["down", "up"], "the status")
        assert [each.name for each in gateway.held()] == names([both, late])


def test_gateways_collapse_loops_end_and_rights_hold(sandbox, tmp_path):
    (tmp_path / "own.groups").write_text("NEXRAD2 mine .*\n")
    radar, text = made(RADAR, feed="NEXRAD2"), made("text", feed="NTEXT")
    hub = Gateway(sandbox, "hub", *OPEN)
    # It feeds on the hub as an LDM would, and gives all of it back through the mesh.
    loop = Gateway(
        sandbox,
        "loop",
        *OPEN,
        f"REQUEST ANY .* {LOOPBACK}:{hub.port}",
        ldm={"groups": str(tmp_path / "own.groups")},
    )
    narrow = Gateway(sandbox, "narrow", *OPEN)
    loop.site.join(hub.site.invite("loop", publish="idd.*", may_export=True))
    narrow.site.join(hub.site.invite("narrow", publish="idd.nexrad2.ktlx"), "idd.ntext.*")
    hub.write(*OPEN, f"REQUEST ANY .* {LOOPBACK}:{loop.port}")
    sandbox.start()
    together(lambda: hub.listening().push(radar, text), lambda: loop.listening().push(radar))

    narrow.listening().push(made(RADAR, b"not all of the feed is its to publish", "NEXRAD2"))
    narrow.refusal("no-right", "may not publish to idd.nexrad2.*")
    narrow.await_names(["text"])
    with relay.Publisher(narrow.site.directory, network="narrow") as publisher:
        publisher.publish("idd.ntext.own", "its own", b"")
    assert names(narrow.pull(1, wanted())) == ["its own"]  # Its pass does not let it export the hub's.

    for each in (hub, loop):
        wait_until(lambda each=each: any(saved_signatures(each)), "a whole round")
    for each in (hub, loop):
        assert sorted(product.name for product in each.held()) == [RADAR, "text"]


def test_a_downstream_that_stalls_gets_a_reported_gap_and_goes_on(sandbox):
    gateway = Gateway(sandbox, "gateway", *OPEN, queue_size="4MB", spool_size="2MB")
    sandbox.start()
    first = made("first")
    gateway.listening().push(first)
    with closing(client.products(LOOPBACK, gateway.port, wanted(), patience=20)) as products:
        received = [next(products)]
        gateway.push(*(made(f"{number:03}", bytes(200_000)) for number in range(200)))
        while names(received[-1:]) != ["199"]:
            received.append(next(products))
    assert names(received[1:]) == sorted(set(names(received[1:])))
    assert gateway.refusal("gap", "left the queue")["count"] == 201 - len(received) > 0

    gateway.site.stop()
    gateway.site.start()
    gateway.listening(2).pull(1, wanted(after=first[0].signature))
    gateway.refusal("gap", "the last product that it had is not in the queue")
