"""The machine's other users learn nothing from a site's files."""

import stat

from relay.demo.sandbox import wait_until
from tests.cli.harness import insert, relay


def readable_by_others(directory):
    for path in directory.iterdir():
        if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            yield from readable_by_others(path) if path.is_dir() else [path]


def test_a_site_in_an_open_directory_keeps_its_secrets(sandbox, tmp_path):
    (tmp_path / "site").mkdir(0o755)
    (watched := tmp_path / "watched").mkdir()
    (watched / "canary").write_text("canary")
    (tmp_path / "rules").write_text("ANY\t^(.*)$\tEXEC\tfalse \\1\n")
    site = sandbox.site("site", actions={"pqact": str(tmp_path / "rules")}, want="*,!canary")
    site.start()
    wait_until(lambda: site.status()["workers"]["actions"].get("rules"), "the rules")
    insert(site, "wx.canary", "canary", b"canary")
    relay("watch", "-g", "wx.canary", "--once", watched, site=site)
    site.stop()
    assert b"canary" in (site.directory / "actions/actions.db").read_bytes()
    assert [path for path in readable_by_others(site.directory) if b"canary" in path.read_bytes()] == []
