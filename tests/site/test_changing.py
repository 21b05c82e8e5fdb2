"""A running site is changed under a steady flow of products, and its reader misses none."""

import signal
import threading
import time
from contextlib import contextmanager
from itertools import count

import pytest

import relay as api
from relay.demo.sandbox import wait_until
from relay.site.credentials import load_credentials
from tests.cli import harness
from tests.cli.harness import held, insert, wait_for_count, wait_for_link
from tests.cli.inline import relay


@pytest.fixture
def pair(sandbox):
    root, site = sandbox.site("root"), sandbox.site("site", queue_size="4MB")
    site.invitation = root.invite("site", publish="*", lifetime=600, may_invite=True)
    site.join(site.invitation)
    sandbox.start()
    wait_for_link(site, "root")
    return root, site


@contextmanager
def flowing(origin, receiver):
    sent, stop = [], threading.Event()

    def publish():
        with api.Publisher(origin.directory) as publisher:
            for number in count():
                sent.append(publisher.publish("wx", f"{origin.name} {number}", bytes(500)).name)
                if stop.wait(0.005):
                    return

    def flow_on():
        goal = len(sent) + 5
        wait_until(lambda: len(sent) > goal, "more products")

    with api.subscribe("wx", site=receiver.directory, since=time.time()) as products:
        thread = threading.Thread(target=publish)
        thread.start()
        try:
            flow_on()
            yield
            flow_on()
        finally:
            stop.set()
            thread.join()
        assert sorted(next(products).name for _ in sent) == sorted(sent)
    assert [name for _, name, _ in held(receiver, "wx")].count(sent[-1]) == 1


def test_the_queue_the_port_and_the_subscription_change_without_ending_a_link(sandbox, pair):
    root, site = pair
    moved = sandbox.free_address()
    with flowing(root, site):
        site.configure(queue_size="9MB", listen=moved, want="wx,sat.*")
        wait_until(lambda: "the queue now has 9 MB" in site.log_file.read_text(), "the resize")
    assert "unlinked" not in site.log_file.read_text()
    assert b"root 0" in harness.relay("read", str(site.invite("reader")), "--once").stdout
    with pytest.raises(api.RelayError, match="Cannot listen"):
        site.configure(listen=root.address, queue_size="2MB")
    assert not (site.directory / "queue.resizing").exists()
    assert site.status()["listen"] == moved


def test_a_renewal_reaches_its_holder_and_those_it_invited(pair):
    root, site = pair
    before = load_credentials(site.site).passes[1]
    with flowing(site, root):
        assert "lasts until" in relay("renew", "site", "--expires", "30d", site=root).said
        wait_until(lambda: load_credentials(site.site).passes[1].expires > before.expires, "the renewal")
    assert site.invite("guest").ticket.expires > time.time() + 3600
    assert "unlinked" not in site.log_file.read_text()
    assert "Only who invited" in relay("renew", "guest", site=root, ok=False).said
    relay("revoke", "guest", site=site)
    assert "revoked guest" in relay("renew", "guest", site=site, ok=False).said


def test_a_reader_whose_invitation_has_expired_is_let_in_once_it_is_renewed(hub, group):
    invitation = str(hub.invite("lapsed", lifetime=0))
    insert(hub, group, "bulletin", b"text")
    assert "expired" in harness.relay("read", invitation, group, "--once", ok=False).said
    relay("renew", "lapsed", site=hub)
    assert b"bulletin" in harness.relay("read", invitation, group, "--once").stdout


def test_keys_change_and_the_old_one_is_shut_out(pair):
    root, site = pair
    old = load_credentials(site.site)
    assert "needs an invitation to root" in relay("rekey", site=site, ok=False).said
    assert "Ask for another" in relay("rekey", str(site.invitation), site=site, ok=False).said
    site.invite("guest")
    with flowing(site, root):
        assert "shuts out guest" in relay("rekey", str(root.invite("site", publish="*")), site=site).said
        relay("rekey", site=root)
    assert load_credentials(site.site).key.public != old.key.public
    with flowing(root, site):
        assert [each.status()["networks"][0]["sites_down"] for each in pair] == [[], []]
        assert "Revoked 1 invitation" in relay("revoke", "site", "--old", site=root).said
    assert load_credentials(root.site).has_revoked(load_credentials(root.site).invited[0])
    served = harness.relay("read", str(root.invite("reader")), "wx", "--once", "--json").stdout
    assert b'"site 0"' in served
    wait_until(lambda: "is revoked" in site.log_file.read_text(), "the revocation")
    assert "the pass of site is revoked" not in site.log_file.read_text()
    site.stop(signal.SIGKILL)
    site.start()
    assert "Give it a new one" in relay("renew", "guest", site=site, ok=False).said
    before = root.count()
    insert(site, "wx", "after", b"")
    wait_for_count(before + 1, root)
