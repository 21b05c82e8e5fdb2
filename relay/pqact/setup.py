"""Which rules to run, and where."""

from dataclasses import dataclass
from pathlib import Path

STATE_NAME = "actions"
"""The engine's own directory, inside a site's or a reader's."""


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
