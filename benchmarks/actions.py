"""Rules acting on a backlog, in the relay and in LDM's pqact.

Both are timed alike, by the growth of the file that is written most, so starting up counts for neither.
The clock stops when every appended file has its full size.
"""

import json
import os
import re
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import relay
from benchmarks import ldm, sites
from benchmarks.ldm.queue import ORIGIN
from benchmarks.needs import shared
from benchmarks.row import RELAY, Run
from benchmarks.workloads import MB, content
from relay.demo.sandbox import LocalSite, wait_until
from relay.demo.workload import Arrival
from relay.errors import RelayError
from relay.pqact.rules import Action
from relay.pqact.ruleset import RuleSet
from relay.product import Product
from relay.subscriptions import feedtypes

ONE_FILE = "EXP\t^benchmark\tFILE\tout/all\n"
ONE_PIPE = 'EXP\t^benchmark\tPIPE\tsh -c "mkdir -p out; exec cat >out/all"\n'

_REAL_FILES = ("Unidata-gempak/ldm/etc/templates", "Unidata-ldm-docker/example/etc/TDS")
_OFFLINE = ("unshare", "--net", "--ipc", *(["--map-root-user"] if os.geteuid() else []))
_LOOK = 0.002


class Header(NamedTuple):
    name: str
    feedtype: int
    sequence: int
    created: float

    @property
    def signature(self) -> bytes:
        return self.sequence.to_bytes(16, "little")

    def product(self) -> Product:
        group, attributes = feedtypes.feed_group(self.feedtype), self.attributes()
        return Product("", group, self.name, 0, self.created, 0, "", (), attributes, False, False, tuple)

    def attributes(self) -> dict[str, str | int]:
        return {
            feedtypes.FEEDTYPE_KEY: self.feedtype,
            feedtypes.SEQUENCE_KEY: self.sequence,
            feedtypes.SIGNATURE_KEY: self.signature.hex(),
            feedtypes.ORIGIN_KEY: ORIGIN,
        }


class Workload(NamedTuple):
    rules: str
    headers: Sequence[Header]
    size: int
    expected: Mapping[str, Sequence[Header]]
    """What each appended file is to hold."""

    def body(self, header: Header) -> bytes:
        return content(Arrival(header.sequence, "", header.name, self.size))

    def products(self) -> Iterator[tuple[Header, bytes]]:
        return ((header, self.body(header)) for header in self.headers)

    def check(self, data: Path) -> None:
        """That no file has a wrong byte. `_rate` has seen to their lengths."""
        for path, headers in self.expected.items():
            written = (data / path).read_bytes() if (data / path).exists() else b""
            if not b"".join(map(self.body, headers)).startswith(written):
                raise RelayError(f"{path} does not hold the products that its rule matches.")


def one_rule(rule: str, size: int, count: int) -> Workload:
    now = time.time()
    headers = [Header(f"benchmark/{number:010}", feedtypes.EXP, number, now) for number in range(count)]
    return Workload(rule, headers, size, {"out/all": headers})


def real_rules(size: int, count: int, *, overwriting: bool) -> Workload:
    """The FILE rules of GEMPAK and THREDDS, over real names, which come round again every few thousand.

    The few rules with -overwrite give nearly every radar product a file of its own, so with them it is the
    file system that is timed, and without them the matching.
    """
    real = real_headers()
    headers = [header._replace(sequence=number) for number, header in enumerate(islice(cycle(real), count))]
    files = (
        path for each in _REAL_FILES for path in sorted(shared(f"ldm/sites/{each}").glob("*.expected.jsonl"))
    )
    text = harmless((path.with_name(path.name.removesuffix(".expected.jsonl")) for path in files), real)
    text = "".join(line for line in text.splitlines(True) if overwriting or "-overwrite" not in line)
    rules, expected, altered = RuleSet.parse(text), defaultdict[str, list[Header]](list), set()
    for header in headers:
        for firing in rules.firings(header.product()):
            expected[firing.args[-1]].append(header)
            options = firing.options
            if options.overwrite or options.strip or options.removewmo or options.metadata:
                altered.add(firing.args[-1])
    return Workload(text, headers, size, {path: expected[path] for path in expected.keys() - altered})


def real_headers() -> list[Header]:
    rows, now = map(json.loads, shared("ldm/identifiers.jsonl").read_text().splitlines()), time.time()
    return [Header(row["name"], feedtypes.parse_feedtype(row["feedtype"]), row["seq"], now) for row in rows]


