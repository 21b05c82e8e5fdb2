"""One rule's work on one product, in a form that outlives the rule and the process."""

import os
from itertools import takewhile

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from relay.pqact.rules import FILE_ACTIONS, Action, Options, Rule
from relay.pqact.setup import Listing
from relay.pqact.words import captures_in
from relay.product import Product


class Step(Struct, frozen=True):
    """What is needed of a rule once it has fired."""

    rule: str
    """A key that stays the same when the rule moves to another line."""
    file: str
    line: int
    directory: str
    """Where its relative paths start and its command runs. It is absolute, and ends with a slash."""
    action: Action
    options: Options
    fixed_parts: int | None
    """How many parts of the path come before the first that a name affects. None if it affects none."""
    reads: tuple[str, ...] = ()
    """For a command that is waited for, the files that it names and that its product has just overwritten."""

    @classmethod
    def of(cls, rule: Rule, listing: Listing) -> Step:
        directory = os.path.join(listing.directory.absolute(), "")
        identity = (rule.file, rule.text, directory, listing.feedtypes, listing.pattern)
        return cls(
            xxh3_64_hexdigest(ascii(identity).encode()),
            rule.file,
            rule.line,
            directory,
            rule.action,
            rule.options,
            _fixed_parts(rule),
        )

    def full(self, path: str) -> str:
        return path if path[0] == "/" else self.directory + path

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def _fixed_parts(rule: Rule) -> int | None:
    if rule.action not in (*FILE_ACTIONS, Action.DBFILE):
        return None
    path, _ = rule.template.words[-1 if rule.action in FILE_ACTIONS else 0]
    if not captures_in(path):
        return None
    head = takewhile(lambda part: not captures_in((part,)), path)
    return sum(part.count("/") for part in head if isinstance(part, str))


class Job(Struct, gc=False):
    step: Step
    args: tuple[str, ...]
    product: Product
    replayed: bool = False
    row: int = 0
    """Its place in the backlog, or 0 while it is only in memory."""

    @property
    def in_turn(self) -> bool:
        return not (self.replayed or self.product.late)

    def may_replace(self, created: float) -> bool:
        """Whether it may take the place of a product that was created then."""
        return (
            self.in_turn
            or self.product.created > created
            or (self.replayed and self.product.created == created)
        )


class Failure(Exception):
    """A job did not succeed. The message names the cause and the fix."""


class Hopeless(Failure):
    """Trying again cannot help."""


class Forbidden(Hopeless):
    pass
