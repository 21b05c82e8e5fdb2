"""Which rules to run, and where: the `[actions]` table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from relay.errors import RelayError
from relay.settings import Fields, Mistake, Table, parsed, path_from, read_table
from relay.subscriptions.feedtypes import ANY, parse_feedtype

if TYPE_CHECKING:
    from relay.subscriptions.glibc import Regex

STATE_NAME = "actions"
"""The engine's own directory, inside a site's or a reader's."""
LEADER_NAME = "actions-leader"
"""The worker that runs the rules of a pool's leader, and its directory."""

EXAMPLES = {
    "pqact": '["pqact.conf", { file = "pqact.models", feedtypes = "NGRID|CONDUIT" }]',
    "scour": '["scour.conf"]',
    "directory": '"/data/ldm"',
    "environment": '["LDMHOME=/home/ldm"]',
    "file": '"pqact.conf"',
    "feedtypes": '"NGRID|CONDUIT"',
    "pattern": '"^SDUS"',
    "leader_files": '["/home/ldm/etc/pqact.mail"]',
}


class Listing(NamedTuple):
    """A file of rules, with what LDM's `pqact` takes as -d, -f and -p."""

    file: Path
    directory: Path
    """Where relative paths start, and where commands run."""
    feedtypes: int = ANY
    pattern: Regex | None = None
    leader_only: bool = False
    """Whether it runs at one member of a pool only."""


@dataclass(frozen=True)
class Setup:
    listings: tuple[Listing, ...]
    directory: Path
    """Where the relative paths of the scour files start."""
    scour: tuple[Path, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    """What commands get on top of the engine's own."""
    others: tuple[Listing, ...] = ()
    """What the site's other engine runs. Its files and code are protected from this one too."""

    @classmethod
    def of(cls, rules: tuple[Path, ...], directory: Path, scour: tuple[Path, ...] = ()) -> Setup:
        return cls(tuple(Listing(file, directory) for file in rules), directory, scour)

    def share(self, *, leader_only: bool) -> Setup:
        """What only a pool's leader runs, or what every member does."""
        listings = tuple(each for each in self.listings if each.leader_only == leader_only)
        others = tuple(each for each in self.listings if each.leader_only != leader_only)
        return replace(self, listings=listings, scour=() if leader_only else self.scour, others=others)

    def check(self) -> None:
        """Raises RelayError, with the file and line, at the first error."""
        from relay.pqact.expiry import load_scour
        from relay.pqact.ruleset import RuleSet

        for path in dict.fromkeys(listing.file for listing in self.listings):
            RuleSet.load(path)
        for path in self.scour:
            load_scour(path)


class _Item(Fields):
    file: str
    feedtypes: str = "ANY"
    pattern: str | None = None
    directory: str | None = None


class _Fields(Fields):
    pqact: str | _Item | list[str | _Item] = []
    scour: str | list[str] = []
    directory: str = "data"
    environment: list[str] = []
    leader_files: str | list[str] = []


def parse(table: Table, directory: Path) -> Setup:
    def listing(item: _Item) -> Listing:
        return Listing(
            path_from(directory, item.file),
            path_from(directory, item.directory or fields.directory),
            parsed("feedtypes", parse_feedtype, item.feedtypes),
            None if item.pattern in (None, ".*") else parsed("pattern", _pattern, item.pattern),
            path_from(directory, item.file).resolve() in marked,
        )

    if stray := next((key for key in ("file", "feedtypes", "pattern") if key in table), None):
        raise Mistake(stray, f"{stray} applies to one file. Write it like pqact = {EXAMPLES['pqact']}.")
    fields = read_table(table, _Fields, EXAMPLES)
    if not (fields.pqact or fields.scour):
        raise Mistake("actions", 'There are no rules to run. Add pqact = ["pqact.conf"].')
    marked = {path_from(directory, each).resolve() for each in _as_list(fields.leader_files)}
    items = fields.pqact if isinstance(fields.pqact, list) else [fields.pqact]
    listings = tuple(listing(_Item(item) if isinstance(item, str) else item) for item in items)
    if unknown := marked - {each.file.resolve() for each in listings}:
        fix = "Give the path of a file that `pqact` or an EXEC line names"
        raise Mistake("leader_files", f"leader_files: {min(unknown)} is not run here. {fix}.")
    return Setup(
        listings,
        path_from(directory, fields.directory),
        tuple(path_from(directory, each) for each in _as_list(fields.scour)),
        dict(parsed("environment", _variable, each) for each in fields.environment),
    )


def _as_list(value: str | list[str]) -> list[str]:
    return value if isinstance(value, list) else [value]


def _pattern(text: str) -> Regex:
    from relay.subscriptions.glibc import Regex, ldm_pattern

    return Regex(ldm_pattern(text))


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip().isidentifier()) or "\0" in value:
        raise RelayError(f'{text!r} does not set a variable. Write it like "LDMHOME=/home/ldm".')
    return name.strip(), value if name == name.rstrip() else value.lstrip()
