"""Articles come in any order. These run late, as a site that has just linked waits longer for holes."""

from random import Random

from benchmarks.nntp_gateway import stream_to
from relay import Publisher
from tests.cli.harness import wait_for_link, wait_for_refusal
from tests.gateways.nntp.news import arrived, products, publish, talking
from tests.gateways.nntp.test_being_fed import letter_of


def names(found):
    return [each.name + "!" * each.late for each in found]


def test_shuffled_articles_enter_in_order_once_and_reach_the_mesh(pair, group):
    bundles = [{f"{b}-{p}": b"%d" % p for p in range(count)} for b, count in enumerate([40, 1, 1, 7, 1])]
    publish(pair.origin, group, *bundles)
    with Publisher(pair.origin.directory) as publisher:
        publisher.publish(group, "large", Random(0).randbytes(2_000_000))
    sent = publish(pair.origin, group, {"last": b""})
    assert sum(bool(letter_of(each).label.sealing) for each in sent) == 7
    wait_for_link(pair.leaf, "far")
    assert set(stream_to(pair.port, Random(1).sample(sent * 2, 2 * len(sent)))) == {239}
    expected = [(each.id, each.data, False) for each in products(pair.origin, group)]
    for site in (pair.far, pair.leaf):
        assert [(each.id, each.data, each.late) for each in arrived(site, group, 52)] == expected
    assert products(pair.leaf, group)[0].path == ("origin", "far", "leaf")
    with talking(pair.port) as client:
        assert {client.say(b"CHECK " + each.message_id)[:3] for each in sent} == {"438"}
        assert client.ihave(sent[0]).startswith("435")


def test_holes_are_waited_for_then_named_and_filled_late(pair, group):
    first, whole, seal, part, other, last = publish(
        pair.origin, group, {"a": b""}, {"b": b""}, {"c": b"", "d": b"", "e": b""}, {"f": b""}
    )
    stream_to(pair.port, [first, seal, other, last])
    assert names(arrived(pair.far, group, 4)) == ["a", "c", "e", "f"]
    assert {"origin": "origin", "group": group, "count": 2} in pair.far.status()["gaps"]
    assert group in wait_for_refusal(pair.far, "gap")
    stream_to(pair.port, [whole, part])
    assert names(arrived(pair.far, group, 6))[4:] == ["b!", "d!"]
    assert group not in [gap["group"] for gap in pair.far.status()["gaps"]]
