"""The stand-ins for LDM's tools, run as scripts run them."""

import hashlib
import os
import re
import signal
import subprocess
from random import Random

import pytest

from benchmarks.ldm import installation
from relay import Publisher, subscribe
from tests.cli.harness import held, relay


def tool(site, *arguments, status=0, **options):
    done = relay("ldm", *arguments, site=site, ok=None, cwd=site.directory.parent, **options)
    assert done.returncode == status, done.said
    return done


def messages(log):
    """What follows the time, the program and the place, with creation times left out."""
    lines = [re.fullmatch(r"\d{8}T\d{6}\.\d{6}Z \w+\[\d+\] +\S+ +(.*)", line)[1] for line in log.splitlines()]
    return [re.sub(r"\d{14}\.\d{6}", "TIME", line) for line in lines]


@pytest.fixture
def site(sandbox):
    for name in "abc":
        (sandbox.directory / name).write_text(f"{name}\n")
    (sandbox.directory / "empty").touch()
    return sandbox.site("site", queue_size="16MB")


def test_pqinsert_labels_sorts_and_survives_a_kill(site):
    site.start()
    large = Random(0).randbytes(700_000)
    name = "L2-BZIP2/KTLX/20270102000000/1/1/S/V06/0"
    tool(site, "pqinsert", "-f", "craft", "-s7", "-p", name, input=large)
    site.stop(signal.SIGKILL)
    with subscribe("*", site=site.directory, since="all", follow=False) as products:
        (product,) = products
        assert (product.group, product.name, product.data) == ("idd.nexrad2.ktlx", name, large)
    assert product.attributes["ldm.signature"] == hashlib.md5(large).hexdigest()
    assert (product.attributes["ldm.feedtype"], product.attributes["ldm.sequence"]) == (1 << 28, 7)
    # The same signature is a duplicate anywhere in the feed, however its name is sorted.
    tool(site, "pqinsert", "-fNEXRAD2", "-p", name.replace("KTLX", "KINX"), input=large, status=4)


def test_pqinsert_goes_on_after_a_bad_file_and_says_so(site):
    done = tool(site, "pqinsert", "a", "missing", "empty", ".", "b", "a", status=3)
    assert [name for _, name, _ in held(site)] == ["a", "b"]
    assert done.said.count("ERROR") == 4
    tool(site, "pqinsert", "-p", "x" * 256, "c", status=3)
    tool(site, "pqinsert", "c")


def test_mistakes_have_ldms_exit_statuses(site):
    assert "Did you mean EXP?" in tool(site, "pqinsert", "-f", "EXPP", "a", status=1).said
    tool(site, "pqinsert", "-Z", status=1)
    assert "relay init" in tool(site, "pqinsert", "--site", "nowhere", "a", status=2).said
    assert "not valid" in tool(site, "pqcat", "-p", "(", status=1).said
    assert held(site) == []


def test_pqinsert_follows_the_sites_table(site):
    (site.directory / "own").write_text(r"EXP \1 ^(.)")
    with site.site.config_file.open("a") as config:
        config.write('\n[LDM]\nGroups = "own"\nhostname = "me.example"\n')
    (site.directory / "ldmd.conf").write_text("ALLOW ANY ^nobody$")
    tool(site, "pqinsert", "a")
    assert held(site) == [("idd.exp.a", "a", b"a\n")]
    assert " a me.example\n" in tool(site, "pqcat", "-vO").said


def test_pqcat_chooses_appends_and_keeps_names_as_text(site):
    with Publisher(site.directory) as publisher:
        publisher.publish("wx", "old", b"old ", created=1e9)
        publisher.publish("wx", "two\nlines", b"new ")
        publisher.publish("idd.hds.is", "two", b"hds ")
    assert tool(site, "pqcat", "-o", "600").stdout == b"new hds "
    done = tool(site, "pqcat", "-vc", "-f", "EXP", "-p", "^two", "-l", "log", "a")
    assert (done.stdout, done.said, (site.directory.parent / "a").read_text()) == (b"", "", "a\nnew ")
    assert messages((site.directory.parent / "log").read_text())[1:] == [
        r"INFO           4 TIME EXP 000  two\nlines",
        "NOTE  Exiting",
        "NOTE  Number of products 1",
    ]


