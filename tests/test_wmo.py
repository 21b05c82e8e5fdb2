import csv

import pytest

from relay.errors import RelayError
from relay.wmo import parse_heading


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (b"\x01\r\r\n012 \r\r\nFXUS63 KDMX 091156 RRA\r\r\nAFDDMX\r\r\n", "FXUS63 KDMX 091156 RRA /pAFDDMX"),
        (b"859 \nNOUS71 KNCF 281506\nADANCF\n.", "NOUS71 KNCF 281506 /pADANCF"),
        (b"FZUS61 KBUF 091455\r\nGLFLO \r\n", "FZUS61 KBUF 091455 /pGLFLO"),
        (b"SAUS70 KWBC 051400\r\r\nMETAR\r\r\nKSPS", "SAUS70 KWBC 051400"),
        (b"0000123400\x01\r\r\n00123\r\r\nISMD01 ESWI 091800 RRD\r\r\nBUFR\0", "ISMD01 ESWI 091800 RRD"),
        (b"****0000257566****\nYGUB00 KWBN 292156\r\r\nGRIB\0\0", "YGUB00 KWBN 292156"),
    ],
)
def test_names(start, name):
    assert parse_heading(start).name == name


def test_the_group_is_the_kind_and_the_centre():
    assert parse_heading(b"WFUS53 KDMX 091156\nTORDMX\n").group("wx.text") == "wx.text.wf.kdmx"


@pytest.mark.parametrize("start", [b"", b"GRIB\0\0", b"See\nFXUS63 KDMX 091156\n", b"FXUS63 KDMX 0911567\n"])
def test_no_heading(start):
    with pytest.raises(RelayError, match="WMO heading"):
        parse_heading(start)


def test_the_samples_get_the_names_in_their_manifest(shared):
    with (shared / "products/manifest.tsv").open() as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    expected = {
        row["file"]: row["identifier"].partition(" !")[0]
        for row in rows
        if row["identifier_basis"].startswith("WMO header")
    }
    found = {file: parse_heading((shared / "products" / file).read_bytes()).name for file in expected}
    assert found == expected
