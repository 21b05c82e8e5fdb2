from random import Random

import pytest

from relay.errors import RelayError
from relay.product import Product, parse_group
from relay.subscriptions import feedtypes
from relay.subscriptions.feedtypes import ANY, EXP, feed_group, feedtype_in, format_feedtype, parse_feedtype


@pytest.mark.parametrize(
    ("text", "mask"),
    [
        ("ids | DDPLUS", 0xB),
        ("WMO|EXP-HDS", EXP | 0xF),
        ("(WMO+EXP)-HDS-PPS", EXP | 0xA),
        ("~~NONE", 0),
        ("~EXP", ANY - EXP),
        ("604", 1 << 17),
        ("craft", 1 << 28),
        ("FT30", EXP),
    ],
)
def test_expressions(text, mask):
    assert parse_feedtype(text) == mask


@pytest.mark.parametrize(
    "text", ["", "IDS,DDS", "IDS&DDS", "IDS DDS", "(IDS", "IDS|", "0x3", "FT31", "(" * 500]
)
def test_what_is_no_feedtype(text):
    with pytest.raises(RelayError, match="feedtype"):
        parse_feedtype(text)


def test_printing():
    printed = [format_feedtype(mask) for mask in (0, 0xB, 0x2F, ANY, 1 << 31 | EXP)]
    assert printed == ["NONE", "IDS|DDPLUS", "UNIDATA", "ANY", "EXP|0x80000000"]


def test_masks_survive_printing_and_groups():
    random = Random(1)
    for _ in range(200):
        mask = random.getrandbits(31) & random.getrandbits(31) | 1
        assert parse_feedtype(format_feedtype(mask)) == feedtype_in(parse_group(feed_group(mask))) == mask


@pytest.mark.parametrize(
    ("group", "carried", "name"),
    [
        ("idd.nexrad2.ktlx", None, "NEXRAD2"),
        ("idd.unheard", None, "EXP"),
        ("wx.nexrad2", None, "EXP"),
        ("wx.text", 4, "HDS"),
        ("wx.text", "hds", "HDS"),
        ("wx.text", "nonsense", "EXP"),
        ("idd.ddplus", 0xB, "IDS|DDPLUS"),
        ("idd.ddplus", "NGRID", "DDPLUS"),
    ],
)
def test_a_products_feedtype(group, carried, name):
    assert format_feedtype(feedtype_in(group, carried)) == name


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"ldm.sequence": 7, "ldm.signature": "ab" * 16, "ldm.origin": "far"}, (7, b"\xab" * 16, "far")),
        ({"ldm.sequence": "../x", "ldm.signature": "short"}, (0, b"\x01" * 16, "near")),
    ],
)
def test_the_rest_of_the_header(attributes, expected):
    product = Product("01" * 16, "wx", "a", 0, 0, 0, "near", (), attributes, False, False, tuple)
    readers = feedtypes.sequence_of, feedtypes.signature_of, feedtypes.origin_of
    assert tuple(read(product) for read in readers) == expected
