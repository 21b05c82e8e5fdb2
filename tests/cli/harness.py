"""Running the real commands, and looking at what they did."""

import json
from itertools import pairwise, zip_longest
from random import Random

from relay import subscribe
from relay.demo.sandbox import RELAY, wait_until
from tests import forking


def relay(*arguments, site=None, input=b"", ok=True, **options):
    """Run a command to its end. With `ok=None`, its exit status may be anything."""
    where = ["--site", site.directory] if site else []
    done = forking.run([*RELAY, *where, *arguments], input, **options)
    done.said = done.stderr.decode(errors="replace")
    assert "Traceback" not in done.said, done.said
    assert ok in (None, done.returncode == 0), done.said
    return done


def rows(*arguments, **options):
    return [json.loads(line) for line in relay(*arguments, "--json", **options).stdout.splitlines()]


def status(site):
    return rows("status", site=site, ok=None)[0]


def invite(site, name, *options):
    return relay("invite", name, *options, site=site).stdout.decode().strip()


def insert(site, group, name, data, *options):
    return rows("insert", "-g", group, "-n", name, *options, "-", site=site, input=data)[0]


def held(site, patterns="*"):
    """The group, name and bytes of each product in a site's queue, in order."""
    with subscribe(patterns, site=site.directory, since="all", follow=False) as products:
        return [(each.group, each.name, each.data) for each in products]


def files_in(directory):
    """The bytes of each product in a reader's folder, by path."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        str(path): (directory / path).read_bytes()
        for path in paths
        if not any(part.startswith(".relay") for part in path.parts)
    }


def make_files(directory, sizes, seed=0):
    """Write a file of noise for each size, and return their bytes by name."""
    random = Random(seed)
    contents = {f"{seed}-{number:05}.bin": random.randbytes(size) for number, size in enumerate(sizes)}
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in contents.items():
        (directory / name).write_bytes(data)
    return contents


def wait_for_count(count, *sites):
    for site in sites:
        wait_until(lambda site=site: site.count() >= count, f"{count} products at {site.name}")


def wait_for_link(site, *names):
    wait_until(lambda: site.linked() >= set(names), f"{site.name} to link to {names}")


def wait_for_refusal(site, reason):
    """Return its sentence, once it shows in both the status and the log."""
    wait_until(lambda: reason in site.status()["refusals"], f"{site.name} to report {reason}")
    snapshot = status(site)
    assert snapshot["refusals"][reason] >= 1
    assert f" {reason}: " in site.log_file.read_text()
    return snapshot["last_refusals"][reason]["detail"]


def chain(sandbox, *names, wants=(), publish="", **settings):
    """Linked sites, each fed by the one before. `wants` are those of the second and so on."""
    sites = [sandbox.site(name, **{"queue_size": "16MB"} | settings) for name in names]
    for (before, site), want in zip_longest(pairwise(sites), wants):
        site.join(sites[0].invite(site.name, publish=publish, may_invite=True), want, peers=[before])
    sandbox.start(*sites)
    for before, site in pairwise(sites):
        wait_for_link(site, before.name)
    return sites


class Running:
    """A command that prints JSON lines and goes on running, or is started again."""

    def __init__(self, sandbox, label, *arguments):
        self._sandbox, self._arguments = sandbox, arguments
        self.output, self.log_file = (sandbox.directory / f"{label}.{kind}" for kind in ("jsonl", "log"))
        self.start()

    def start(self):
        with self.output.open("ab") as output, self.log_file.open("ab") as log:
            self.process = self._sandbox.spawn(*self._arguments, "--json", stdout=output, stderr=log)

    def stop(self, how):
        self.process.send_signal(how)
        self.process.wait(30)
        assert "Traceback" not in self.log_file.read_text()
        self.output.write_bytes(b"".join(self._lines()))
        return self.process.returncode

    def _lines(self):
        return [line for line in self.output.read_bytes().splitlines(keepends=True) if line.endswith(b"\n")]

    def rows(self):
        return list(map(json.loads, self._lines()))

    def names(self):
        return [row["name"] for row in self.rows()]

    def wait_for(self, count):
        def enough():
            ended = self.process.poll() is not None
            found = len({row["id"] for row in self.rows()}) >= count
            assert found or not ended, self.log_file.read_text()
            return found

        wait_until(enough, f"{count} products in {self.output.name}", interval=0.03)

    def wait_until_it_says(self, words):
        wait_until(lambda: words in self.log_file.read_text(), f"{words!r} in {self.log_file.name}")


def start_reader(sandbox, invitation, *options, label="reader"):
    reader = Running(sandbox, label, "read", str(invitation), *options, "--to", sandbox.directory / label)
    reader.folder = sandbox.directory / label
    return reader
