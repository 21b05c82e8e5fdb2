"""Downloads and the catalogue."""

import json
import time
from contextlib import closing, suppress
from http.client import IncompleteRead
from pathlib import Path
from random import Random
from urllib.parse import quote

import pytest

from relay import Publisher
from relay.demo.sandbox import wait_until
from relay.limits import CHUNK_BYTES
from relay.queue.entries import Query
from relay.queue.log import Log
from relay.web.access import LOCAL
from relay.web.holdings import Holdings
from tests.cli.harness import rows
from tests.web.client import begin_download, get, get_json, put, wait_for_web, walk, web_site

HOSTILE = '<script>alert(1)</script>\r\nSet-Cookie: x="y"\udcff'


def put_many(site, groups, count, size=1):
    """Some alone in their bundles, and some together."""
    with Publisher(site.directory) as publisher:
        for number in range(count):
            publisher.send(groups[number // 7 % len(groups)], f"Item-{number:04}", bytes(size))
            if number % 11 < 3:
                publisher.flush()


def ids(products):
    return [product["id"] for product in products]


@pytest.mark.parametrize("size", [0, 1, 1000, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES + 17])
def test_any_range_is_that_slice(local, group, size):
    random = Random(size)
    data = random.randbytes(size)
    path = put(local, group, "sweep", data)
    whole, head = get(local, path), get(local, path, method="HEAD")
    assert (whole.status, whole.body) == (200, data)
    assert (head.status, head.body, head.headers["Content-Length"]) == (200, b"", str(size))
    edges = [
        edge for edge in (0, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES, size - 1) if 0 <= edge < size
    ]
    for first in edges + [random.randrange(size) for _ in edges]:
        last = random.choice(
            [first, size + 5, random.randint(first, size), *(e for e in edges if e >= first)]
        )
        part = get(local, path, {"Range": f"bytes={first}-{last}"})
        assert (part.status, part.body) == (206, data[first : last + 1])
        assert part.headers["Content-Range"] == f"bytes {first}-{min(last, size - 1)}/{size}"
        assert get(local, path, {"Range": f"bytes={first}-"}).body == data[first:]
        assert get(local, path, {"Range": f"bytes=-{first + 1}"}).body == data[-first - 1 :]
    beyond = get(local, path, {"Range": f"bytes={size}-"})
    assert (beyond.status, beyond.headers["Content-Range"]) == (416, f"bytes */{size}")


def test_conditions_and_odd_ranges(local, group):
    path = put(local, group, "text", b"0123456789")
    tag = get(local, path).headers["ETag"]
    assert get(local, path, {"If-None-Match": tag}).status == 304
    assert get(local, path, {"Range": "bytes=2-3", "If-Range": tag}).body == b"23"
    assert get(local, path, {"Range": "bytes=2-3", "If-Range": '"other"'}).body == b"0123456789"
    for odd in ("bytes=5-2", "bytes=0-1,4-5", "lines=1-2", "bytes=-", f"bytes={'9' * 5000}-"):
        answer = get(local, path, {"Range": odd})
        assert (answer.status, answer.body) == (200, b"0123456789")


def test_a_product_is_never_a_page_and_its_name_never_a_header(local, group):
    answer = get(local, put(local, group, HOSTILE, b"<html><script>alert(1)</script>"))
    assert answer.headers["Content-Type"] == "application/octet-stream"
    assert answer.headers["Content-Disposition"] == "attachment"
    assert answer.headers["X-Content-Type-Options"] == "nosniff"
    assert answer.headers["Content-Security-Policy"].startswith("sandbox")
    assert "alert" not in str(answer.headers)
    assert get_json(local, f"/products?group={group}")["products"] == rows("ls", group, site=local)


def test_a_product_with_a_key_is_found_with_its_group_or_without(local, group):
    with Publisher(local.directory) as publisher:
        path = f"/products/{publisher.publish(group, 'keyed', b'data', key=b'key').id}"
    for _remembered in False, True:
        assert get(local, f"{path}?group=another").status == 404
        assert get(local, f"{path}?group={group.upper()}").body == get(local, path).body == b"data"


def test_what_is_not_there(local):
    assert "no such product" in get(local, f"/products/{'0' * 32}").text
    for path in (f"/products/{'0' * 32}", "/products/12", "/page/../work.py", "/page/%2e%2e%2fwork.py", "/x"):
        assert get(local, path).status == 404
    assert get(local, "/products", method="POST").status == 405


def test_pages_list_everything_once_from_either_end(local, group):
    put_many(local, [f"{group}.a", f"{group}.b"], 150)
    listed = rows("ls", f"{group}.*", site=local)
    for limit in (4, 150, 1000):
        query = f"products?group={group}.*&limit={limit}"
        assert ids(walk(local, query)[0]) == ids(listed)[::-1]
        found, following = walk(local, f"{query}&order=oldest")
        assert ids(found) == ids(listed)
    put(local, f"{group}.a", "news", b"")
    assert [product["name"] for product in walk(local, following)[0]] == ["news"]


def test_filters(local, group):
    put_many(local, [f"{group}.a", f"{group}.b"], 30)
    between = time.time()
    put(local, f"{group}.a", "later <b>", b"")

    def names(query):
        return sorted(each["name"] for each in walk(local, f"products?group={group}.*{query}")[0])

    assert names("&name=iTEM-001") == [f"Item-{number:04}" for number in range(10, 20)]
    assert len(names(f",!{group}.a")) == 14
    assert names(f"&since={between}") == names(f"&name={quote(' <B')}") == ["later <b>"]
    assert len(names(f"&until={between}")) == 30


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("grop=wx", "not a parameter"),
        ("group=wx..a", "No group can match"),
        ("since=yesterday", "not a time"),
        ("since=1m&until=1h", "Swap"),
        ("limit=0", "from 1 to"),
        ("limit=%C2%B2", "from 1 to"),
        ("order=up", "newest or oldest"),
        ("cursor=-1", "last answer"),
        (f"name={'x' * 2000}", "at most"),
    ],
)
def test_a_bad_search_says_why(local, query, words):
    answer = get(local, f"/products?{query}")
    assert answer.status == 400
    assert words in answer.text


