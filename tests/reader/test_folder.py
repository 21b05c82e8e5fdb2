import errno
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.product import Product, decode_name
from relay.reader.folder import Folder
from tests.cli.harness import files_in


def product(name, data, *, late=False, content=None):
    fields = "0" * 32, "wx", name, len(data), 0.0, 0.0, "origin", ("origin",), {}, late, False
    return Product(*fields, content or (lambda: [data]))


def write(root, product):
    return Path(Folder(root).write(product))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "a/b/data"


@pytest.mark.parametrize(
    "name", ["plain.txt", "KTLX/2027/001", "SAUS70 KWBC /pMETAR", "é", "caf\udce9", "-rf"]
)
def test_ordinary_names_are_kept(root, name):
    assert write(root, product(name, b"data")) == root / "wx" / name
    assert files_in(root) == {f"wx/{name}": b"data"}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("/etc/passwd", "_/etc/passwd"),
        ("../../up", "_../_../up"),
        ("", "_"),
        ("a/", "a/_"),
        ("a\0b", "a%00b"),
    ],
)
def test_names_that_cannot_be_paths_are_changed_a_little(root, name, path):
    assert write(root, product(name, b"data")) == root / "wx" / path


@pytest.mark.parametrize("name", ["x" * 300, "é" * 4000, "a/" * 2000, "/".join(["\0" * 80] * 12)], ids=len)
def test_long_names_stay_apart_and_keep_their_extension(root, name):
    paths = {write(root, product(f"{name}{number}.nc", b"data")) for number in range(2)}
    assert [(path.suffix, path.read_bytes()) for path in paths] == [(".nc", b"data")] * 2


def test_different_names_get_different_files_whatever_their_content(root):
    names = ["..", "_..", "", "_", "__", "/a", "_/a", "\0", "%00", "%2500", "caf\udce9", "caf\udce8"]
    names += ["x" * 250 + end for end in "ab"]
    for data in b"old", b"new":
        for name in names:
            write(root, product(name, data))
    assert sorted(files_in(root).values()) == [b"new"] * len(names) + [b"old"] * len(names)


def test_the_newest_has_the_plain_name(root):
    folder = Folder(root)
    for data, late in (b"old", False), (b"new", False), (b"late", True), (b"new", False):
        folder.write(product("latest.png", data, late=late))
    found = files_in(root)
    assert found.pop("wx/latest.png") == b"new"
    assert sorted(found.values()) == [b"late", b"old"]
    assert all(path.startswith("wx/latest~") and path.endswith(".png") for path in found)


@pytest.mark.parametrize("names", [("a", "a/b", "a/c"), ("a/b", "a", "a")])
def test_a_file_and_a_folder_at_once(root, names):
    for number, name in enumerate(names):
        write(root, product(name, bytes([number])))
    assert sorted(files_in(root).values()) == [b"\0", b"\1", b"\2"]


@pytest.mark.parametrize("link", ["wx", "wx/a", "wx/a/b", "wx/a/.relay-draft", "wx/a/.relay-draft-old"])
@pytest.mark.parametrize("target", ["", "file", "missing"])
def test_links_are_not_followed(root, tmp_path, link, target):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_bytes(b"precious")
    (root / link).parent.mkdir(parents=True)
    (root / link).symlink_to(outside / target)
    for data in b"1", b"2":
        assert write(root, product("a/b", data)).read_bytes() == data
    assert files_in(outside) == {"file": b"precious"}


def test_a_failed_write_leaves_the_old_file_and_nothing_else(root):
    def content():
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    write(root, product("name", b"old"))
    with pytest.raises(OSError, match="wx/name"):
        write(root, product("name", b"", content=content))
    assert os.listdir(root / "wx") == ["name"]
    assert files_in(root) == {"wx/name": b"old"}


PIECES = [b"a", b"b.nc", b"/", b"/", b".", b"..", b"\0", b"\xff", b"_", b"x" * 254, b".relay-draft", b"\n"]
NAMES = st.lists(st.sampled_from(PIECES), max_size=5).map(b"".join).map(decode_name)


@given(st.data())
def test_every_distinct_content_survives_inside_the_directory(data):
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary, "a/b/c/data")
        contents, names = set(), ["a"]
        for _ in range(data.draw(st.integers(1, 15))):
            name = data.draw(NAMES | st.sampled_from(names))
            content, late = bytes([data.draw(st.integers(0, 9))]), data.draw(st.booleans())
            assert write(root, product(name, content, late=late)).read_bytes() == content
            contents.add(content)
            files = [path for path in Path(temporary).rglob("*") if path.is_file()]
            assert {path.read_bytes() for path in files} == contents
            # Later products may be named after whatever the folder has made up so far.
            names = sorted({name, *names, *(str(path.relative_to(root / "wx")) for path in files)})


@pytest.mark.parametrize("has_links", [True, False])
def test_a_power_cut_cannot_take_the_product_that_is_set_aside(root, monkeypatch, has_links):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    folder = Folder(root)
    folder.write(product("name", b"old"))
    folder.sync()
    folder.write(product("name", b"new"))
    [aside] = (root / "wx").glob("name~*")
    assert aside.read_bytes() == b"old"
    assert aside.stat().st_ino in synced
