from contextlib import suppress
from random import Random

import cbor2
import pytest

from relay.codec import cbor
from relay.codec.records import Count, Group, Id, Record, Time, pack, unpack
from relay.errors import Reason, Refusal

VALUE = [0, -(2**63), 2**64 - 1, 1.5, None, True, "é", b"\0", [[]], {"key": [1]}]


class Sample(Record):
    count: Count
    time: Time
    id: Id
    group: Group


def refused(read, *arguments):
    with pytest.raises(Refusal) as refusal:
        read(*arguments)
    return refusal.value.reason == Reason.MALFORMED


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_plain_values_come_back(kind):
    assert cbor.loads(kind(cbor.dumps(VALUE))) == VALUE


def test_every_tag_is_refused():
    for tag in [*range(300), 1004, 43000, 55799]:
        for content in (0, "a", b"a", [1, 2]):
            assert refused(cbor.loads, cbor2.dumps(cbor2.CBORTag(tag, content)))


@pytest.mark.parametrize(
    "data",
    ["", "0000", "9f00ff", "5f4100ff", "81" * 1000 + "00", "5b" + "7f" * 8, "9b" + "7f" * 8, "61ff", "1c"],
    ids=[
        "empty",
        "trailing",
        "open list",
        "open bytes",
        "deep",
        "long bytes",
        "long list",
        "text",
        "reserved",
    ],
)
def test_loose_or_greedy_input_is_refused(data):
    assert refused(cbor.loads, bytes.fromhex(data))


def test_every_truncation_is_refused():
    data = cbor.dumps(VALUE)
    assert all(refused(cbor.loads, data[:end]) for end in range(len(data)))


def test_damage_raises_nothing_but_refusals():
    random, originals = Random(0), [cbor.dumps(VALUE), pack(Sample(1, 2.0, bytes(16), "wx"))]
    for _ in range(20_000):
        data = bytearray(random.choice(originals))
        for _ in range(random.randint(1, 3)):
            data[random.randrange(len(data))] = random.randrange(256)
        with suppress(Refusal):
            unpack(data, Sample)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        *((0, each) for each in (-1, 1.0, True, "1", None)),
        *((1, each) for each in (-1.0, float("nan"), float("inf"), "1")),
        *((2, each) for each in (bytes(15), "A" * 22 + "==", [0] * 16)),
        *((3, each) for each in ("", "WX", "wx.", "wx\n", "../x", b"wx", "x" * 201)),
        (4, "one field too many"),
    ],
)
def test_records_are_checked_field_by_field(place, value):
    fields = [1, 2.0, bytes(16), "wx"]
    assert unpack(cbor.dumps(fields), Sample) == Sample(*fields)
    fields[place : place + 1] = [value]
    assert refused(unpack, cbor.dumps(fields), Sample)
