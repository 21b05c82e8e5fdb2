import os
import sqlite3
import struct
import sys
import time
from contextlib import closing

import pytest

from relay.pqact.expiry import Expiry
from relay.pqact.protection import OWN, Protection, wards_for
from relay.pqact.scouring import scour
from tests.pqact.acting import acted, finish, made, running, until, written

BULLETIN = b"\x01\r\r\n123 \r\r\nSAUS70 KWBC 021200 RRA\r\r\nMTRDEN\r\r\nMETAR\t\xe9\x7f=\r\r\n\x03"
LDM = {"ldm.feedtype": 3, "ldm.sequence": 7, "ldm.signature": "ab" * 16, "ldm.origin": "up.edu"}
SIGNATURE = b"\xab" * 16


def metadata(size):
    fixed = b"\x3d\0\0\0" + SIGNATURE + bytes([size, 0, 0, 0]) + b"\x84\x70\xe1\x65\0\0\0\0\x90\xd0\x03\0"
    return fixed + b"\3\0\0\0\7\0\0\0\3\0\0\0abc\6\0\0\0up.edu"


@pytest.mark.skipif(sys.byteorder != "little", reason="LDM's headers are in native byte order")
@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("FILE\t", BULLETIN),
        ("STDIOFILE\t-strip -flush -log", b"\n123 \nSAUS70 KWBC 021200 RRA\nMTRDEN\nMETAR\xe9=\n"),
        ("FILE\t-removewmo -close", b"METAR\t\xe9\x7f="),
        ("FILE\t-overwrite -metadata -removewmo -strip", metadata(7) + b"METAR\xe9="),
        ("PIPE\t-metadata", metadata(58) + BULLETIN),
        ("PIPE\t-nodata -close", metadata(58)),
        ("SPIPE\t", struct.pack("<QQ3sQ", 0x1DFCCF1A, 3, b"abc", 60) + BULLETIN + b"\x03\x1e"),
        (
            "XPIPE\t",
            b"\x65\xe1\x70\x84\0\3\xd0\x90%b\0\0\0\6up.edu\0\0\0\0\0\3\0\0\0\7\0\0\0\3abc\0\0\0\0\x3a%b\0\0"
            % (SIGNATURE, BULLETIN),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bytes(tmp_path, action, expected):
    target = 'sh -c "cat >out"' if "PIPE" in action else "out"
    product = made("abc", BULLETIN, attributes=LDM)
    assert acted(tmp_path, f"ANY\t.\t{action} {target}", product) == {"out": expected}


def test_large_products_are_streamed(tmp_path):
    body = os.urandom(3_000_000)
    rules = 'ANY\t.\tFILE\t-removewmo a\nANY\t.\tPIPE\tsh -c "cat >b"\nANY\t.\tPIPE\t-close sh -c "cat >>c"'
    data = b"\x01\r\r\n123 \r\r\nSDUS55 KBOU 021200\r\r\n\0" + body + b"\r\r\n\x03"
    files = acted(tmp_path, rules, made("1", data), made("2", data))
    assert files == {"a": (b"\0" + body) * 2, "b": data * 2, "c": data * 2}


def test_rules_that_share_a_destination_keep_the_order_of_products(tmp_path):
    rules = "".join(f'ANY\t{name}\tFILE\tf\nANY\t{name}\tPIPE\tsh -c "cat >p"\n' for name in "ab")
    products = [made(name, name.encode()) for name in "abbaba"]
    assert acted(tmp_path, rules, *products) == {"f": b"abbaba", "p": b"abbaba"}


def test_a_command_sees_the_file_and_wait_runs_one_at_a_time(tmp_path):
    rules = 'ANY\t(.*)\tFILE\t\\1\nANY\t(.*)\tEXEC\t-wait sh -c "cat \\1 >>all"\nANY\t.\tNOOP'
    assert acted(tmp_path, rules, *(made(n, n.encode()) for n in "abcdef"))["all"] == b"abcdef"


def test_overwrite_is_atomic_and_a_late_product_never_replaces_a_newer_one(tmp_path):
    rules, latest = "ANY\t.\tFILE\t-overwrite latest", tmp_path / "data/latest"
    acted(tmp_path, rules, made("a", b"10", created=10), made("a", b"20", created=20))
    with latest.open("rb") as reading:
        assert acted(tmp_path, rules, made("a", b"15", created=15, late=True)) == {"latest": b"20"}
        acted(tmp_path, rules, made("a", b"30", created=30), made("a", b"25", created=25, late=True))
        assert (reading.read(), latest.read_bytes()) == (b"20", b"30")
    assert acted(tmp_path, rules, made("a", b"new", created=time.time() + 9, late=True)) == {"latest": b"new"}


def test_overwrite_leaves_a_named_pipe_in_place(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reading:
        acted(tmp_path, f"ANY\t.\tFILE\t-overwrite {fifo}", made("a", b"1"))
        assert reading.read() == b"1"


@pytest.mark.parametrize("options", ["", "-overwrite"])
def test_clashes_and_links_neither_lose_a_product_nor_let_it_out(tmp_path, options):
    disk, outside = tmp_path / "disk", tmp_path / "outside"
    for folder in (disk / "real", outside, tmp_path / "data"):
        folder.mkdir(parents=True)
    (tmp_path / "data/in").symlink_to(disk)
    for name, target in {"away": outside, "leaf": outside / "file", "alias": "real"}.items():
        (disk / name).symlink_to(target)
    names = ["a", "a/b", "c/d", "c", "away/x", "leaf", "alias/y"]
    acted(tmp_path, f"ANY\t(.*)\tFILE\t{options} in/\\1", *(made(name, name.encode()) for name in names))
    places = ["a", "a%x/b", "c/d", "c%x", "away%x/x", "leaf%x", "real/y"]
    assert written(disk) == {"leaf": b""} | dict(zip(places, map(str.encode, names), strict=True))
    assert not written(outside)


def test_dbfile(tmp_path):
    products = [made("a1", b"1"), made("a2", b"2"), made("a0", b"0", created=1, late=True), made("b1")]
    acted(tmp_path, "ANY\t^(.)\tDBFILE\tdb/all.db \\1", *products)
    with closing(sqlite3.connect(tmp_path / "data/db/all.db")) as database:
        rows = database.execute("select key, name, data from products order by key").fetchall()
    assert rows == [("a", "a2", b"2"), ("b", "b1", b"")]


def test_python(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def keep(product, path):\n    print('noise')\n    open(path, 'wb').write(product.data)\n"
    )
    large = os.urandom(700_000)
    files = acted(
        tmp_path, "ANY\t(.*)\tPYTHON\tmine:keep \\1.out", made("a", b"1"), made("b", large), made("c")
    )
    assert files == {"a.out": b"1", "b.out": large, "c.out": b""}


def test_a_rule_expires_its_files(tmp_path):
    acted(tmp_path, "ANY\t(.*)\tFILE\tout/\\1", made("old/1.txt"), made("old.keep"), made("new.txt"))
    for name in ("old/1.txt", "old.keep"):
        os.utime(tmp_path / "data/out" / name, (0, 0))
    with running(tmp_path, "ANY\t(.*)\texpire=1h\tFILE\tout/\\1.txt") as engine:
        until(engine, lambda: not (tmp_path / "data/out/old").exists())
    assert set(written(tmp_path / "data")) == {"out/old.keep", "out/new.txt"}


def test_scouring_follows_no_link_and_spares_state(tmp_path):
    for name in ("data/x", "data/.relay/x", "data/state/x", "elsewhere/x"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "data/link").symlink_to(tmp_path / "elsewhere")
    assert (
        scour(
            [Expiry(str(tmp_path / "data"), 60)],
            time.time() + 99,
            Protection(wards_for(tmp_path / "data/state", OWN)),
        )
        == 1
    )
    assert not (tmp_path / "data/x").exists()


def test_counts_survive_a_restart(tmp_path):
    acted(tmp_path, "ANY\t^a\tNOOP", made("a1"), made("b"))
    with running(tmp_path, "# moved\nANY\t^a\tNOOP") as engine:
        finish(engine, made("a2"))
        status = engine.status()
    assert [(rule["line"], rule["count"], rule["last_name"]) for rule in status["rules"]] == [(2, 2, "a2")]
    assert (status["unmatched"], status["last_unmatched"]) == (1, [{"group": "wx.text", "name": "b"}])


def test_a_rule_does_not_expire_the_files_of_another(tmp_path):
    rules = "ANY\t^day\texpire=1h\tFILE\ttext/%Y%m%d.txt\nANY\t^keep\tFILE\ttext/warnings/all.txt"
    for name in acted(tmp_path, rules, made("day"), made("keep")):
        os.utime(tmp_path / "data" / name, (0, 0))
    with running(tmp_path) as engine:
        until(engine, lambda: not (tmp_path / "data/text/20240301.txt").exists())
    assert set(written(tmp_path / "data")) == {"text/warnings/all.txt"}
