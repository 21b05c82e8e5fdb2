from itertools import combinations, product

import pytest

from relay import limits
from relay.codec import cbor
from relay.codec.bundle import SIGNATURE_BYTES, Bundle
from relay.errors import Reason, Refusal
from tests.queue.harness import HERE, chunks_of, content, describe

PRODUCTS = [("a", b"first"), ("empty", b""), ("c", b"third!"), ("d", b"4")]
SUBSETS = [set(each) for count in range(5) for each in combinations(range(4), count)]
LARGE = content(0, 2 * limits.CHUNK_BYTES + 1)


def sealed(products=PRODUCTS):
    columns = describe(products, created=1.0)
    return HERE.seal(columns, b"" if columns.chunks else b"".join(body for _, body in products), 10, 2, 1.0)


def verdict(seal, bodies, absent=()):
    try:
        HERE.verify(Bundle(bytes(seal), bodies, absent), 1.0)
    except Refusal as refusal:
        return refusal.reason
    return None


def tampered(data):
    for index, bit in product(range(len(data)), (0x01, 0x80)):
        yield bytes(data[:index]) + bytes([data[index] ^ bit]) + bytes(data[index + 1 :])


def test_a_bundle_is_read_back_from_its_bytes():
    bundle = Bundle(sealed().seal, sealed().bodies)
    assert (bundle.start, bundle.first, bundle.end) == (8, 10, 14)
    assert [(name.decode(), bundle.body(i)) for i, name in enumerate(bundle.columns.names)] == PRODUCTS


@pytest.mark.parametrize(
    "bundle",
    [sealed(), sealed().without([0]), sealed(PRODUCTS[:1]), sealed([("large", LARGE)])],
    ids=["whole", "subset", "single", "large"],
)
def test_a_change_to_any_byte_is_refused(bundle):
    seal, bodies, absent = bundle.seal, bytes(bundle.bodies), bundle.absent
    assert verdict(seal, bodies, absent) is None
    assert all(verdict(each, bodies, absent) for each in tampered(seal))
    assert all(verdict(seal[:end], bodies, absent) for end in range(len(seal)))
    for each in [*tampered(bodies), bodies + b"\0", *(bodies[:end] for end in range(len(bodies)))]:
        assert verdict(seal, each, absent) == Reason.TAMPERED


def test_any_subset_verifies_and_any_two_merge():
    whole = sealed()
    for first, second in product(SUBSETS, repeat=2):
        fewer = whole.without(first).without(second)
        more = whole.without(first).merged(whole.without(second))
        for bundle, absent in ((fewer, first | second), (more, first & second)):
            bundle.check_bodies()
            assert bundle.absent == absent
            assert [bundle.body(i) for i in bundle.present] == [
                body for i, (_, body) in enumerate(PRODUCTS) if i not in absent
            ]


def test_a_body_cannot_pass_for_another():
    bundle = sealed([("a", b"11"), ("b", b"22")])
    assert verdict(bundle.seal, b"11", [0]) == verdict(bundle.seal, b"2211") == Reason.TAMPERED
    assert verdict(bundle.seal, b"1122", [2]) == Reason.MALFORMED


def test_chunks_are_checked_by_place_length_and_hash():
    columns, chunks = sealed([("large", LARGE)]).columns, chunks_of(LARGE)
    for index, chunk in enumerate(chunks):
        columns.check_chunk(index, chunk)
    for index, chunk in [(0, chunks[1]), (2, b"?"), (2, chunks[2] * 2), (3, b""), (-1, chunks[2])]:
        with pytest.raises(Refusal):
            columns.check_chunk(index, chunk)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (1, []),
        (2, [1]),
        (2, [limits.CHUNK_BYTES + 1] * 4),
        (3, []),
        (4, b""),
        (5, b"x"),
        (6, [{}]),
        (7, bytes(16)),
    ],
)
def test_columns_that_disagree_are_malformed(place, value):
    header = cbor.loads(sealed().seal[SIGNATURE_BYTES:])
    header[-1][place] = value
    assert verdict(bytes(SIGNATURE_BYTES) + cbor.dumps(header), b"") == Reason.MALFORMED


def test_an_oversized_bundle_is_refused_even_without_its_bodies():
    bundle = sealed([(str(n), bytes(limits.CHUNK_BYTES)) for n in range(9)])
    assert verdict(bundle.seal, b"", range(9)) == Reason.OVER_LIMIT
