"""Keeping text from a product's name inside its argument and its directory. Nothing is refused.

A byte that cannot stand is written as `%x` and two hexadecimal digits, so different names stay different.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto

from xxhash import xxh3_64_hexdigest

from relay.product import decode_name, encode_name

LONGEST_FILE_NAME = 255
CHANGED = "%x"
"""Ends a part of a path that could not be used as it was. No name gives this by itself."""

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]|%(?=x)")
_SHELL_SYNTAX = re.compile(r"[^\w.,+:@/%-]", re.ASCII)
_PARENT = re.compile(r"(?<![^/])\.\.(?![^/])")
_PARENT_IN_SCRIPT = re.compile(r"(?<![\w.])\.\.(?![\w.])")


class Role(Enum):
    """What an argument is used as."""

    PATH = auto()
    PROGRAM = auto()
    ARGUMENT = auto()
    SCRIPT = auto()
    KEY = auto()


def _escaped(found: re.Match[str]) -> str:
    return "".join(f"%x{byte:02x}" for byte in encode_name(found[0]))


def without_controls(text: str) -> str:
    """This comes first, since it also marks any `%x` that the name itself has."""
    return _CONTROLS.sub(_escaped, text)


def for_shell(texts: Iterable[str]) -> list[str]:
    return [_SHELL_SYNTAX.sub(_escaped, text) for text in texts]


def below(text: str, role: Role) -> str:
    """Text that follows a directory, made unable to climb out of it."""
    return (_PARENT_IN_SCRIPT if role is Role.SCRIPT else _PARENT).sub(_escaped, text)


def relative(text: str) -> str:
    """Text that starts a path, made unable to be absolute, a home directory or an option."""
    return f"./{text.lstrip('/')}" if text.startswith(("/", "-", "~")) else text


def file_path(path: str) -> str:
    """A path at which a file can be made."""
    if path.rpartition("/")[2] in ("", "."):
        path += CHANGED
    return "/".join(map(_shortened, path.split("/")))


def _shortened(name: str) -> str:
    encoded = encode_name(name)
    if len(encoded) <= LONGEST_FILE_NAME:
        return name
    return f"{decode_name(encoded[:200])}~{xxh3_64_hexdigest(encoded)}{decode_name(encoded[-16:])}"
