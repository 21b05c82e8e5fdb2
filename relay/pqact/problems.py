"""What can be wrong with a file of rules, and reading one."""

from dataclasses import dataclass
from os import PathLike

from relay import limits
from relay.errors import RelayError
from relay.typed import as_it_looks, read_typed


@dataclass(frozen=True, order=True)
class Problem:
    """An error keeps the whole file from being used. A warning does not."""

    file: str
    line: int
    message: str
    is_error: bool = False


def raise_errors(problems: list[Problem]) -> None:
    if errors := [problem for problem in problems if problem.is_error]:
        first = errors[0]
        more = f" `relay pqact check` lists all {len(errors)} errors." if errors[1:] else ""
        raise RelayError(f"{first.file}:{first.line}: {first.message}{more}")


def read_text(path: str | PathLike[str]) -> str:
    """Bytes that are not UTF-8 are kept, and mean themselves in patterns and paths."""
    return as_it_looks(read_typed(path, limits.RULE_FILE_BYTES, any_bytes=True))
