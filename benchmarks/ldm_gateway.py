"""Draining a backlog through the LDM gateway: from a real LDM to a site, and from a site to a real LDM."""

import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import relay
from benchmarks import sites
from benchmarks.ldm import DEFAULT_PORT, Ldm, LdmError
from benchmarks.namespaces import LOOPBACK
from relay.demo.sandbox import LocalSite, wait_until
from relay.demo.workload import Arrival
from relay.gateways.ldm.client import delivering
from relay.gateways.ldm.messages import Info, ProductClass, Spec
from relay.queue.log import Log
from relay.subscriptions.feedtypes import ANY, parse_feedtype

_GATEWAY_PORT = DEFAULT_PORT + 1
_NOT_FILLER = "ANY-PPS"
_ROOM_PER_PRODUCT = 700
_WAIT_SECONDS = 120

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


def _header(arrival: Arrival, number: int) -> tuple[int, bytes]:
    words = arrival.group.split(".")
    feed, form = _FORMS.get(words[1], ("EXP", "benchmark/{number}"))
    return parse_feedtype(feed), form.format(part=words[-1][-3:], number=f"{number:010}").encode()


def _gateway(testbed: sites.Testbed, arrivals: Sequence[Arrival], *conf: str) -> LocalSite:
    path = testbed.directory / "ldmd.conf"
    path.write_text("".join(f"{line}\n" for line in conf))
    table = {"conf": str(path), "listen": f"{LOOPBACK}:{_GATEWAY_PORT}", "home": str(testbed.directory)}
    room = int(1.05 * sum(arrival.size + _ROOM_PER_PRODUCT for arrival in arrivals)) + 16 * sites.MB
    return sites.add_site(testbed, "gateway", room, ldm=table)


def _ldm(directory: Path, arrivals: Sequence[Arrival], line: str) -> Ldm:
    sizes = [arrival.size for arrival in arrivals]
    is_uniform = len(set(sizes)) == 1
    capacity = len(sizes) if is_uniform else int(1.2 * len(sizes))  # Mixed sizes leave holes in its queue.
    return Ldm(
        directory, [line], product_size=sum(sizes) // len(sizes) + 128 * (not is_uniform), capacity=capacity
    )


def inbound(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """Products a second, from the first bundle's arrival to the last, as a gateway catches up with an LDM."""
    with sites.sandbox(directory) as testbed, _ldm(directory, arrivals, "ALLOW ANY ^") as upstream:
        upstream.wrap_queue()
        for number, arrival in enumerate(arrivals):
            feedtype, identifier = _header(arrival, number)
            upstream.queue.insert(number, sites.body(arrival.size), feedtype=feedtype, identifier=identifier)
        gateway = _gateway(testbed, arrivals, upstream.request_line(_NOT_FILLER))
        expected = gateway.count() + len(arrivals)
        upstream.start()
        gateway.start()
        with closing(Log(gateway.directory)) as log:
            upstream.wait_until(lambda: log.ring.ordinal >= expected, "deliver", _WAIT_SECONDS)
        gateway.stop()
        products = relay.subscribe(sites.WANT, site=gateway.directory, since="all", follow=False)
        rows = [(each.received, each.attributes["ldm.sequence"], each.size) for each in products]
    if sorted(row[1:] for row in rows) != list(enumerate(each.size for each in arrivals)):
        raise LdmError("the gateway does not have exactly the products that were sent")
    times = [row[0] for row in rows]
    return (len(times) - times.count(times[0])) / (times[-1] - times[0])


def outbound(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """Products a second while an LDM catches up with a gateway, whose products came from an LDM."""
    request = f"REQUEST {_NOT_FILLER} .* {LOOPBACK}:{_GATEWAY_PORT}"
    with sites.sandbox(directory) as testbed, _ldm(directory, arrivals, request) as downstream:
        downstream.wrap_queue()
        gateway = _gateway(testbed, arrivals, "ALLOW ANY ^", "ACCEPT ANY .* ^")
        gateway.start()
        wait_until(lambda: "Listening for LDMs" in gateway.log_file.read_text(), "the gateway")
        _fill(arrivals)
        last = _last_sequence(gateway)
        downstream.start()
        newest = downstream.queue.newest_first
        downstream.wait_until(lambda: next(newest()).sequence == last, "catch up", _WAIT_SECONDS)
        gateway.stop()
        entries = [each for each in newest() if each.sequence < len(arrivals)]
    if sorted(each[:2] for each in entries) != list(enumerate(each.size for each in arrivals)):
        raise LdmError("the LDM does not have exactly the products that were sent")
    return (len(entries) - 1) / (entries[0].inserted - entries[-1].inserted)


def _fill(arrivals: Sequence[Arrival]) -> None:
    with delivering(LOOPBACK, _GATEWAY_PORT, ProductClass((Spec(ANY),))) as delivery:
        for number, arrival in enumerate(arrivals):
            feedtype, identifier = _header(arrival, number)
            info = Info(
                time.time(), os.urandom(16), b"ldm.invalid", feedtype, number, identifier, arrival.size
            )
            delivery.send(info, [sites.body(arrival.size)])


def _last_sequence(site: LocalSite) -> str | int:
    (last,) = deque(relay.subscribe(sites.WANT, site=site.directory, since="all", follow=False), maxlen=1)
    return last.attributes["ldm.sequence"]