def test_the_archive_is_served_and_an_overtaken_download_is_cut_short(sandbox):
    site = web_site(sandbox, "keeper", queue_size="40MB")
    site.configure(archive={"groups": "kept.*", "max_age": "1d"})
    site.start()
    wait_for_web(site)
    put_many(site, ["kept.a"], 40)
    large = Random(1).randbytes(2 * CHUNK_BYTES + 5)
    kept, doomed = put(site, "kept.b", "large", large), put(site, "passing", "doomed", bytes(16_000_000))
    slow = begin_download(site, doomed)

    end, cursor = Log(site.directory).ring.head, site.directory / "cursors" / "worker.archive.v1"
    wait_until(lambda: cursor.exists() and json.loads(cursor.read_bytes())[0] >= end, "the archiver")
    put_many(site, ["passing"], 200, 220_000)
    wait_until(lambda: Log(site.directory).seek(0).position >= end, "the spool to be released")
    put(site, "kept.a", "recent", b"")

    assert get(site, kept).body == large
    assert get(site, kept, {"Range": f"bytes={CHUNK_BYTES + 3}-"}).body == large[CHUNK_BYTES + 3 :]
    listed = ids(rows("ls", "kept.*", site=site))
    assert len(listed) == 42
    assert ids(walk(site, "products?group=kept.*&limit=9")[0]) == listed[::-1]
    assert ids(walk(site, "products?group=kept.*&limit=9&order=oldest")[0]) == listed
    with pytest.raises(IncompleteRead):
        slow.read()
    assert get(site, doomed).status == 404

    site.configure(queue_size="2MB")
    wait_until(lambda: "the queue now has 2 MB" in site.log_file.read_text(), "the resize")
    descriptors = Path(f"/proc/{site.status()['workers']['web']['pid']}/fd")

    def is_freed():
        with suppress(FileNotFoundError):
            old = [each for each in descriptors.iterdir() if each.readlink().name == "queue (deleted)"]
            return all(each.stat().st_size <= 4096 for each in old)

    wait_until(is_freed, "the old queue's disk to be freed")
    assert get(site, kept).body == large


async def test_a_place_that_was_noted_in_a_replaced_queue_gives_no_other_product(local, group):
    product_id = bytes.fromhex(put(local, group, "x", b"content").rpartition("/")[2])
    holdings = Holdings(local.directory)
    log, found = await holdings.find(Query(product_id), LOCAL)
    with closing(log):
        holdings.remember(bytes(16), found.record.position, found.place)
        assert (await holdings.find(Query(bytes(16), group), LOCAL))[1] is None