def harmless(files: Iterable[Path], headers: Sequence[Header]) -> str:
    """The FILE rules of real files, made to write below `out`.

    LDM splits a path at a captured space and follows `..`, so a rule that these names lead there is left out.
    """
    lines = []
    for rule in (rule for file in files for rule in RuleSet.load(file).rules if rule.action is Action.FILE):
        *start, path = rule.text.rsplit(maxsplit=1)
        lines.append(f"{start[0]}\tout/{path.lstrip('/')}\n")
    rules = RuleSet.parse("".join(lines))
    firings = (firing for header in headers for firing in rules.firings(header.product()))
    unsafe = {each.rule.line for each in firings if re.search(r'[\s"%]|\.\.|__|_$', each.args[-1])}
    return "".join(line for number, line in enumerate(lines, 1) if number not in unsafe)


def publish(site: LocalSite, products: Iterable[tuple[Header, bytes]]) -> None:
    with relay.Publisher(site.directory) as publisher:
        for header, data in products:
            group, attributes = feedtypes.feed_group(header.feedtype), header.attributes()
            publisher.send(
                group, header.name, data, created=header.created, key=header.signature, attributes=attributes
            )


def runs(workload: Callable[[], Workload]) -> dict[str, Run]:
    return {RELAY: lambda at: relay_rate(at, workload()), "LDM": lambda at: ldm_rate(at, workload())}


def relay_rate(directory: Path, workload: Workload) -> float:
    """Products a second."""
    with sites.sandbox(directory) as sandbox:
        site = sites.add_site(
            sandbox, "site", len(workload.headers) * (workload.size * 11 // 10 + 500) + 16 * MB
        )
        (site.directory / "pqact.conf").write_text(workload.rules)
        site.configure(actions={"pqact": ["pqact.conf"]})
        site.start()
        wait_until(lambda: "rules" in site.status()["workers"]["actions"], "the rules to start")
        site.stop()
        publish(site, workload.products())
        os.sync()
        site.start(wait=False)
        rate = _rate(site.directory / "data", workload)
        site.stop()
        return rate


@contextmanager
def ldm_pqact(
    directory: Path, rules: str, products: Iterable[tuple[Header, bytes]], size: int, count: int, data: Path
) -> Iterator[list[str]]:
    """Yields the command with which LDM takes the products through the rules once, writing in `data`."""
    with ldm.Ldm(directory, [], product_size=size + 256, capacity=count, prefix=_OFFLINE) as instance:
        for header, body in products:
            instance.queue.inserter(
                header.sequence,
                body,
                feedtype=header.feedtype,
                identifier=header.name.encode(),
                signature=header.signature,
                created=header.created,
            )()
        (instance.home / "pqact.conf").write_text(rules)
        yield [
            *(*_OFFLINE, "env", f"LDMHOME={instance.home}", f"{ldm.installation()}/bin/pqact"),
            *("-l", f"{instance.home}/pqact.log", "-i", "0", "-o", "3600", "-d", str(data)),
            *("-q", f"{instance.home}/ldm.pq", f"{instance.home}/pqact.conf"),
        ]


def ldm_rate(directory: Path, workload: Workload) -> float:
    with TemporaryDirectory(dir=directory) as temporary:
        data, count = Path(temporary).resolve(), len(workload.headers)
        with ldm_pqact(directory, workload.rules, workload.products(), workload.size, count, data) as command:
            os.sync()
            with subprocess.Popen(command, process_group=0) as pqact:
                return _rate(data, workload, lambda: pqact.poll() is not None)


def _rate(data: Path, workload: Workload, has_ended: Callable[[], bool] = lambda: False) -> float:
    """LDM now and then ends a product short. It is credited with all of them, unless it missed many."""

    expected = {path: len(headers) * workload.size for path, headers in workload.expected.items()}

    def size(path: str) -> int:
        try:
            return (data / path).stat().st_size
        except FileNotFoundError:
            return 0

    def missing() -> int:
        return sum(abs(n - size(path)) for path, n in expected.items())

    busiest, full = max(expected.items(), key=lambda item: item[1])
    first = wait_until(lambda: size(busiest), "the first product", 60, _LOOK)
    started = time.perf_counter()
    if first >= full:
        raise RelayError("The busiest file was written at once, so it has no rate. Use a larger --scale.")
    wait_until(lambda: size(busiest) >= full or has_ended(), "the last product", 40, _LOOK)
    wait_until(lambda: not missing() or has_ended(), "every file", 30, _LOOK)
    seconds = time.perf_counter() - started
    wait_until(lambda: missing() <= sum(expected.values()) / 1000, "nearly every product", 5)
    workload.check(data)
    return len(workload.headers) * (1 - first / full) / seconds
