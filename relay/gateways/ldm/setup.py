"""Taking an LDM's place: the `[ldm]` table. The files that it names are read once, when first needed."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from relay.errors import RelayError
from relay.gateways.ldm.conf.home import Registry, find_home, load_registry, search_path
from relay.gateways.ldm.sorting import Sorter, load_table
from relay.pqact.problems import Problem
from relay.settings import Fields, Mistake, Table, parsed, path_from, read_table
from relay.subscriptions.patterns import Patterns, parse_patterns
from relay.words import parse_address

if TYPE_CHECKING:
    from relay.gateways.ldm.conf.entries import Conf
    from relay.gateways.ldm.conf.execs import Execs

EXAMPLES = {
    "conf": '"/home/ldm/etc/ldmd.conf"',
    "listen": '"0.0.0.0:388"',
    "home": '"/home/ldm"',
    "hostname": '"ldm.example.edu"',
    "publish": '"idd.*"',
    "export": '"idd.*,campus.radar.*"',
    "network": '"unidata"',
    "groups": '"ldm.groups"',
}


class _Fields(Fields):
    conf: str = "ldmd.conf"
    listen: str | None = None
    home: str | None = None
    hostname: str | None = None
    publish: str = "idd.*"
    export: str = "idd.*"
    network: str | None = None
    groups: str | None = None


@dataclass(frozen=True)
class Setup:
    """Call `check` before acting on it: `conf` leaves out the entries that have errors."""

    conf_file: Path
    home: Path
    publish: Patterns
    """The groups that products from LDMs may enter."""
    export: Patterns
    """The groups that LDMs may be sent."""
    network: str | None = None
    groups_file: Path | None = None
    given_listen: str | None = None
    given_hostname: str | None = None

    @cached_property
    def registry(self) -> Registry:
        return load_registry(self.home)

    @cached_property
    def conf(self) -> Conf:
        from relay.gateways.ldm.conf.reading import load_conf

        return load_conf(self.conf_file, self.registry.port)

    @cached_property
    def execs(self) -> Execs:
        from relay.gateways.ldm.conf.execs import sort_execs

        return sort_execs(self.conf.execs, self.home, self.registry)

    @cached_property
    def sorter(self) -> Sorter:
        return Sorter(load_table(self.groups_file))

    @property
    def hostname(self) -> str:
        return self.given_hostname or self.registry.hostname

    @property
    def listen(self) -> tuple[str, int] | None:
        if not (self.conf.allows or self.conf.accepts) or self.given_listen == "none":
            return None
        address = self.given_listen or "127.0.0.1"
        return parse_address(address if re.search(r":\d+$", address) else f"{address}:{self.registry.port}")

    def check(self) -> None:
        """Raises RelayError, with the file and line, at the first error."""
        if errors := [each for each in self.conf.problems + self.execs.problems if each.is_error]:
            more = f" `relay check` lists all {len(errors)} errors." if errors[1:] else ""
            raise RelayError(f"{errors[0].file}:{errors[0].line}: {errors[0].message}{more}")
        load_table(self.groups_file)

    def problems(self) -> list[Problem]:
        from relay.gateways.ldm.conf.checks import check

        return check(self)


def parse(table: Table, directory: Path) -> Setup:
    fields = read_table(table, _Fields, EXAMPLES)
    conf_file = path_from(directory, fields.conf).absolute()
    return Setup(
        conf_file,
        path_from(directory, fields.home).absolute() if fields.home else find_home(conf_file),
        parsed("publish", parse_patterns, fields.publish),
        parsed("export", parse_patterns, fields.export),
        fields.network,
        path_from(directory, fields.groups) if fields.groups else None,
        fields.listen and parsed("listen", _listen, fields.listen),
        fields.hostname and parsed("hostname", _hostname, fields.hostname),
    )


def tools_folder(site: Path) -> Path:
    return site.absolute() / "ldm-tools"


def environment(home: Path, site: Path) -> dict[str, str]:
    """What programs and decoders get, with our stand-in tools first on PATH."""
    path = search_path(home, tools_folder(site))
    return {"RELAY_SITE": str(site.absolute()), "LDMHOME": str(home), "PATH": path}


def with_actions(actions: Table, table: Table, directory: Path) -> Table:
    """The `[actions]` table, with the rules of the `EXEC "pqact"` entries added."""
    setup = parse(table, directory)
    if os.pathsep in str(tools_folder(directory)) and (setup.execs.pqacts or setup.execs.programs):
        # Programs would miss the stand-in tools, and might put their products in LDM's own queue.
        raise Mistake(
            "ldm", f"EXEC needs {directory} on PATH, which cannot hold a colon. Rename the directory."
        )
    pqacts = [
        {
            "file": str(each.file),
            "feedtypes": each.feedtypes,
            "pattern": each.pattern,
            "directory": str(each.directory),
        }
        for each in setup.execs.pqacts
    ]
    if not pqacts:
        return actions
    variables = [f"{name}={value}" for name, value in environment(setup.home, directory).items()]
    return actions | {
        "pqact": _listed(actions.get("pqact", [])) + pqacts,
        "environment": variables + _listed(actions.get("environment", [])),
    }


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _listen(text: str) -> str:
    try:
        parse_address(text)
    except RelayError:
        raise RelayError(f"{text!r} is not an address. Write it like 0.0.0.0:388.") from None
    return text.strip().lower()


def _hostname(text: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", text, re.ASCII):
        raise RelayError(
            f"{text!r} is not a host name of up to 64 characters. Write it like ldm.example.edu."
        )
    return text
