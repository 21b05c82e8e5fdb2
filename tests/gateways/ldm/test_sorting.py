"""Sorting LDM's products into groups."""

import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay import limits
from relay.errors import RelayError
from relay.gateways.ldm.sorting import FEEDS, STOCK_TABLE, Sorter, load_table, scope_of
from relay.product import parse_group
from relay.subscriptions.feedtypes import ANY, feed_group, feedtype_in, parse_feedtype
from relay.wmo import parse_heading

STOCK = Sorter(load_table())


def group(feed, name, sorter=STOCK):
    return sorter.group(parse_feedtype(feed), name.encode())


@pytest.mark.parametrize(
    ("feed", "name", "expected"),
    [
        ("NEXRAD2", "L2-BZIP2/KTLX/20210729123848/230/24/I/V06/0", "nexrad2.ktlx"),
        ("NEXRAD3", "SDUS54 KOUN 091811 /pN0BTLX !nids/", "nexrad3.tlx.n0b"),
        ("NEXRAD3", "odd", "nexrad3.other"),
        ("NGRID", "YMCZ98 KWBY 091700 !grib2/ncep/HRRR/#255/201710091700F013/CICEP/0 - NONE", "ngrid.hrrr"),
        ("CONDUIT", "data/nccf/com/gfs/prod/gfs.t12z.grib2 !grib2/ncep/SSIGFS/#000/", "conduit.gfs"),
        ("IDS|DDPLUS", "WFUS54 KOUN 201951 /pTOROUN", "ids+ddplus.warnings"),
        ("IDS|DDPLUS", "NOUS44 KOUN 201951 /pCEMOUN", "ids+ddplus.warnings"),
        ("IDS|DDPLUS", "SAUS70 KWBC 091800 RRA", "ids+ddplus.sa"),
        ("HDS", "ISMD41 ESWI 091800", "hds.is"),
        ("SATELLITE", "/data/EAST/OR_ABI-L1b-RadC-M6C02_G19_s20251830433200.nc", "satellite.g19.abi"),
        ("EXP", "WFUS54 KOUN 201951 /pTOROUN", "exp"),
    ],
)
def test_the_stock_table(feed, name, expected):
    assert group(feed, name) == f"idd.{expected}"


def test_real_identifiers_are_sorted(shared):
    headers = list(map(json.loads, (shared / "ldm/identifiers.jsonl").read_text().splitlines()))
    unsorted = [each for each in headers if group(each["feedtype"], each["name"]).endswith(".other")]
    assert len(unsorted) < len(headers) / 500, unsorted


def test_sample_bulletins_go_where_their_own_headings_say(shared):
    with (shared / "products/manifest.tsv").open() as manifest:
        rows = [row for row in csv.DictReader(manifest, delimiter="\t") if row["feedtype"] == "IDS|DDPLUS"]
    assert len(rows) > 100
    for row in rows:
        heading = parse_heading((shared / "products" / row["file"]).read_bytes())
        found = group(row["feedtype"], row["identifier"])
        if heading.ttaaii[0] == "W":
            assert found == "idd.ids+ddplus.warnings"
        else:
            assert heading.group("idd.ids+ddplus").startswith(f"{found}.") or "warnings" in found, row


STARTS = [
    b"",
    b"L2-x/KTLX/",
    b"!grib2/a/",
    b"data/nccf/com/",
    b"CMC_",
    b"/p",
    b"US058.",
    b"WFUS54 KOUN 201951",
]


@given(
    st.integers(0, ANY) | st.sampled_from([1 << bit for bit in range(32)]),
    st.sampled_from(STARTS),
    st.binary(),
)
def test_every_product_gets_a_valid_group_in_its_feed(feedtype, start, rest):
    found = STOCK.group(feedtype, start + rest + b"/")
    assert parse_group(found) == found
    assert scope_of(found) in map(feed_group, (0, *FEEDS))
    assert feedtype_in(found, feedtype) == feedtype or not feedtype


def test_an_unusual_mixture_of_feedtypes_goes_with_its_highest():
    feeds = [scope_of(group(each, "x")) for each in ("IDS|DDPLUS", "WMO", "HDS|NGRID", "ANY")]
    assert feeds == ["idd.ids+ddplus", "idd.wmo", "idd.ngrid", "idd.exp"]


def test_endless_names_make_a_bounded_number_of_groups(monkeypatch):
    monkeypatch.setattr(limits, "LDM_RULE_GROUPS", 50)
    sorter = Sorter(load_table())
    groups = [group("NGRID", f"!grib2/ncep/M{number}/", sorter) for number in range(500)]
    assert (len(set(groups)), groups[-1]) == (51, "idd.ngrid.other")
    assert group("NGRID", "!grib2/ncep/M7/", sorter) == "idd.ngrid.m7"
    assert group("NEXRAD2", "L2-BZIP2/KTLX/", sorter) == "idd.nexrad2.ktlx"


def test_a_sites_own_lines_come_first(tmp_path):
    lines = ["\ufeff# Ours", r'exp  Campus.\1  "^tower (.*)$"  # Quotes are optional.', "", "NEXRAD3\t-\t.*"]
    (tmp_path / "own").write_bytes("\r\n".join(lines).encode())
    sorter = Sorter(load_table(tmp_path / "own"))
    assert group("EXP", "tower ../N\u00f6rth 1", sorter) == "idd.exp.campus.___n__rth_1"
    assert group("NEXRAD3", "/pN0BTLX", sorter) == "idd.nexrad3"
    assert group("NEXRAD2", "L2-BZIP2/KTLX/", sorter) == "idd.nexrad2.ktlx"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("EXP x", "Give a feedtype"),
        ("EXP ^tower x", "second word"),
        ("EXP idd.exp.x .*", "Leave idd.exp out"),
        (r"EXP \2 (a)", "no group"),
        ("EXP x (", "not valid"),
    ],
)
def test_a_mistake_in_the_table(tmp_path, line, words):
    (tmp_path / "own").write_text(f"\n{line}")
    with pytest.raises(RelayError, match=f"own:2: .*{re.escape(words)}"):
        load_table(tmp_path / "own")


def test_the_table_in_etc_is_the_one_in_use():
    assert (Path(__file__).parents[3] / "etc/ldm.groups").samefile(STOCK_TABLE)
