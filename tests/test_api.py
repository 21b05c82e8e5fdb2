import os
import re
import signal
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from random import Random

import pytest
import trio

import relay


@pytest.fixture(params=["site", "invitation"])
def source(request, hub):
    return {"site": hub.directory} if request.param == "site" else {"invitation": str(hub.invite("program"))}


@pytest.fixture
def resuming(source, group, tmp_path):
    return source | {"resume": group if "site" in source else tmp_path / "place"}


def publish(site, group, names, size=10):
    with relay.Publisher(site.directory) as publisher:
        for name in names:
            publisher.send(group, str(name), bytes(size))


def names(*arguments, **options):
    return [product.name for product in relay.subscribe(*arguments, follow=False, **options)]


def test_the_public_names():
    assert all(getattr(relay, name) for name in relay.__all__)
    assert set(relay.__all__) <= set(dir(relay))


def test_a_product_arrives_with_all_its_fields(hub, group, source):
    large, created = os.urandom(1_000_000), time.time() - 60
    with relay.subscribe(group, **source) as products, relay.Publisher(hub.directory) as publisher:
        receipt = publisher.publish(group, "small", b"data", created=created, attributes={"level": 500})
        publisher.publish(group, "large", large)
        first, second = islice(products, 2)
    assert (first.id, first.group, first.name, first.size) == (receipt.id, group, "small", 4)
    assert (first.origin, first.created, first.attributes) == ("hub", created, {"level": 500})
    assert (first.data, second.data, b"".join(second.chunks())) == (b"data", large, large)


async def test_trio(hub, group, source):
    async def produce():
        async with relay.AsyncPublisher(hub.directory) as publisher:
            assert not (await publisher.publish(group, "0", b"")).duplicate
            for number in range(1, 50):
                await publisher.send(group, str(number), b"")

    received = []
    async with trio.open_nursery() as nursery, relay.subscribe_async(group, **source) as products:
        nursery.start_soon(produce)
        async for product in products:
            received.append(product.name)
            if len(received) == 50:
                break
    assert received == [str(number) for number in range(50)]


async def test_sending_under_trio_keeps_order_and_gives_way(hub, group):
    sent = [
        (str(number), bytes(Random(number).choice([0] * 50 + [200_000, 300_000]))) for number in range(600)
    ]
    async with relay.AsyncPublisher(hub.directory) as publisher:
        for name, data in sent:
            await publisher.send(group, name, data)
        with pytest.raises(relay.RelayError, match="too long"):
            await publisher.send(group, "x" * 100_000, b"")
        with trio.CancelScope() as scope:
            scope.cancel()
            await publisher.send(group, "cancelled", b"")
    products = relay.subscribe(group, site=hub.directory, follow=False)
    assert [(each.name, each.data) for each in products] == sent


async def test_cancelling_keeps_the_place(hub, group, resuming):
    publish(hub, group, range(20))
    received = []
    with trio.CancelScope() as scope:
        async with relay.subscribe_async(group, **resuming) as products:
            async for product in products:
                received.append(product.name)
                if product.name == "7":
                    scope.cancel()
    assert received[-1] == "7"
    received += [product.name async for product in relay.subscribe_async(group, follow=False, **resuming)]
    assert received == [str(number) for number in range(20)]


def test_clean_stops_in_mid_bundle_give_each_product_once(hub, group, resuming):
    publish(hub, group, range(30))
    publish(hub, group, ["large"], 600_000)
    publish(hub, group, range(30, 40))
    received = []
    for count in 0, 1, 3, 1, 25, 1, 4:
        with relay.subscribe(group, **resuming) as products:
            received += [product.name for product in islice(products, count)]
    received += names(group, **resuming)
    assert received == [*map(str, range(30)), "large", *map(str, range(30, 40))]
    assert names(group, **resuming) == []


def test_a_product_whose_handling_failed_comes_again(hub, group, resuming):
    publish(hub, group, "abcd")
    with pytest.raises(ZeroDivisionError), relay.subscribe(group, **resuming) as products:
        [1 / (product.name != "c") for product in products]
    assert names(group, **resuming) == ["c", "d"]


