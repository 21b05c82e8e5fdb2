"""Which files go at what age, as a `scour.conf` or a rule's `expire=` says."""

import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from relay.errors import RelayError
from relay.pqact.problems import Problem, raise_errors, read_text

_AGE = re.compile(r"([0-9]{1,6})?(?:-([0-9]{1,6})(?::([0-9]{1,6}))?)?")
_ALL_BUT_HIDDEN = "[!.]*"


@dataclass(frozen=True, slots=True)
class Expiry:
    directory: str
    """Absolute, or relative to the data directory. Its subdirectories are included."""
    age: float
    """Seconds since a file was last written."""
    names: str = "*"
    paths: str = "*"
    spared: tuple[str, ...] = ()
    """Subdirectories, each with a final slash, that belong to other rules."""

    def covers(self, path: str) -> bool:
        """Whether a file is one of those meant, given its path below the directory."""
        if path.startswith(self.spared):
            return False
        return fnmatchcase(path, self.paths) and fnmatchcase(os.path.basename(path), self.names)


def load_scour(path: str | os.PathLike[str]) -> list[Expiry]:
    expiries, problems = parse_scour(read_text(path), str(path))
    raise_errors(problems)
    return expiries


def parse_scour(text: str, file: str = "scour.conf") -> tuple[list[Expiry], list[Problem]]:
    expiries, problems = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if words := re.sub(r"(^|\s)#.*", "", line).split():
            try:
                expiry = _expiry(words)
            except RelayError as error:
                problems.append(Problem(file, number, str(error), is_error=True))
                continue
            if expiry.directory.startswith("~"):
                message = f"There is no user {words[0].split('/')[0]} here, so this line is skipped."
                problems.append(Problem(file, number, f"{message} Write the directory in full."))
            else:
                expiries.append(expiry)
    return expiries, problems


def _expiry(words: list[str]) -> Expiry:
    if len(words) not in (2, 3):
        raise RelayError("Write a directory, an age in days and at most one pattern, like: data/nws 2 *.txt")
    if not (match := _AGE.fullmatch(words[1])):
        raise RelayError(f"{words[1]!r} is not an age. Write DAYS or DAYS-HH:MM, like 2 or 0-06:30.")
    directory = os.path.expanduser(words[0])
    if not os.path.normpath(directory).strip("/"):
        raise RelayError("This line would delete files all over the machine. Name a directory below /.")
    days, hours, minutes = (int(each or 0) for each in match.groups())
    names = words[2].replace("[^", "[!") if words[2:] else _ALL_BUT_HIDDEN
    return Expiry(directory, ((days * 24 + hours) * 60 + minutes) * 60, names)
