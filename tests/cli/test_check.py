from pathlib import Path

from tests.cli.harness import relay, rows

RULES = """\
NEXRAD3\t^SDUS\tFILE\tradar
NGRID\t.*\tFILE\tgrids
DDPLUS\t^SA\tFILE\tmetar
"""


def places(*arguments, **options):
    found = rows("check", *arguments, **options)
    return [(Path(each["file"]).name, each["line"], each["is_error"]) for each in found]


def test_every_error_is_listed_and_rules_that_nothing_feeds(sandbox):
    site = sandbox.site("site", want="idd.nexrad3.ktlx,idd.ids+ddplus.*")
    (site.directory / "pqact.conf").write_text(RULES)
    site.configure(actions={"pqact": "pqact.conf"})
    done = relay("check", site=site)
    assert b"pqact.conf:2: warning: No subscription brings" in done.stdout
    assert "with 3 rules: 0 errors, 1 warning." in done.said

    (site.directory / "pqact.conf").write_text(RULES + "ANY\t(\tFILE\tx\nNOSUCH\ta\tFILE\tx\n")
    site.configure(want="*", actions={"pqact": "pqact.conf", "scour": "missing.conf"})
    expected = [("missing.conf", 0, True), ("pqact.conf", 4, True), ("pqact.conf", 5, True)]
    assert places(site=site, ok=False) == expected
    assert not (site.directory / "data").exists()


def test_a_bad_config_and_damaged_passes(sandbox):
    site = sandbox.site("site")
    site.site.config_file.write_text('\nwnat = "wx.*"\n')
    site.site.passes_file.write_bytes(b"x")
    assert places(site=site, ok=False) == [("passes", 0, True), ("relay.toml", 2, True)]


def test_an_ldmd_conf_needs_no_site(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/pqact.conf").write_text(RULES)
    conf = tmp_path / "etc/ldmd.conf"
    conf.write_text(f'EXEC "pqact {tmp_path}/etc/pqact.conf"\nREQUEST WMO|NEXRAD3 ".*" 127.0.0.1\n')
    assert places("--ldm-conf", conf) == [("pqact.conf", 2, False)]
    conf.write_text(conf.read_text() + 'REQUEST NOSUCH ".*" 127.0.0.1\n')
    assert ("ldmd.conf", 3, True) in places("--ldm-conf", conf, ok=False)
    assert places("--ldm-conf", tmp_path / "none.conf", ok=False) == [("none.conf", 1, True)]
    assert not (tmp_path / "default-site").exists()
