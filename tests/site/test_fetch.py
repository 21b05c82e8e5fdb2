"""On-demand products: listed everywhere, and fetched through any number of hops."""

import time
from functools import partial
from random import Random

import pytest
import trio

from relay import Publisher, RelayError, fetch, fetch_async, limits, subscribe
from relay.demo.sandbox import Sandbox, wait_until
from tests.cli.harness import chain, files_in, insert, invite, relay, rows
from tests.torture import LONG

SIZES = [0, 1_000, 1_500_000]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("fetch")) as sandbox:
        wants = ["test.* on-demand\nsized.* on-demand>10KB"] * 3
        yield chain(sandbox, "root", "near", "far", "leaf", wants=wants, queue_size="32MB")


def listed(site, group, count):
    def arrived():
        return len(list(subscribe(group, site=site.directory, follow=False))) >= count

    wait_until(arrived, f"{count} notices")
    return rows("ls", group, site=site)


@pytest.mark.parametrize("size", SIZES)
def test_by_id(sites, group, size, tmp_path):
    root, near, _, leaf = sites
    data = Random(size).randbytes(size)
    product_id = insert(root, group, "run", data)["id"]
    [row] = listed(leaf, group, 1)
    assert (row["id"], row["size"], row["on_demand"]) == (product_id, size, True)
    assert f"relay fetch {product_id}" in relay("cat", product_id, site=leaf, ok=False).said

    assert relay("fetch", product_id, site=leaf).stdout == data
    assert relay("cat", product_id, site=near).stdout == data
    relay("fetch", product_id, "-o", tmp_path / "again", site=leaf)
    assert (tmp_path / "again").read_bytes() == data
    assert len(rows("ls", group, site=leaf)) == 1


@pytest.mark.parametrize(
    ("size", "as_reader"), [(SIZES[1], False), (SIZES[2], True), LONG(SIZES[1], True), LONG(SIZES[2], False)]
)
def test_by_group_name_and_time(sites, group, size, as_reader):
    root, leaf, now = sites[0], sites[-1], time.time()
    old, new = Random(1).randbytes(size), Random(2).randbytes(size)
    with Publisher(root.directory) as publisher:
        receipt = publisher.publish(group, "latest", old, created=now - 600)
        publisher.publish(group, "latest", new, created=now - 60)
    listed(leaf, group, 2)
    how = ("--invitation", str(leaf.invite("reader"))) if as_reader else ("--site", leaf.directory)

    assert relay("fetch", "-g", group, "-n", "latest", "--at", "5m", *how).stdout == old
    assert relay("fetch", "-g", group, "-n", "latest", *how).stdout == new
    assert relay("fetch", receipt.id, *how).stdout == old
    assert "No site" in relay("fetch", "-g", group, "-n", "latest", "--at", "1h", *how, ok=False).said


def test_a_fetch_that_is_turned_away_says_so(sites, monkeypatch):
    monkeypatch.setattr(limits, "FETCHES", 0)
    with pytest.raises(RelayError, match="no room among its 0 fetches"):
        fetch("0" * 32, invitation=str(sites[-1].invite("reader")))


def test_above_a_size(sites, group, tmp_path):
    root, leaf, group = sites[0], sites[-1], f"sized.{group}"
    with Publisher(root.directory) as publisher:
        for name, size in (("small", 100), ("big", 50_000), ("tiny", 1)):
            publisher.send(group, name, bytes(size))
    assert [row["on_demand"] for row in listed(leaf, group, 3)] == [False, True, False]

    read = rows(
        "read", invite(leaf, "reader"), f"{group} on-demand>10KB", "--once", "--to", tmp_path / "data"
    )
    assert [bool(row["file"]) for row in read] == [True, False, True]
    assert files_in(tmp_path / "data") == {f"{group}/small": bytes(100), f"{group}/tiny": bytes(1)}


def test_from_python(sites, group):
    root, leaf = sites[0], sites[-1]
    insert(root, group, "run", b"grid")
    with subscribe(group, site=leaf.directory) as products:
        notice = next(products)
    with pytest.raises(RelayError, match="Only the notice"):
        _ = notice.data
    assert fetch(notice.id, invitation=str(leaf.invite("reader"))).data == b"grid"
    assert trio.run(partial(fetch_async, notice.id, site=leaf.directory)).data == b"grid"
    with pytest.raises(RelayError, match="No site"):
        fetch("0" * 32, site=leaf.directory)