def test_a_place_is_kept_before_the_first_product(hub, group, resuming):
    assert names(group, since="now", **resuming) == []
    publish(hub, group, "a")
    assert names(group, since="now", **resuming) == ["a"]


def test_one_place_serves_one_program(group, resuming):
    with relay.subscribe(group, **resuming), pytest.raises(relay.RelayError, match="Another"):
        relay.subscribe(group, **resuming)


def test_stop_from_another_thread(group, source):
    products = relay.subscribe(group, **source)
    threading.Thread(target=products.stop).start()
    assert list(products) == []


def test_a_name_filter(hub, group, source):
    publish(hub, group, ["KTLX 1", "KFWS 2", "KTLX 3"])
    assert names(f'{group} name="^KTLX"', **source) == ["KTLX 1", "KTLX 3"]


def test_ways_to_give_a_time(hub, group):
    publish(hub, group, "a")
    for since in "all", "10m", time.time() - 600, datetime(2020, 1, 1, tzinfo=UTC):
        assert names(group, site=hub.directory, since=since) == ["a"]
    assert names(group, site=hub.directory, since=datetime.now(UTC)) == []


def test_a_slow_subscriber_loses_nothing_to_a_burst(sandbox):
    site = sandbox.site("site", queue_size="2MB")
    site.start()
    with relay.subscribe(site=site.directory) as products:
        site.status()  # Once this is answered, the daemon has heard of the subscriber.
        publish(site, "wx", range(200), 50_000)
        publish(site, "wx", ["large"], 1_000_000)
        publish(site, "wx", range(200, 250), 50_000)
        assert sum(len(product.data) for product in islice(products, 251)) == 13_500_000


def test_what_left_the_queue_unread_is_reported(sandbox, caplog):
    site = sandbox.site("site", queue_size="2MB")
    publish(site, "wx", "a")
    assert names(site=site.directory, resume="slow") == ["a"]
    publish(site, "wx", range(100), 50_000)
    left = names(site=site.directory, resume="slow")
    assert f"gap: {100 - len(left)} products" in caplog.text


def test_a_new_queue_file_ends_a_subscription_which_then_resumes_in_it(sandbox):
    site = sandbox.site("site")
    site.start()
    publish(site, "wx", "ab", 100_000)
    with relay.subscribe(site=site.directory, resume="place") as products:
        assert [product.name for product in islice(products, 2)] == ["a", "b"]
        site.stop(signal.SIGKILL)
        (site.directory / "queue").unlink()
        publish(site, "wx", "c")
        with pytest.raises(relay.RelayError, match="replaced"):
            next(products)
    assert names(site=site.directory, resume="place") == ["c"]


def run_python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_program_that_never_closes_ends_quietly_and_keeps_its_place(hub, group, resuming):
    publish(hub, group, "abc")
    options = {key: str(value) for key, value in resuming.items()}
    run_python(f"import relay; each = relay.subscribe({group!r}, **{options}); next(each); next(each)")
    assert names(group, **resuming) == ["b", "c"]


def test_the_examples_in_the_manual(sandbox, tmp_path, monkeypatch):
    site = sandbox.site("site")
    site.start()
    monkeypatch.setenv("RELAY_SITE", str(site.directory))
    (tmp_path / "invitation.txt").write_text(str(site.invite("program")))
    manual = (Path(__file__).parents[1] / "docs/manual/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    finite = "import functools, relay\n" + "".join(
        f"relay.{name} = functools.partial(relay.{name}, follow=False)\n"
        for name in ("subscribe", "subscribe_async")
    )
    assert run_python(finite + "\n".join(examples), cwd=tmp_path).count("KOUN") >= 3


def test_products_of_one_rush_keep_their_own_attributes(hub, group):
    random = Random(0)
    sent = [
        {
            f"key {key}": random.choice([key, "", "text"])
            for key in random.sample(range(24), random.randrange(4))
        }
        for _ in range(200)
    ]
    with relay.Publisher(hub.directory) as publisher:
        for number, attributes in enumerate(sent):
            publisher.send(group, str(number), b"", attributes=attributes)
            publisher.send(group, str(number // 2), b"")
    assert [each.attributes for each in relay.subscribe(group, site=hub.directory, follow=False)] == sent
