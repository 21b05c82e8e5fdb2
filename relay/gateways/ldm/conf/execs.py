"""What the EXEC entries mean here: rules for our own engine, reports to send, or programs to supervise."""

from dataclasses import dataclass, field
from getopt import GetoptError, gnu_getopt
from pathlib import Path

from relay import limits
from relay.errors import RelayError
from relay.gateways.ldm.conf.entries import Entry, Exec
from relay.gateways.ldm.conf.home import Registry
from relay.gateways.ldm.conf.reading import parse_host
from relay.pqact.problems import Problem
from relay.subscriptions.feedtypes import parse_feedtype
from relay.subscriptions.glibc import Regex, ldm_pattern

_INGEST = (
    "Keep a small LDM that runs only this, on another port, and REQUEST its products from there; "
    "or have it write files, and publish them with `relay watch`."
)
_INGESTERS = (
    "pqing afos ddplus dds feedtest hds hrs ids pps noaaportIngester readnoaaport dvbs_multicast "
    "blender gribinsert fileIngester file_ingest"
)
NEED_QUEUE = dict.fromkeys(_INGESTERS.split(), _INGEST) | {
    "pqsurf": "Keep a small LDM that REQUESTs the bulletins from this site, and run it there.",
    "pqsend": "Have the other host REQUEST the products, and give it an ALLOW here.",
    "pqcopy": "Use `relay read`, or an [archive] table.",
    "pqutil": "Use `relay ls` and `relay cat`.",
    "pqexpire": "Remove the line: the queue makes room by itself.",
    "pqcheck": "Remove the line: the queue is checked and repaired at each start.",
}
"""Programs that open LDM's queue file, with what to do instead. They are not started."""


@dataclass(frozen=True)
class Pqact(Entry):
    file: Path
    feedtypes: str
    pattern: str
    directory: Path


@dataclass(frozen=True)
class Rtstats(Entry):
    host: str
    port: int
    feedtypes: int
    regex: Regex
    hostname: str | None
    """What to call this host in the reports, if not its usual name."""


@dataclass
class Execs:
    pqacts: list[Pqact] = field(default_factory=list)
    rtstats: list[Rtstats] = field(default_factory=list)
    programs: list[Exec] = field(default_factory=list)
    need_queue: list[Exec] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def sort_execs(entries: list[Exec], home: Path, registry: Registry) -> Execs:
    execs = Execs()
    for written in entries:
        entry = _unwrapped(written)
        try:
            if entry.program == "pqact":
                execs.pqacts.append(_pqact(entry, home, registry, execs.problems))
            elif entry.program == "rtstats":
                execs.rtstats.append(_rtstats(entry))
            elif entry.program in NEED_QUEUE:
                execs.need_queue.append(entry)
            else:
                execs.programs.append(written)
        except RelayError as error:
            execs.problems.append(entry.place.error(str(error)))
    return execs


def _unwrapped(entry: Exec) -> Exec:
    """LDM's `keep_running` only restarts the program that follows it."""
    return (
        Exec(entry.place, entry.words[1:]) if entry.program == "keep_running" and entry.words[1:] else entry
    )


def _flags(entry: Exec, letters: str) -> tuple[dict[str, str], list[str]]:
    try:
        flags, operands = gnu_getopt(list(entry.words[1:]), letters)
    except GetoptError as error:
        raise RelayError(f"{entry.program}: {error}. Correct or remove it.") from None
    return dict(flags), operands


def _pqact(entry: Exec, home: Path, registry: Registry, problems: list[Problem]) -> Pqact:
    flags, files = _flags(entry, "vxel:d:f:q:o:p:i:t:")
    if files[1:]:
        raise RelayError(f"pqact takes one file of rules, and this names {len(files)}. Give each an EXEC.")
    feedtypes, pattern = flags.get("-f", "ANY"), flags.get("-p", ".*")
    parse_feedtype(feedtypes)
    Regex(ldm_pattern(pattern))
    if "-o" in flags:
        problems.append(entry.place.warning("-o is ignored: actions resume where they stopped. Remove it."))
    if "-e" in flags:
        problems.append(entry.place.warning("-e is ignored: EDEX is not told of files. Keep an LDM for it."))
    file = home / files[0] if files else registry.pqact_conf
    return Pqact(entry.place, file, feedtypes, pattern, home / flags.get("-d", registry.data_directory))


def _rtstats(entry: Exec) -> Rtstats:
    flags, _ = _flags(entry, "vxl:p:f:q:o:i:H:h:P:")
    host, port = parse_host(f"{flags.get('-h', 'localhost')}:{flags.get('-P', limits.LDM_PORT)}")
    feedtypes, regex = parse_feedtype(flags.get("-f", "ANY")), Regex(ldm_pattern(flags.get("-p", ".*")))
    return Rtstats(entry.place, host, port, feedtypes, regex, flags.get("-H"))
