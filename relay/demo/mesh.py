"""The demo itself: a diamond of sites with a cycle, a reader, a feed, and a relay killed part-way."""

import os
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random

from relay import api, limits
from relay.demo import audit
from relay.demo.audit import Audit, Fingerprint
from relay.demo.feeds import Item
from relay.demo.sandbox import LocalSite, Sandbox, wait_until
from relay.demo.workload import idd_mix
from relay.errors import RelayError
from relay.site.publisher import Publisher

READER = "reader"
PICTURE = """
           ┌── east ──┐
  source ──┤    │     ├── campus ── reader
           └── west ──┘
"""

_KILL_AT, _RESTART_AT = 0.4, 0.7
_TICK = 0.05
_STANDSTILL = 20.0
_STAYING_SPEED, _SHRINKING = 0.2, 30  # Fewer and smaller products than the IDD's, to spare the disk.
_STAYING_QUEUE = 100_000_000
_SWEEP_EVERY = 200
_OUTAGE_EVERY, _OUTAGE = 120.0, 20.0


class Mesh:
    """`tell` takes each event as a sentence. `tick` is called often, and may raise to end the demo."""

    def __init__(
        self,
        sandbox: Sandbox,
        feed: Sequence[Item],
        tell: Callable[[str], None],
        tick: Callable[[], None],
        with_page: bool,
    ) -> None:
        self._sandbox, self._feed, self._tell, self._tick = sandbox, feed, tell, tick
        self._folder, self._listing = sandbox.directory / READER, sandbox.directory / "reader.jsonl"
        self._published: set[Fingerprint] = set()
        self._listed = self._listed_bytes = 0
        # Each queue holds the whole feed, so that all of it can be checked at the end.
        room = sum(item.size + 2 * limits.KIB for item in feed) * 5 // 4 + 8 * limits.MIB
        size = str(max(room, _STAYING_QUEUE * with_page))
        names = "source", "east", "west", "campus"
        self.sites = [sandbox.site(name, queue_size=size) for name in names]
        if with_page:
            self.sites[-1].configure(web={"listen": sandbox.free_address()})

    def run(self) -> list[Audit]:
        self._start()
        self._publish()
        self._wait_for_delivery()
        audits = self._audit()
        self._tell("Hashed all that each queue, and the reader's folder, holds.")
        return audits

    def page(self) -> str:
        def url() -> str:
            return str(self.sites[-1].status()["workers"]["web"].get("url", ""))

        self._wait(lambda: bool(url()), "the page")
        return url()

    def stay(self) -> None:
        """Publish until `tick` raises."""
        source, east, west, _ = self.sites
        started, victim, next_change = time.monotonic(), None, _OUTAGE_EVERY / 2
        with Publisher(source.directory, on_progress=self._on_progress) as publisher:
            for number, arrival in enumerate(idd_mix(Random(), _STAYING_SPEED)):
                if number % _SWEEP_EVERY == 0:
                    self._sweep()
                self._sleep_until(started + arrival.time)
                publisher.send(arrival.group, arrival.name, os.urandom(1 + arrival.size // _SHRINKING))
                if arrival.time > next_change and victim:
                    self._revive(victim)
                    victim, next_change = None, arrival.time + _OUTAGE_EVERY - _OUTAGE
                elif arrival.time > next_change:
                    victim, next_change = self._kill_the_busier(east, west), arrival.time + _OUTAGE

    def _sweep(self) -> None:
        """What the reader writes would grow without end."""
        os.truncate(self._listing, 0)
        for file in self._folder.glob("[!.]*/**/[!.]*"):
            if file.is_file():
                file.unlink()

    def counts(self) -> dict[str, int]:
        """How many products each site, and the reader, has taken so far."""
        with suppress(FileNotFoundError), self._listing.open("rb") as listing:
            listing.seek(self._listed_bytes)
            self._listed += listing.read().count(b"\n")
            self._listed_bytes = listing.tell()
        return {site.name: site.count() for site in self.sites} | {READER: self._listed}

    def _start(self) -> None:
        source, east, west, campus = self.sites
        east.join(source.invite("east"), peers=[source])
        west.join(source.invite("west"), peers=[source, east])
        campus.join(source.invite("campus", may_invite=True), peers=[east, west])
        invitation = self._sandbox.directory / "invitation.txt"
        invitation.write_text(str(campus.invite(READER)))
        for site in self.sites:
            site.start(wait=False)
        with self._listing.open("ab") as listing, (self._sandbox.directory / "reader.log").open("wb") as log:
            arguments = ("read", str(invitation), "--json", "--to", str(self._folder))
            self._sandbox.spawn(*arguments, stdin=subprocess.DEVNULL, stdout=listing, stderr=log)
        links = {east: {"source", "west"}, west: {"source"}, campus: {"east", "west", READER}}
        self._wait(lambda: all(site.linked() >= peers for site, peers in links.items()), "the sites to link")
        self._tell("Started four relayd processes and a reader, linked by TLS.")

    def _publish(self) -> None:
        source, east, west, _ = self.sites
        started, victim = time.monotonic(), east
        with Publisher(source.directory, on_progress=self._on_progress) as publisher:
            for number, item in enumerate(self._feed):
                content = item.content()
                digest = audit.digest_of(content if isinstance(content, Path) else [content])
                self._published.add(Fingerprint(item.group, item.name, digest))
                self._sleep_until(started + item.time)
                publisher.send(item.group, item.name, content)
                if number == int(_KILL_AT * len(self._feed)):
                    victim = self._kill_the_busier(east, west)
                if number == int(_RESTART_AT * len(self._feed)):
                    self._revive(victim)

    def _revive(self, victim: LocalSite) -> None:
        victim.start(wait=False)
        self._tell(f"Started {victim.name} again. It recovers its queue and catches up.")

    def _on_progress(self, _: int) -> None:
        if threading.current_thread() is threading.main_thread():
            self._tick()

    def _sleep_until(self, moment: float) -> None:
        self._tick()
        while (left := moment - time.monotonic()) > 0:
            time.sleep(min(left, _TICK))
            self._tick()

    def _kill_the_busier(self, *relays: LocalSite) -> LocalSite:
        with api.subscribe(site=self.sites[-1].directory, since="30s", follow=False) as products:
            supplied = Counter(product.path[-2] for product in products)
        victim = max(relays, key=lambda relay: supplied[relay.name])
        victim.stop(signal.SIGKILL)
        self._tell(f"Killed {victim.name}, campus's busier supplier, with kill -9.")
        return victim

    def _wait_for_delivery(self) -> None:
        """Wait while anything moves. If it stops short, the audit says what is missing."""
        with suppress(RelayError):
            while min((counts := self.counts()).values()) < len(self._feed):
                self._wait(lambda: self.counts() != counts, "more products", _STANDSTILL)

    def _audit(self) -> list[Audit]:
        audits = []
        for site in self.sites:
            self._tick()
            audits.append(Audit(site.name, self._published, audit.in_queue(site.directory)))
        return [*audits, Audit(READER, self._published, audit.in_folder(self._folder, self._listing))]

    def _wait(self, condition: Callable[[], bool], what: str, timeout: float = 60.0) -> None:
        def check() -> bool:
            self._tick()
            return condition()

        wait_until(check, what, timeout, _TICK)
