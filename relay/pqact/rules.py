"""The values that a `pqact.conf` is read into."""

from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct

from relay.pqact.expiry import Expiry
from relay.pqact.templates import Template
from relay.subscriptions.glibc import Regex
from relay.subscriptions.patterns import Patterns

ELSE = "^_ELSE_$"


class Action(StrEnum):
    NOOP = "NOOP"
    FILE = "FILE"
    STDIOFILE = "STDIOFILE"
    DBFILE = "DBFILE"
    PIPE = "PIPE"
    SPIPE = "SPIPE"
    XPIPE = "XPIPE"
    EXEC = "EXEC"
    PYTHON = "PYTHON"


FILE_ACTIONS = frozenset({Action.FILE, Action.STDIOFILE})
COMMAND_ACTIONS = frozenset({Action.PIPE, Action.SPIPE, Action.XPIPE, Action.EXEC})


@dataclass(frozen=True, slots=True)
class Options:
    """Only those that have an effect on the rule's action are ever set."""

    close: bool = False
    edex: bool = False
    flush: bool = False
    log: bool = False
    metadata: bool = False
    nodata: bool = False
    overwrite: bool = False
    removewmo: bool = False
    strip: bool = False
    transient: bool = False
    wait: bool = False

    @property
    def is_raw(self) -> bool:
        """Whether just the product's bytes are written."""
        return not (self.metadata or self.strip or self.removewmo)


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    file: str
    line: int
    text: str
    """The entry on one line, which identifies the rule when lines move."""
    feedtype: int
    groups: Patterns | None
    pattern: Regex
    is_else: bool
    excluded: tuple[Regex, ...]
    stop: bool
    action: Action
    options: Options
    template: Template
    expiry: Expiry | None


class Firing(Struct, frozen=True, gc=False):
    """What one rule does with one product."""

    rule: Rule
    args: tuple[str, ...]
    """Without the options. FILE and STDIOFILE write to the last, and DBFILE has a path and perhaps a key.
    For PYTHON the first is `module:function`. For the others they are the command line."""

    @property
    def action(self) -> Action:
        return self.rule.action

    @property
    def options(self) -> Options:
        return self.rule.options
