"""`LDMHOME`, and what its `registry.xml` says."""

import os
import socket
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from relay import limits
from relay.errors import RelayError
from relay.typed import look_alike_in


class Registry(NamedTuple):
    hostname: str
    ip_address: str
    port: int
    max_clients: int
    max_latency: int
    """By how many seconds products may come out of order."""
    time_offset: int
    """How many seconds back a new REQUEST starts."""
    pqact_conf: Path
    data_directory: Path


def find_home(conf: Path) -> Path:
    if home := os.environ.get("LDMHOME"):
        return Path(home).absolute()
    return conf.parent.parent if conf.parent.name == "etc" else conf.parent


def search_path(home: Path, *first: Path) -> str:
    """PATH, followed by the folders that LDM's user usually has on it."""
    folders = [*first, *os.get_exec_path(), *(home / name for name in ("decoders", "util", "bin"))]
    return ":".join(dict.fromkeys(map(str, folders)))


def registry_file(home: Path) -> Path:
    return home / "etc" / "registry.xml"


def _read_xml(path: Path) -> ElementTree.Element:
    """With its tags in lower case. XML says its own encoding."""
    content = b""
    try:
        with path.open("rb") as file:
            content = file.read(limits.RULE_FILE_BYTES)
        root = ElementTree.fromstring(content.lstrip())
    except FileNotFoundError, NotADirectoryError:
        return ElementTree.Element("registry")
    except OSError as error:
        raise RelayError(f"Cannot read {path}: {error.strerror}. Check its rights.") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        fix = look_alike_in(content.decode(errors="surrogateescape")) or "Correct it, or remove the file."
        raise RelayError(f"{path} is not valid XML: {error}. {fix}") from None
    for element in root.iter():
        element.tag = element.tag.lower()
    return root


def load_registry(home: Path) -> Registry:
    """LDM's defaults stand in for whatever is missing."""
    path = registry_file(home)
    root = _read_xml(path)

    def text(key: str) -> str:
        return root.findtext(key, "").strip()

    def number(key: str, default: int, most: int = 2**31 - 1) -> int:
        typed = text(key) or str(default)
        if not (typed.isdecimal() and len(typed) < 11 and int(typed) <= most):
            raise RelayError(f"{path}: /{key} is {typed[:40]!r}. Give a number, like {default}.")
        return int(typed)

    max_latency = number("server/max-latency", 3600)
    return Registry(
        text("hostname") or socket.gethostname(),
        text("server/ip-addr") or "0.0.0.0",
        number("server/port", limits.LDM_PORT, 65535) or limits.LDM_PORT,
        number("server/max-clients", 256),
        max_latency,
        number("server/time-offset", max_latency),
        home / (text("pqact/config-path") or "etc/pqact.conf"),
        home / (text("pqact/datadir-path") or "var/data"),
    )
