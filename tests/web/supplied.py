"""A site's views, made up, for what a few real daemons cannot show."""

import math
import time
from random import Random

from relay.insight.snapshot import (
    Disk,
    Gap,
    Group,
    LastRefusal,
    Latency,
    Member,
    Network,
    Peer,
    Point,
    Pool,
    PoolMember,
    Problem,
    Queue,
    Snapshot,
    Traffic,
    Verdict,
)

NETWORK = "00" * 12


def latency(median):
    return Latency(median, 2 * median, 5 * median)


def groups(text):
    return [
        Group(
            name=name,
            products=9,
            bytes=900,
            hourly_bytes=5e8,
            samples=[text],
            latency=latency(0.2),
            product_rate=1,
            last=time.time(),
            quiet=True,
        )
        for name in ("open.text.warn", "secret.radar.ktlx")
    ]


def snapshot(text, label="hub"):
    """`text` is in every field that can name a group or a product, and `label` in every site's name."""
    now = time.time()
    rule = {"file": text, "line": 1, "action": "PIPE", "count": 3, "waiting": 0, "failed": 1, "problem": text}
    return Snapshot(
        name=label,
        directory=text,
        time=now,
        running=True,
        started=now - 600,
        verdict=Verdict("warning", f"{label} has a problem.", [Problem("warning", "quiet", text, text)]),
        traffic=Traffic(
            products=18, bytes=1800, product_rate=109, byte_rate=15e6, latency=latency(0.2), last=now
        ),
        groups=groups(text),
        queue=Queue(10**9, 10**8, 18, now - 600, 0, 600, 10**10),
        disk=Disk(10**12, 10**11),
        networks=[Network(label, NETWORK, label, now + 10**6, text, 4, [label])],
        peers=[
            Peer(
                name=label, address="192.0.2.1:388", state="down", protocol="ldm", problem=text, notes=[text]
            ),
            Peer(
                name=label,
                address="192.0.2.2:7388",
                state="up",
                since=now,
                lag=0.1,
                clock_offset=0,
                round_trip=0.02,
            ),
        ],
        pool=Pool(
            [
                PoolMember(name=label, address="", state="up", is_self=True, leading=True, downstreams=3),
                PoolMember(name=None, address="192.0.2.3:7388", state="down"),
            ]
        ),
        gaps=[Gap(label, text, 3)],
        refusals={"no-right": 2},
        last_refusals={"no-right": LastRefusal(now, text)},
        workers={"actions": {"pid": 1, "restarts": 0, "problem": text, "rules": [rule]}},
    )


def members(count, label="site", carries="*"):
    """Each takes from earlier ones, and prefers the earliest. One in forty is down, and so is the second."""
    random, sites = Random(count), []
    for number in range(count):
        hubs = [str(int(number * random.random() ** 2 / 4)) for _ in range(3 * bool(number))]
        sites.append(
            Member(
                id=str(number),
                name=f"{label}-{number}",
                network="idd",
                up=number % 40 != 1 + count // 20,
                is_self=number == count - 1,
                heard=time.time() - 20,
                carries=carries,
                level="ok" if number % 53 != 3 else "warning",
                troubles=["clock"] * (number % 53 == 3),
                byte_rate=1e6,
                latency=latency(0.1),
                sources=hubs[: 1 + (number % 3 == 0)],
                standbys=hubs[2:],
            )
        )
    return sites


def series():
    start = time.time() // 10 * 10 - 3600
    waves = [2 + math.sin(step / 7) for step in range(360)]
    return [
        Point(start + 10 * step, 50 * wave, 7e6 * wave, latency(wave / 10)) for step, wave in enumerate(waves)
    ]
