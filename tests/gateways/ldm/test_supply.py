"""Reading straight from an LDM, with no site."""

import os
import socket
from functools import partial

import pytest

import relay
from relay.consumer import Products
from relay.errors import RelayError
from relay.gateways.ldm.marks import MARKS_FILE, load_marks
from relay.gateways.ldm.supply import LdmSupply
from relay.subscriptions.parsing import parse_subscription
from tests.cli import harness
from tests.gateways.ldm.wire import LOOPBACK, Upstream, made


def read(address, patterns="*", *, follow=False, **options):
    return relay.subscribe(patterns, invitation=f"ldm://{address}", follow=follow, **options)


def radar(site, data=None):
    return made(f"L2-BZIP2/{site}/20270102070000/1/1/S/V06/0", data, "NEXRAD2")


def test_it_asks_for_little_and_hands_out_what_the_patterns_select():
    info, data = radar("KTLX", os.urandom(5_000_000))
    with Upstream(made("L2-BZIP2/KINX/ktlx", feed="NEXRAD2"), (info, data)) as upstream:
        (product,) = read(upstream.address, "idd.nexrad2.ktlx", since=100.0)
        asked = upstream.requests[0][0]
    assert (str(asked), asked.start) == ("NEXRAD2 ([Kk][Tt][Ll][Xx])", 100.0)
    assert (product.group, product.name.encode()) == ("idd.nexrad2.ktlx", info.identifier)
    assert product.data == product.data == data
    assert product.created == pytest.approx(info.created, abs=1e-6)
    assert product.attributes["ldm.signature"] == info.signature.hex()


def test_it_resumes_after_what_was_dealt_with(tmp_path):
    with Upstream(*(made(str(number), bytes(100_000)) for number in range(200))) as upstream:
        with read(upstream.address, resume=tmp_path) as products:
            assert [next(products).name for _ in range(2)] == ["0", "1"]
            with pytest.raises(RelayError, match="Another reader"):
                read(upstream.address, resume=tmp_path)
        with pytest.raises(ZeroDivisionError), read(upstream.address, resume=tmp_path) as products:
            assert next(products).name == "2"
            raise ZeroDivisionError
        rest = [each.name for each in read(upstream.address, resume=tmp_path)]
    assert rest == [str(number) for number in range(2, 200)]


def test_an_ldm_that_has_lost_the_last_product_is_reported_as_a_gap(tmp_path, caplog):
    with Upstream(made("0"), made("1")) as upstream:
        resumed = partial(read, upstream.address, "idd.exp", resume=tmp_path)
        assert [each.name for each in resumed()] == ["0", "1"]
        upstream.products[:] = [upstream.products[-1], made("2")]
        caplog.clear()
        assert [each.name for each in resumed()] == ["2"]
        assert "gap" not in caplog.text
        upstream.products[:] = [made("4")]
        assert [each.name for each in resumed()] == ["4"]
        assert "gap: " in caplog.text


def test_what_was_done_is_made_durable_before_the_place_is_saved(tmp_path):
    def sync():
        saved.extend(each.signature for each in load_marks(tmp_path / MARKS_FILE).values())

    saved = []
    with Upstream(made("only")) as upstream:
        supply = LdmSupply(
            f"ldm://{upstream.address}", parse_subscription("*"), directory=tmp_path, sync=sync
        )
        assert [each.name for each in Products(supply, follow=False)] == ["only"]
    assert saved == [None]


def test_relay_read_keeps_files_and_resumes(tmp_path):
    with Upstream(made("../first"), radar("KTLX")) as upstream:
        command = "read", f"LDM://{upstream.address}/", "idd.exp", "--once", "--to", tmp_path / "data"
        assert [each["name"] for each in harness.rows(*command)] == ["../first"]
        upstream.products.append(made("second"))
        assert [each["name"] for each in harness.rows(*command)] == ["second"]
    assert sorted(harness.files_in(tmp_path / "data/idd.exp").values()) == [b"../first", b"second"]


def test_it_follows_across_a_lost_connection():
    with Upstream(made("before")) as upstream, read(upstream.address, follow=True) as products:
        assert next(products).name == "before"
        upstream.hang_up()
        upstream.products.append(made("after"))
        assert next(products).name == "after"


def test_an_ldm_with_nothing_to_send_is_caught_up_with(monkeypatch):
    monkeypatch.setattr("relay.limits.LDM_QUIET", 0.1)
    with Upstream() as upstream:
        assert list(read(upstream.address)) == []


def test_mistakes_are_named():
    with pytest.raises(RelayError, match="not a host"):
        read("a b")
    with pytest.raises(RelayError, match="newest of each name"):
        read(LOOPBACK, latest=True)
    with socket.socket() as closed, pytest.raises(RelayError, match=r"connection refused\. Check the name"):
        closed.bind((LOOPBACK, 0))
        next(read(f"{LOOPBACK}:{closed.getsockname()[1]}"))
