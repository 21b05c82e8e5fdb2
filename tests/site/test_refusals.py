"""Whatever is refused is refused with a named reason, in the log and in the status."""

import sys

import pytest

from relay.demo import sandbox as sandboxes
from tests.cli.harness import (
    chain,
    held,
    insert,
    invite,
    relay,
    start_reader,
    status,
    wait_for_count,
    wait_for_link,
    wait_for_refusal,
)

FORGETS_ITS_RIGHTS = """
from relay.trust.passes import Pass
Pass.may_publish = lambda *_: True
"""
CORRUPTS_WHAT_IT_SEALS = """
from relay.trust.network import Network
seal = Network.seal
def corrupted(*arguments):
    bundle = seal(*arguments)
    bundle.bodies = bytes(bundle.bodies).replace(b"calm", b"gale")
    return bundle
Network.seal = corrupted
"""


def start_with_fault(site, fault):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sandboxes, "RELAY", (sys.executable, "-c", f"{fault}\nimport relay.__main__"))
        site.start()


def test_a_stranger(sandbox):
    home, stranger = sandbox.site("home"), sandbox.site("stranger")
    sandbox.start()
    insert(home, "wx.text", "secret", b"for members")
    relay("peer", "add", home.address, site=stranger)

    assert "share no network" in wait_for_refusal(home, "stranger")
    wait_for_refusal(stranger, "stranger")
    assert [peer["state"] for peer in status(stranger)["peers"]] == ["refused"]
    assert b"invitation" in relay("status", site=stranger, ok=False).stdout
    assert held(stranger) == []


def test_a_revoked_site_and_its_reader(sandbox):
    root, middle, leaf = chain(sandbox, "root", "middle", "leaf", publish="*")
    invitation = invite(root, "laptop")
    reader = start_reader(sandbox, invitation)
    insert(root, "wx.text", "before", b"1")
    wait_for_count(1, leaf)
    reader.wait_for(1)

    assert "Revoked 1 invitation" in relay("revoke", "leaf", site=root).said
    assert "leaf" in wait_for_refusal(middle, "revoked")
    wait_for_refusal(leaf, "revoked")
    assert "revoked" in relay("insert", "-g", "wx.text", "-", site=leaf, ok=False).said

    relay("revoke", "laptop", site=root)
    assert reader.process.wait(30) == 1
    assert "was revoked" in reader.log_file.read_text().splitlines()[-1]
    assert "was revoked" in relay("read", invitation, "--once", ok=False).said

    insert(root, "wx.text", "after", b"2")
    wait_for_count(2, middle)
    assert leaf.count() == 1

    relay("join", invite(root, "leaf"), site=leaf)
    wait_for_count(2, leaf)


def test_a_product_outside_its_origins_rights(sandbox):
    root, member = sandbox.site("root"), sandbox.site("member")
    relay("join", invite(root, "member", "--publish", "wx.mesonet.*"), site=member)
    said = relay("insert", "-g", "wx.warnings", "-", site=member, ok=False).said
    assert "may not publish to wx.warnings" in said

    root.start(wait=False)
    start_with_fault(member, FORGETS_ITS_RIGHTS)
    wait_for_link(member, "root")
    insert(member, "wx.warnings", "hoax", b"1")
    insert(member, "wx.mesonet.a", "reading", b"2")

    assert "member may not publish to wx.warnings" in wait_for_refusal(root, "no-right")
    wait_for_count(1, root)
    assert held(root) == [("wx.mesonet.a", "reading", b"2")]


def test_a_tampered_bundle(sandbox):
    root, member = sandbox.site("root"), sandbox.site("member")
    member.join(root.invite("member"))
    member.start(wait=False)
    start_with_fault(root, CORRUPTS_WHAT_IT_SEALS)
    insert(root, "wx.text", "forecast", b"calm")
    member.wait_until_running()

    assert "wx.text" in wait_for_refusal(member, "tampered")
    assert held(member) == []


def test_a_product_too_big_for_one_queue_holds_up_nothing_else(sandbox):
    root, small = sandbox.site("root"), sandbox.site("small", queue_size="2MB")
    small.join(root.invite("small"))
    sandbox.start()
    insert(root, "wx.model", "huge", bytes(5_000_000))
    insert(root, "wx.model", "next", b"fits")

    assert "queue_size" in wait_for_refusal(small, "too-big")
    wait_for_count(1, small)
    assert held(small) == [("wx.model", "next", b"fits")]
    own = ("insert", "--network", "small", "-g", "wx.model", "-")
    assert "queue_size" in relay(*own, input=bytes(5_000_000), site=small, ok=False).said


def test_nobody_learns_of_a_group_without_the_right_to_read_it(hub, group):
    insert(hub, f"{group}.open", "public", b"1")
    secret = insert(hub, f"{group}.closed", "private", b"2")
    invitation = invite(hub, "guest", "--read", f"{group}.open")

    listed = relay("read", invitation, "--once")
    assert b"public" in listed.stdout
    assert b"private" not in listed.stdout
    assert "closed" not in listed.said
    assert "may not read" in relay("fetch", secret["id"], "--invitation", invitation, ok=False).said
    assert "selects nothing" in relay("read", invitation, f"{group}.closed", ok=False).said
