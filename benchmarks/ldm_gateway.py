"""Draining a backlog through the LDM gateway: from a real LDM to a site, and from a site to a real LDM."""

import os
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import relay
from benchmarks import sites
from benchmarks.ldm import DEFAULT_PORT, Ldm
from benchmarks.ldm.server import ALLOW_ALL, NOT_FILLER
from benchmarks.namespaces import LOOPBACK
from benchmarks.systems.ldm import queue_size
from benchmarks.workloads import check, content, drain_rate, product_copies
from relay.demo.sandbox import LocalSite, wait_until
from relay.demo.workload import Arrival
from relay.gateways.ldm.client import delivering
from relay.gateways.ldm.protocol.messages import Info, ProductClass, Spec
from relay.subscriptions.feedtypes import ANY, parse_feedtype

_GATEWAY_PORT = DEFAULT_PORT + 1

# Feedtypes and identifiers in the real feeds' forms, so that sorting them costs what it would.
_FORMS = {
    "satellite": ("SATELLITE", "/data/ldm/pub/OR_ABI-L1b-RadF-M6C{part}_G16_s{number}.nc"),
    "nexrad2": ("NEXRAD2", "L2-BZIP2/K{part}/20270102070000/{number}/I/V06/0"),
    "nimage": ("NIMAGE", "/data/ldm/pub/OR_ABI-L2-CMIPC-M6C{part}_G18_s{number}.nc"),
    "ngrid": ("NGRID", "YAUP85 KWBC 020600 !grib2/ncep/M{part}/#000/202701020600F000/{number}"),
    "hds": ("HDS", "HTRA85 KWBC 020600 /m{part} !grib/ncep/M{part}/#211/{number}"),
    "fnexrad": ("FNEXRAD", "rad/NEXRCOMP/1km/{part}_{number}"),
    "nexrad3": ("NEXRAD3", "SDUS54 KOUN 020700 /pN0B{part} {number}"),
    "text": ("IDS|DDPLUS", "SAUS70 K{part} 020700 /pMTR{part} {number}"),
    "other": ("NOTHER", "TIRE00 K{part} 020700 {number}"),
}


def _header(arrival: Arrival, number: int) -> tuple[int, Arrival]:
    """Its feedtype, and the product as LDM would name it."""
    words = arrival.group.split(".")
    feed, form = _FORMS.get(words[1], ("EXP", "benchmark/{number}"))
    return parse_feedtype(feed), arrival._replace(
        name=form.format(part=words[-1][-3:], number=f"{number:010}")
    )


def _renamed(arrivals: Sequence[Arrival]) -> tuple[list[int], list[Arrival]]:
    headers = [_header(arrival, number) for number, arrival in enumerate(arrivals)]
    return [feedtype for feedtype, _ in headers], [arrival for _, arrival in headers]


def _gateway(testbed: sites.Testbed, arrivals: Sequence[Arrival], *conf: str) -> LocalSite:
    path = testbed.directory / "ldmd.conf"
    path.write_text("".join(f"{line}\n" for line in conf))
    table = {"conf": str(path), "listen": f"{LOOPBACK}:{_GATEWAY_PORT}", "home": str(testbed.directory)}
    return sites.add_site(testbed, "gateway", sites.room_for(arrivals), ldm=table)


def _ldm(testbed: sites.Testbed, arrivals: Sequence[Arrival], line: str) -> Ldm:
    size, capacity = queue_size(arrivals)
    ldm = testbed.cleanup.enter_context(Ldm(testbed.directory, [line], product_size=size, capacity=capacity))
    ldm.wrap_queue()
    return ldm


def _upstream(testbed: sites.Testbed, feedtypes: Sequence[int], arrivals: Sequence[Arrival]) -> Ldm:
    ldm = _ldm(testbed, arrivals, ALLOW_ALL)
    for number, (feedtype, arrival) in enumerate(zip(feedtypes, arrivals, strict=True)):
        ldm.queue.insert(number, content(arrival), feedtype=feedtype, identifier=arrival.name.encode())
    ldm.start()
    return ldm


def inbound(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """Products a second, from the first bundle's arrival to the last, as a gateway catches up with an LDM."""
    feedtypes, arrivals = _renamed(arrivals)
    with sites.sandbox(directory) as testbed:
        gateway = _gateway(testbed, arrivals, _upstream(testbed, feedtypes, arrivals).request_line())
        expected = gateway.count() + len(arrivals)
        os.sync()
        gateway.start()
        sites.await_count(gateway, expected)
        gateway.stop()
        return drain_rate(check(arrivals, sites.copies(gateway)))


def read(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """The same for a program with no site."""
    feedtypes, arrivals = _renamed(arrivals)
    with sites.sandbox(directory) as testbed:
        upstream = _upstream(testbed, feedtypes, arrivals)
        with relay.subscribe("idd.exp*", invitation=f"ldm://{upstream.address}:{upstream.port}") as products:
            return drain_rate(check(arrivals, product_copies(islice(products, len(arrivals)))))


def outbound(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """Products a second while an LDM catches up with a gateway, whose products came from an LDM."""
    feedtypes, arrivals = _renamed(arrivals)
    with sites.sandbox(directory) as testbed:
        downstream = _ldm(testbed, arrivals, f"REQUEST {NOT_FILLER} .* {LOOPBACK}:{_GATEWAY_PORT}")
        gateway = _gateway(testbed, arrivals, ALLOW_ALL, "ACCEPT ANY .* ^")
        expected = gateway.count() + len(arrivals)
        gateway.start()
        wait_until(lambda: "Listening for LDMs" in gateway.log_file.read_text(), "the gateway")
        _fill(feedtypes, arrivals)
        sites.await_count(gateway, expected)
        last, newest = sites.copies(gateway)[-1].name.encode(), downstream.queue.newest_first
        os.sync()
        downstream.start()
        downstream.wait_until(lambda: next(newest()).identifier == last, "catch up", sites.DELIVERY_SECONDS)
        gateway.stop()
        return drain_rate(check(arrivals, downstream.copies()))


def _fill(feedtypes: Sequence[int], arrivals: Sequence[Arrival]) -> None:
    with delivering(LOOPBACK, _GATEWAY_PORT, ProductClass((Spec(ANY),))) as delivery:
        for number, (feedtype, arrival) in enumerate(zip(feedtypes, arrivals, strict=True)):
            name = arrival.name.encode()
            info = Info(time.time(), os.urandom(16), b"ldm.invalid", feedtype, number, name, arrival.size)
            delivery.send(info, [content(arrival)])
