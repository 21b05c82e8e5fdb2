"""Sites and readers that come back to something other than they left."""

import os
import shutil
import time

import relay
from relay.demo.sandbox import wait_until
from relay.site import setup


def publish(site, *products, group="wx.a"):
    with relay.Publisher(site.directory) as publisher:
        for name, data in products:
            publisher.publish(group, name, data)


def listed(site):
    return [(each.name, each.data) for each in relay.subscribe(site=site.directory, follow=False)]


def test_a_backlog_in_which_large_content_returns_to_its_name_arrives_whole(sandbox):
    origin, site = sandbox.site("origin"), sandbox.site("site")
    site.join(origin.invite("site"))
    on, off = os.urandom(600_000), os.urandom(600_000)
    products = [("latest", on), ("latest", off), ("latest", on), ("after", b"x")]
    publish(origin, *products)
    sandbox.start()
    wait_until(lambda: site.count() == 4, "the backlog")
    assert listed(site) == products


def test_a_site_restored_from_a_backup_does_not_reuse_product_numbers(sandbox, tmp_path):
    origin, site = sandbox.site("origin", queue_size="2MB"), sandbox.site("site")
    site.join(origin.invite("site"))
    publish(origin, ("one", b"1"))
    shutil.copytree(origin.directory, tmp_path / "backup")
    saved_at = time.time()
    sandbox.start()
    publish(origin, ("two", b"2"))
    wait_until(lambda: site.count() == 2, "the products")
    origin.stop()
    shutil.rmtree(origin.directory)
    (tmp_path / "backup").rename(origin.directory)
    wait_until(lambda: time.time() > saved_at + 2, "a later epoch")
    publish(origin, ("three", b"3"))
    origin.start()
    wait_until(lambda: site.count() == 3, "the product from the restored site")
    assert [name for name, _ in listed(site)] == ["one", "two", "three"]


def test_a_reader_that_changes_its_subscription_still_reports_what_it_missed(sandbox, tmp_path, caplog):
    site = sandbox.site("site", queue_size="2MB", spool_size="0")
    site.start()
    reading = {"invitation": str(site.invite("reader")), "resume": tmp_path / "state", "follow": False}
    publish(site, ("first", b"1"))
    assert len(list(relay.subscribe("wx.a", **reading))) == 1
    publish(site, *((f"lost {number}", b"x") for number in range(7)))
    publish(site, *((str(number), bytes(200_000)) for number in range(60)), group="bulk")
    assert not list(relay.subscribe("wx.a,wx.b", **reading))
    assert "no peer holds 7 products that site published to wx.a" in caplog.text


def test_a_peer_added_before_joining_is_dialled_in_the_joined_network(sandbox):
    root, other, site = (sandbox.site(name) for name in ("root", "other", "site"))
    other.join(root.invite("other"))
    setup.add_peer(site.site, other.address, None)
    site.join(root.invite("site"))
    sandbox.start(other, site)
    wait_until(lambda: site.linked() == {"other"}, "the link")
    assert not site.status()["refusals"]
