"""A diamond with a cycle: source feeds east and west, which feed each other and campus."""

import os
import signal
from random import Random

import pytest

from tests.cli.harness import (
    Running,
    files_in,
    held,
    invite,
    make_files,
    relay,
    rows,
    start_reader,
    status,
    wait_for_count,
    wait_for_link,
)
from tests.torture import LONG


def diamond(sandbox, queue_size):
    """The four sites, not yet started, and an invitation to read at the last."""
    sites = [sandbox.site(name, queue_size=queue_size) for name in ("source", "east", "west", "campus")]
    source, east, west, campus = sites
    east.join(source.invite("east"), peers=[source])
    west.join(source.invite("west"), peers=[source, east])
    campus.join(source.invite("campus", may_invite=True), peers=[east, west])
    return sites, campus.invite("reader")


def start(sandbox, sites, invitation):
    reader = start_reader(sandbox, invitation)
    sandbox.start()
    wait_for_link(sites[2], "source", "east")
    wait_for_link(sites[3], "east", "west", "reader")
    return reader


def mixed_sizes(count):
    random = Random(1)
    return [random.choice([0, 200, 200, 3_000, 3_000, 20_000, 60_000, 300_000]) for _ in range(count)]


@pytest.fixture(params=[LONG("sample"), "generated"])
def kinds(request, tmp_path):
    """A directory for each kind of product."""
    if request.param == "sample":
        kinds = [path for path in (request.getfixturevalue("shared") / "products").iterdir() if path.is_dir()]
        assert sum(len(files_in(kind)) for kind in kinds) == 298
        return kinds
    make_files(tmp_path / "text", mixed_sizes(200))
    make_files(tmp_path / "nexrad2", [100_000] * 30 + [2_000_000], seed=1)
    return [tmp_path / "text", tmp_path / "nexrad2"]


def test_every_product_reaches_every_site_and_a_reader_once(sandbox, kinds):
    sites, invitation = diamond(sandbox, "40MB")
    choosy = sandbox.site("choosy", queue_size="40MB")
    relay("join", invite(sites[0], "choosy"), "--want", "wx.*,!wx.nexrad2.*", site=choosy)
    reader = start(sandbox, sites, invitation)
    wait_for_link(choosy, "source")
    expected = []
    for kind in kinds:
        group = f"wx.{kind.name}.all"
        relay("insert", "-g", group, kind, site=sites[0])
        expected += [(group, name, data) for name, data in files_in(kind).items()]

    reader.wait_for(len(expected))
    wait_for_count(len(expected), *sites)
    for site in sites:
        assert sorted(held(site)) == sorted(expected)
        assert site.status()["gaps"] == []
    assert files_in(reader.folder) == {f"{group}/{name}": data for group, name, data in expected}
    assert len(reader.rows()) == len(expected)
    for row in rows("ls", site=sites[3]):
        assert (row["path"][0], row["path"][-1]) == ("source", "campus")
        assert len(set(row["path"])) == len(row["path"])

    wanted = [each for each in expected if each[0] != "wx.nexrad2.all"]
    wait_for_count(len(wanted), choosy)
    assert sorted(held(choosy)) == sorted(wanted)
    wanted_bytes, all_bytes = (sum(len(data) for *_, data in each) for each in (wanted, expected))
    [link] = status(choosy)["peers"]
    assert link["bytes_received"] < wanted_bytes + (all_bytes - wanted_bytes) / 4


@pytest.mark.parametrize("victim", ["east", *map(LONG, ["source", "campus", "inserter", "reader"])])
def test_a_kill_mid_stream_loses_and_repeats_nothing(sandbox, tmp_path, victim):
    sites, invitation = diamond(sandbox, "80MB")
    contents = make_files(tmp_path / "first", mixed_sizes(300))
    contents |= make_files(tmp_path / "rest", mixed_sizes(300), seed=1)
    # The inserter waits at the pipe between the two directories, so the stream cannot end before the kill.
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = start(sandbox, sites, invitation)
    sources = (tmp_path / "first", pipe, tmp_path / "rest")
    inserter = Running(sandbox, "inserter", "insert", "--site", sites[0].directory, "-g", "wx.all", *sources)
    reader.wait_for(1)

    target = {"inserter": inserter, "reader": reader, **{site.name: site for site in sites}}[victim]
    target.stop(signal.SIGKILL)
    target.start() if isinstance(target, Running) else target.start(wait=False)
    pipe.write_bytes(b"through the pipe")
    contents["pipe"] = b"through the pipe"

    assert inserter.process.wait(60) == 0
    reader.wait_for(len(contents))
    wait_for_count(len(contents), *sites)
    order = sorted(contents, key=lambda name: name.replace("pipe", "0~"))
    for site in sites:
        assert held(site) == [("wx.all", name, contents[name]) for name in order]
    assert files_in(reader.folder) == {f"wx.all/{name}": data for name, data in contents.items()}
    assert victim == "reader" or reader.names() == order


def test_a_burst_of_five_times_the_queue_loses_nothing(sandbox, tmp_path):
    sites, invitation = diamond(sandbox, "4MB")
    contents = make_files(tmp_path / "burst", mixed_sizes(470))
    assert sum(map(len, contents.values())) > 20_000_000
    reader = start(sandbox, sites, invitation)
    relay("insert", "-g", "wx.all", tmp_path / "burst", site=sites[0])

    reader.wait_for(len(contents))
    assert files_in(reader.folder) == {f"wx.all/{name}": data for name, data in contents.items()}
    assert reader.names() == sorted(contents)
    wait_for_count(len(contents), *sites)
    for site in sites:
        assert (site.count(), site.status()["gaps"]) == (len(contents), [])


@pytest.mark.long
def test_a_frozen_upstream_loses_nothing(sandbox, tmp_path):
    sites, invitation = diamond(sandbox, "40MB")
    source, east, west, campus = sites
    reader = start(sandbox, sites, invitation)
    contents = make_files(tmp_path / "before", mixed_sizes(50))
    relay("insert", "-g", "wx.all", tmp_path / "before", site=source)
    reader.wait_for(50)

    frozen = {"east": east, "west": west}[reader.rows()[-1]["path"][-3]]
    frozen.process.send_signal(signal.SIGSTOP)
    contents |= make_files(tmp_path / "during", mixed_sizes(150), seed=1)
    relay("insert", "-g", "wx.all", tmp_path / "during", site=source)
    reader.wait_for(200)
    frozen.process.send_signal(signal.SIGCONT)

    wait_for_count(200, *sites)
    for site in (frozen, campus):
        assert held(site) == [("wx.all", name, data) for name, data in contents.items()]
    assert reader.names() == list(contents)
