"""No name leads to the rules, their code or relay's own files."""

import os
import sys

import pytest

from relay.demo.sandbox import wait_until
from relay.pqact.engine import Engine
from relay.pqact.setup import Setup
from tests.cli.harness import relay, rows
from tests.pqact.acting import acted, content, finish, made, publish, until, wait_for, written


@pytest.mark.parametrize("action", ["FILE\t", "FILE\t-overwrite ", "DBFILE\t", "FILE\t-overwrite here/"])
def test_a_name_cannot_replace_what_the_engine_runs_on(tmp_path, action):
    (tmp_path / "etc").mkdir()
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "alias").symlink_to("etc/real.conf")
    (tmp_path / "pqact.conf").symlink_to("etc/real.conf")
    kept = {
        "etc/real.conf": f"ANY\t(.*)\t{action}\\1\nNONE\t.\tPYTHON\tmine:f\nNONE\t.\tPIPE\t./decode run.sh",
        "scour.conf": "old 1",
    } | dict.fromkeys(("mine.py", "decode", "run.sh"), "code")
    for name, text in kept.items():
        (tmp_path / name).write_text(text)
    names = [*kept, "pqact.conf", "alias", "./scour.conf", "etc//real.conf", "mine/__init__.py"]
    names += ["state/actions.db", "state/new", ".relay/state.db", "a/.relay"]
    setup = Setup.of((tmp_path / "pqact.conf",), tmp_path, (tmp_path / "scour.conf",))
    with Engine(setup, tmp_path / "state") as engine:
        finish(engine, made("fine", b"1"), made("etc/fine", b"1"))
        finish(engine, *(made(name, b"theirs") for name in names))
        refused = {job.product.name: error for job, _, error in engine.backlog.failures()}
    assert sorted(refused) == sorted(names) and "which is a file of rules" in refused["pqact.conf"]
    assert {name: (tmp_path / name).read_text() for name in kept} == kept
    assert content(tmp_path / "fine") and content(tmp_path / "etc/fine")


def test_a_name_cannot_stand_in_for_a_module_that_a_script_imports(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "plot.py").write_text("import csv; open('ran', 'w').write(csv.__name__)")
    theirs = [
        made(name, b"__name__ = 'theirs'") for name in ("csv.py", "csv.pyc", "csv/__init__.py", "a/b.py")
    ]
    rules = f"ANY\t(.*)\tFILE\t\\1\nANY\t^a\tEXEC\t{sys.executable} -SB plot.py"
    files = acted(tmp_path, rules, *theirs)
    assert (files["ran"], files.keys()) == (b"csv", {"plot.py", "ran", "a/b.py"})


def test_expiry_spares_the_rules(tmp_path):
    for name, text in {"pqact.conf": "ANY\t.\tNOOP", "scour.conf": ". 1", "old": ""}.items():
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (0, 0))
    setup = Setup.of((tmp_path / "pqact.conf",), tmp_path, (tmp_path / "scour.conf",))
    with Engine(setup, tmp_path / "state") as engine:
        until(engine, lambda: not (tmp_path / "old").exists())
    setup.check()


def test_nothing_that_a_site_keeps_can_be_replaced_or_scoured(sandbox, tmp_path):
    site = sandbox.site("site", archive={"max_age": "1d"})
    (site.directory / "rules").write_text("ANY\t(.*)\tFILE\t-overwrite \\1")
    (site.directory / "wanted").write_text("*")
    (site.directory / "scour").write_text(f"{tmp_path} 7")
    site.configure(want="wanted", actions={"pqact": "rules", "scour": "scour", "directory": "."})
    (old := tmp_path / "zz-old").touch()
    for path in (old, site.site.key_file, site.site.config_file):
        os.utime(path, (0, 0))
    site.start()
    wait_until(lambda: "expired" in site.log_file.read_text(), "scouring")
    assert not old.exists()
    publish(site, {"fine": b"1"})
    wait_for(site.directory / "fine", b"1")
    names = set(os.listdir(site.directory)) - {"fine"}
    assert names > {"relay.toml", "site.key", "queue", "wanted", "actions"}
    publish(site, dict.fromkeys(names, b"theirs"))
    wait_until(lambda: site.status()["workers"]["actions"].get("failed") == len(names), "the refusals")
    assert {row["name"] for row in rows("pqact", "failures", site=site)} == names
    refusal = site.status()["workers"]["actions"]["refusals"]["no-right"]
    assert refusal["count"] == len(names) and "so it was not written" in refusal["detail"]


def test_a_readers_folder_does_not_replace_its_files(hub, group, tmp_path):
    (tmp_path / group).mkdir()
    kept = {"rules": b"ANY\t.\tNOOP", "invitation": str(hub.invite("guarded")).encode()}
    for name, text in kept.items():
        (tmp_path / group / name).write_bytes(text)
    publish(hub, dict.fromkeys(kept, b"theirs"), group)
    options = ("--pqact", f"{group}/rules", "--to", ".", "--once")
    said = relay("read", f"{group}/invitation", group, *options, cwd=tmp_path).said
    files = written(tmp_path / group)
    assert said.count("no-right") == 2 and files.items() > kept.items()
    assert list(files.values()).count(b"theirs") == 2
