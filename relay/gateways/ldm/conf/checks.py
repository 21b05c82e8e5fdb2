"""All that is wrong with an LDM's configuration, or will work differently here."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from relay.errors import RelayError
from relay.gateways.ldm.conf.entries import Accept, Allow, Exec, Place, Request
from relay.gateways.ldm.conf.execs import NEED_QUEUE
from relay.gateways.ldm.conf.home import registry_file, search_path
from relay.gateways.ldm.setup import Setup
from relay.gateways.ldm.sorting import read_table
from relay.gateways.ldm.tools.links import TOOLS
from relay.pqact.problems import Problem
from relay.subscriptions.feedtypes import feed_group, format_feedtype
from relay.subscriptions.patterns import example, parse_patterns

_SHELL_WORDS = {">", ">>", "<", "|", "&", "&&", ";", "2>", "2>&1"}


def check(setup: Setup) -> list[Problem]:
    """The files of rules are left to the `[actions]` table, of which they become part."""
    try:
        problems = setup.conf.problems + setup.execs.problems
    except RelayError as error:
        return [Place(str(registry_file(setup.home)), 1).error(str(error))]
    for find in (_about_rules, _about_programs, _about_requests, _about_access, _about_groups):
        problems += find(setup)
    return sorted(set(problems))


def _about_rules(setup: Setup) -> Iterator[Problem]:
    firsts: dict[object, Place] = {}
    for pqact in setup.execs.pqacts:
        if not os.path.isfile(pqact.file):
            # Placed at the file itself, this stands in for the plainer error that `[actions]` would give.
            yield Place(str(pqact.file), 0).error(
                f"There is no such file of rules. Correct {pqact.place.file}:{pqact.place.line}, or set "
                f"LDMHOME (or home, below [ldm]) if paths should not start from {setup.home}."
            )
        if (first := firsts.setdefault(pqact, pqact.place)) != pqact.place:
            yield pqact.place.warning(f"This repeats line {first.line}. Remove one of them.")


def _about_programs(setup: Setup) -> Iterator[Problem]:
    for entry in setup.execs.need_queue:
        name = entry.program
        yield entry.place.warning(
            f"{name} needs LDM's own queue file, so it is not started. {NEED_QUEUE[name]}"
        )
    for entry in setup.execs.programs:
        yield from map(entry.place.warning, _about_program(entry, setup.home))


def _about_program(entry: Exec, home: Path) -> Iterator[str]:
    typed = entry.words[0]
    found = shutil.which(home / typed if "/" in typed else typed, path=search_path(home))
    if entry.program in TOOLS:
        if typed not in TOOLS:
            yield f"{typed} may be LDM's own, which uses LDM's queue file. Write just {entry.program}."
    elif not found:
        yield f"There is no program {typed} to run. Give its full path, and make it executable."
    elif any(word.endswith(".pq") for word in entry.words):
        yield f"If {entry.program} itself opens LDM's queue file, that no longer works. Have it run pqinsert."
    if _SHELL_WORDS.intersection(entry.words):
        yield "There is no shell, so >, | and & are plain arguments. Put the command in a script."


def _about_requests(setup: Setup) -> Iterator[Problem]:
    sources: list[Request | Accept] = [*setup.conf.requests, *setup.conf.accepts]
    for entry in sources:
        if not entry.regex.can_match:
            yield entry.place.warning("The pattern cannot match. Remove what is before its ^ or after its $.")
        feed = feed_group(entry.feedtypes) if entry.feedtypes.bit_count() == 1 else "idd"
        # A product may have several feedtypes, as those in idd.ids+ddplus do.
        if example((setup.publish, parse_patterns(f"{feed}*,idd.*+*"))) is None:
            yield entry.place.warning(f"Nothing from here may be published. Add {feed}* to publish in [ldm].")


def _about_access(setup: Setup) -> Iterator[Problem]:
    granting: list[Allow | Accept] = [*setup.conf.allows, *setup.conf.accepts]
    for entry in granting:
        if re.search(r"\d/\d", entry.hosts.pattern):
            yield entry.place.warning(r"Hosts are a pattern, not a subnet. Write it like ^10\.1\.2\.")
        elif re.fullmatch(r"[\w-]+(\\?\.[\w-]+)+", entry.hosts.pattern):
            exact = re.sub(r"\\?\.", r"\\.", entry.hosts.pattern)
            yield entry.place.warning(
                f"This lets in any host that has it within its name or address. Write ^{exact}$."
            )
    firsts: dict[object, Allow] = {}
    for allow in setup.conf.allows:
        if (first := firsts.setdefault(allow.hosts, allow)) is not allow:
            yield allow.place.warning(
                f"ALLOW entries do not add up: a request that shares a feed with line {first.place.line} "
                f"gets only that. Join them, as {format_feedtype(first.feedtypes | allow.feedtypes)}."
            )
    if granting and setup.listen and not setup.given_listen:
        yield granting[0].place.warning(
            f'Only this machine can connect. To let others in, add listen = "{setup.registry.ip_address}:'
            f'{setup.listen[1]}" below [ldm], or give --ldm-listen.'
        )


def _about_groups(setup: Setup) -> Iterator[Problem]:
    if setup.groups_file:
        try:
            yield from read_table(setup.groups_file)[1]
        except RelayError as error:
            yield Place(str(setup.groups_file), 1).error(str(error))