def test_pqcat_finds_damage(site):
    tool(site, "pqinsert", input=b"precious bytes")
    assert tool(site, "pqcat", "-s").stdout == b""
    with (site.directory / "queue").open("r+b") as queue:
        queue.seek(queue.read(100_000).index(b"precious"))
        queue.write(b"spurious")
    assert "damaged" in tool(site, "pqcat", "-s", status=1).said


def test_pqcat_follows_until_it_is_stopped(site, sandbox):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = sandbox.spawn("ldm", "pqcat", "-i", "30", "--site", site.directory, **pipes)
    tool(site, "pqinsert", "a")
    assert process.stdout.readline() == b"a\n"
    process.terminate()
    assert process.communicate()[1].endswith(b"Number of products 1\n")
    assert process.returncode == 0


def test_pqmon(site):
    assert tool(site, "pqmon", "-S").stdout.split()[6:] == b"0 0 -1 -1 -1 0".split()
    tool(site, "pqinsert", "a", "b")
    full, capacity, _, used, _, _, count, oldest, youngest, *_ = map(
        int, tool(site, "pqmon", "-S").stdout.split()
    )
    assert (full, count) == (0, 2)
    assert 4 < used < 15e6 < capacity
    assert 0 <= youngest <= oldest < 120
    columns = dict(zip(*map(str.split, messages(tool(site, "pqmon", "-e").said)[-2:]), strict=True))
    assert (columns["nprods"], columns["nbytes"]) == ("2", str(used))


def test_links_work_from_cron_and_replace_only_their_own(site):
    folder = site.directory.parent / "my $tools"
    for _ in range(2):
        tool(site, "link", folder)
    cron = {"PATH": f"{folder}:{os.defpath}", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    subprocess.run("echo data | pqinsert -p 'a  *'", shell=True, env=cron, check=True)
    assert held(site) == [("idd.exp", "a  *", b"data\n")]
    (folder / "pqinsert").unlink()
    (folder / "pqcat").write_text("mine")
    (folder / "pqmon").unlink()
    (folder / "pqmon").symlink_to("nowhere")
    assert "pqcat, pqmon, so nothing was changed" in tool(site, "link", folder, status=1).said
    assert ((folder / "pqcat").read_text(), (folder / "pqinsert").exists()) == ("mine", False)


SCRIPT = [
    "pqinsert -v a b",
    "pqinsert -v a c",
    "pqinsert -v -i -p foo -f IDS|DDPLUS -s 5 a b",
    "pqinsert -v -f HDS",
    "pqcat -v -O -f EXP|HDS",
    "pqcat -c -f IDS -p ^foo",
    "pqcat -s",
]


def test_ldms_own_tools_say_the_same(site, tmp_path):
    if not (ldm := installation()):
        pytest.skip("LDMHOME does not lead to an LDM")
    (tmp_path / "etc").mkdir()
    registry = "<registry><hostname>ldm.invalid</hostname><queue><path>q</path></queue></registry>"
    (tmp_path / "etc/registry.xml").write_text(registry)
    options = {"env": os.environ | {"LDMHOME": str(tmp_path)}, "input": b"piped", "process_group": 0}
    subprocess.run([ldm / "bin/pqcreate", "-s1M", "-S100", "-q", tmp_path / "q"], check=True, **options)
    for name, *words in map(str.split, SCRIPT):
        words = ["-l-", "-q", "q", *words]
        real = subprocess.run([ldm / "bin" / name, *words], capture_output=True, cwd=tmp_path, **options)
        ours = tool(site, name, *words, status=real.returncode, **options)
        said = [
            [line for line in messages(log) if "Starting Up" not in line]
            for log in (ours.said, real.stderr.decode())
        ]
        assert (ours.stdout, said[0]) == (real.stdout, said[1])
