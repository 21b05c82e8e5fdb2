"""relay, with its defaults. Times are those that its queue stamped."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import relay
from benchmarks import sites
from benchmarks.systems.node import Action, Node
from benchmarks.workloads import WANT, Copy, content
from relay.demo.sandbox import LocalSite, wait_until
from relay.demo.workload import Arrival
from relay.words import DEFAULT_PORT


class Relay(Node):
    upstreams: Sequence[Relay]
    site: LocalSite

    def _create(self) -> None:
        place: dict[str, Any] = {}
        if self.host:
            place = {"address": f"{self.host.address}:{DEFAULT_PORT}", "prefix": self.host.prefix}
        self.site = sites.add_site(
            self.bed,
            f"site{len(self.bed.sites)}",
            sites.room_for(self.room),
            [upstream.site for upstream in self.upstreams],
            f'{WANT} name="{self.names}"' if self.names else WANT,
            self.wrapped,
            **place,
        )
        self._filler = self.site.count()
        self._quiet_at = [0.0]

    def launch(self) -> None:
        self.site.start(wait=False)

    def await_start(self) -> None:
        wait_until(self.site.status, f"{self.site.name} to start", sites.DELIVERY_SECONDS, interval=0.05)

    def await_links(self) -> None:
        sites.await_links(self.site, len(self.upstreams))

    @property
    def pid(self) -> int:
        assert self.site.process
        return self.site.process.pid

    def burst(self, arrivals: Sequence[Arrival]) -> Action:
        products = [(arrival.group, arrival.name, content(arrival)) for arrival in arrivals]

        def publish() -> None:
            with relay.Publisher(self.site.directory) as publisher:
                for group, name, data in products:
                    publisher.send(group, name, data)

        return publish

    def _singly(self, arrivals: Sequence[Arrival]) -> Iterator[Action]:
        with relay.Publisher(self.site.directory) as publisher:
            for arrival in arrivals:
                yield partial(publisher.publish, arrival.group, arrival.name, content(arrival))

    def _await(self, count: int, last: Arrival) -> None:
        sites.await_count(self.site, self._filler + count)
        self._quiet_at.append(time.time())

    def _copies(self) -> list[Copy]:
        return sites.copies(self.site, since=self._quiet_at[-2])
