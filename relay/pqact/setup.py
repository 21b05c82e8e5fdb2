"""Which rules to run, and where: the `[actions]` table."""

from dataclasses import dataclass
from pathlib import Path

from relay.settings import Fields, Mistake, Table, path_from, read_table

STATE_NAME = "actions"
"""The engine's own directory, inside a site's or a reader's."""

EXAMPLES = {"pqact": '["pqact.conf"]', "scour": '["scour.conf"]', "directory": '"/data/ldm"'}


@dataclass(frozen=True)
class Setup:
    rules: tuple[Path, ...]
    directory: Path
    """Where relative paths start, and where commands run."""
    scour: tuple[Path, ...] = ()

    def check(self) -> None:
        """Raises RelayError, with the file and line, at the first error."""
        from relay.pqact.expiry import load_scour
        from relay.pqact.ruleset import RuleSet

        for path in self.rules:
            RuleSet.load(path)
        for path in self.scour:
            load_scour(path)


class _Fields(Fields):
    pqact: str | list[str] = []
    scour: str | list[str] = []
    directory: str = "data"


def parse(table: Table, directory: Path) -> Setup:
    def paths(typed: str | list[str]) -> tuple[Path, ...]:
        return tuple(path_from(directory, each) for each in ([typed] if isinstance(typed, str) else typed))

    fields = read_table(table, _Fields, EXAMPLES)
    if not (fields.pqact or fields.scour):
        raise Mistake("actions", 'There are no rules to run. Add pqact = ["pqact.conf"].')
    return Setup(paths(fields.pqact), path_from(directory, fields.directory), paths(fields.scour))
