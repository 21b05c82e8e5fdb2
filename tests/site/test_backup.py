import shutil
import stat
import zipfile

import pytest

from relay.demo.sandbox import wait_until
from relay.errors import RelayError
from relay.local.directory import Site
from relay.site.backup import back_up, restore
from relay.site.setup import create_site
from tests.cli.harness import held, insert, relay, wait_for_count, wait_for_link
from tests.gateways.nntp.news import listening, talking


def test_a_damaged_cursor_does_not_stop_a_backup(sandbox):
    site = sandbox.site("site", queue_size="2MB")
    site.configure(archive={"max_age": "1d"})
    site.start()
    wait_until((cursor := site.directory / "cursors/worker.archive.v1").exists, "the worker to start")
    cursor.write_text("rubbish")
    assert back_up(site.site, sandbox.directory / "site.zip") == []


def test_a_restored_site_carries_on(hub, sandbox, group):
    site, file = sandbox.site("restored"), sandbox.directory / "site.zip"
    site.join(hub.invite("restored", read=group, publish=group))
    (site.directory / "rules.conf").write_text("ANY\t^(.*)$\tFILE\t-close\tdone\n")
    (outside := sandbox.directory / "scour.conf").write_text("")
    site.configure(actions={"pqact": "rules.conf", "scour": str(outside)})
    site.start()
    wait_for_link(site, "hub")
    insert(site, group, "own before", b"a")
    insert(hub, group, "before", b"b")
    done = site.directory / "data" / "done"
    wait_until(lambda: done.exists() and len(done.read_bytes()) == 2, "the rules to act")

    assert f"{outside} lies outside" in relay("backup", file, site=site).said
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    insert(site, group, "own after", b"c")
    wait_until(lambda: len(held(hub, group)) == 3, "the hub to have all three")
    assert "is not empty" in relay("restore", file, site=site, ok=False).said
    site.stop()
    shutil.rmtree(site.directory)
    insert(hub, group, "while lost", b"d")

    relay("restore", file, site=site)
    site.start()
    wait_for_link(site, "hub")
    insert(site, group, "own new", b"e")
    wait_for_count(5, site)
    wait_until(lambda: len(held(hub, group)) == 5, "the new product to be delivered")
    assert sorted(data for _, _, data in held(hub, group)) == [b"a", b"b", b"c", b"d", b"e"]
    wait_until(lambda: done.exists() and b"e" in done.read_bytes(), "the rules to carry on")
    assert sorted(done.read_text()) == ["c", "d", "e"]
    assert site.status()["refusals"] == {}
    assert stat.S_IMODE(site.site.key_file.stat().st_mode) == 0o600


def test_a_restored_site_gives_no_article_number_twice(sandbox):
    site, file = sandbox.site("news", nntp={"listen": sandbox.free_address()}), sandbox.directory / "site.zip"

    def number_of_new(name, count):
        with talking(listening(site)) as client:
            insert(site, "wx.text", name, name.encode())
            wait_until(lambda: client.say("GROUP wx.text").startswith(f"211 {count} "), "a number")
            return int(client.block("LISTGROUP wx.text").split()[-1])

    site.start()
    number_of_new("saved", 1)
    back_up(site.site, file)
    used = number_of_new("lost", 2)
    site.stop()
    shutil.rmtree(site.directory)
    restore(site.site, file)
    site.start()
    assert number_of_new("new", 1) > used


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    directory = tmp_path_factory.mktemp("backup")
    create_site(site := Site(directory / "site"), "small", queue_size="2MB")
    back_up(site, directory / "site.zip")
    return directory / "site.zip"


def changed(saved, path, changes):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w") as new:
        for name, content in ({name: old.read(name) for name in old.namelist()} | changes).items():
            if content is not None:
                new.writestr(name, content)
    return path


LINK = zipfile.ZipInfo("site/link")
LINK.external_attr = (stat.S_IFLNK | 0o777) << 16


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"site/../../escaped": b""}, "it holds"),
        ({"elsewhere/file": b""}, "it holds"),
        ({LINK: b".."}, "it holds"),
        ({"site/site.key": b"relay-key-1 00"}, "is damaged"),
        ({"site/state.db": b"not a database" * 100}, "is damaged"),
        ({"site/relay.toml/below": b""}, "is damaged"),
        ({"site/relay.toml": None}, "is damaged"),
        ({"relay-backup.json": None}, "not a site's backup"),
        ({"relay-backup.json": b'{"version": 2}'}, "from a newer relay"),
    ],
)
def test_a_bad_backup_leaves_nothing_behind(saved, tmp_path, changes, complaint):
    file = changed(saved, tmp_path / "bad.zip", changes)
    with pytest.raises(RelayError, match=complaint):
        restore(Site(tmp_path / "site"), file)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == [file]
    assert restore(Site(tmp_path / "site"), saved)[0] == "small"


def test_a_backup_that_is_cut_short_is_refused(saved, tmp_path):
    (tmp_path / "cut.zip").write_bytes(saved.read_bytes()[:-40])
    with pytest.raises(RelayError, match="is damaged"):
        restore(Site(tmp_path / "site"), tmp_path / "cut.zip")


def test_a_backup_replaces_only_a_backup(saved):
    site = Site(saved.with_name("site"))
    back_up(site, saved)
    with pytest.raises(RelayError, match="is not a backup"):
        back_up(site, site.key_file)


def test_a_watched_file_that_no_peer_had_is_sent_again_after_a_restore(sandbox):
    site, hub, file = sandbox.site("field"), sandbox.site("base"), sandbox.directory / "site.zip"
    (folder := sandbox.directory / "outbox").mkdir()
    (folder / "report").write_text("hail")

    def watch():
        return relay("watch", "-g", "wx", "--once", "--settle", "0s", folder, site=site).stdout

    assert b"report" in watch()
    assert back_up(site.site, file) == []
    assert any("watch-" in name for name in zipfile.ZipFile(file).namelist())
    site.join(hub.invite("field", publish="wx"))
    (folder / "owed").write_text("wind")
    assert b"owed" in watch()
    assert "No peer has confirmed" in relay("backup", file, site=site).said
    shutil.rmtree(site.directory)
    restore(site.site, file)
    assert b"owed" in watch()
