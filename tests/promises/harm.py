"""What a failing disk or a careless hand does to a file, and a site to do it to."""

import json
import os
from contextlib import closing
from random import Random

import relay
from relay.demo.sandbox import wait_until
from relay.errors import RelayError
from relay.queue.log import Log

PATIENCE = 45
SIZES = [200, 30_000, 600_000, 200_000, 5_000, 250_000]
RULES = "groups=wx.*\t^(.*)$\tFILE\t-overwrite -close\t\\1\n"


def flip(path, offset, random):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << random.randrange(8)]), offset)


def flip_bits(path, random):
    """Here and there among the bytes that are in use, which in a preallocated file are few."""
    with path.open("rb") as file:
        used = len(file.read(8_000_000).rstrip(b"\0"))
    spared = 4096 if path.name == "queue" else 0  # Its first page has harms of its own.
    for _ in range(20 if used > spared else 0):
        flip(path, random.randrange(spared, used), random)


def zero_first_sector(path, _):
    with path.open("r+b") as file:
        file.write(bytes(min(512, path.stat().st_size)))


def truncate(path, random):
    with path.open("rb") as file:
        os.truncate(path, random.randrange(len(file.read(8_000_000).rstrip(b"\0")) or 1))


def delete(path, _):
    path.unlink()


HARMS = {harm.__name__: harm for harm in (flip_bits, zero_first_sector, truncate, delete)}


class Pair:
    """A hub that keeps everything, and a victim with a small queue."""

    def __init__(self, sandbox, seed, **settings):
        self.random = Random(seed)
        self.products = {}
        self.hub = sandbox.site("hub")
        self.victim = sandbox.site("victim", **{"queue_size": "4MB"} | settings)
        self.victim.join(self.hub.invite("victim", publish="*"), "*")
        sandbox.start()
        wait_until(self.victim.linked, "the link", PATIENCE)

    @classmethod
    def with_services(cls, sandbox, seed, **settings):
        pair = cls(sandbox, seed, archive={"groups": "wx.kept", "max_age": "1d"}, **settings)
        (pair.victim.directory / "pqact.conf").write_text(RULES)
        pair.victim.configure(actions={"pqact": "pqact.conf"})
        return pair

    def publish(self, site, group, sizes):
        batch = {str(len(self.products) + n): self.random.randbytes(size) for n, size in enumerate(sizes)}
        self.products |= batch
        with relay.Publisher(site.directory) as publisher:
            for name, data in batch.items():
                publisher.publish(group, name, data)
        return set(batch)

    def settle(self):
        """Wait until both have everything."""
        for site in (self.hub, self.victim):
            wait_until(lambda site=site: site.count() >= len(self.products), "the products", PATIENCE)

    def read(self, **options):
        """The names that a subscription at the victim gets now. None may come with the wrong content."""
        names = []
        options = {"since": "all", "follow": False} | options
        with relay.subscribe("wx.*", site=self.victim.directory, **options) as products:
            for product in products:
                try:
                    assert product.data == self.products[product.name]
                    names.append(product.name)
                except RelayError:
                    pass
        return names

    def wait_to_read(self, wanted, **options):
        got = set()
        try:
            wait_until(lambda: got.update(self.read(**options)) or wanted <= got, "products", PATIENCE, 0.2)
        except RelayError:
            raise AssertionError(f"never read {sorted(wanted - got)}") from None

    def wait_for_rules(self, names):
        def is_filed(name):
            path = self.victim.directory / "data" / name
            return path.exists() and path.read_bytes() == self.products[name]

        wait_until(lambda: all(map(is_filed, names)), "the rules", PATIENCE, 0.1)
        self.wait_for_workers()

    def wait_for_workers(self):
        with closing(Log(self.victim.directory)) as log:
            head = log.ring.head
        for name in {"archive", "actions"} & self.victim.status()["workers"].keys():
            path = self.victim.directory / "cursors" / f"worker.{name}.v1"
            wait_until(lambda path=path: path.exists() and place_in(path) >= head, name, PATIENCE, 0.1)

    def wait_for_report(self, reason, log_start=0):
        def is_reported():
            is_logged = f"{reason}: " in self.victim.log_file.read_text()[log_start:]
            return is_logged and self.victim.status().get("refusals", {}).get(reason)

        wait_until(is_reported, f"{reason} in the log and the status", PATIENCE, 0.1)


def place_in(path):
    try:
        return json.loads(path.read_bytes())[0]
    except ValueError:
        return -1
