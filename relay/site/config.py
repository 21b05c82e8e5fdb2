"""`relay.toml`, parsed once into typed values. Unknown keys are refused."""

import re
import socket
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec

from relay import limits
from relay.archive.policy import Policy
from relay.errors import RelayError
from relay.files import replacing
from relay.pqact.setup import Setup
from relay.site.directory import Site
from relay.subscriptions.parsing import load_subscription
from relay.subscriptions.patterns import Patterns, example, parse_patterns
from relay.subscriptions.subscription import Subscription
from relay.words import DEFAULT_PORT, format_address, format_size, parse_address, parse_duration, parse_size

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"
DEFAULT_QUEUE_SIZE = "1GB"
NO_LISTENER = "none"
_SMALLEST_DEFAULT_SPOOL = 10 * 10**9

_EXAMPLES = {
    "listen": f'"{DEFAULT_LISTEN}"',
    "address": '"relay.example.edu:7388"',
    "queue_size": '"2GB"',
    "spool_size": '"20GB"',
    "want": '"wx.*,!wx.radar.*"',
    "peers": '["relay.example.edu:7388"]',
    "seeds": '["relay.example.edu:7388"]',
    "discover": "true",
    "max_downstreams": "100",
    "rate_caps": '{ "ou-metlab" = "2MB/s" }',
    "networks": '[{ id = "..." }], which `relay join` does for you',
    "id": '"0123456789abcdef01234567"',
    "since": "1798761600, in Unix seconds",
    "archive": '{ groups = "wx.*", max_age = "30d" }',
    "groups": '"wx.*,!wx.radar.*"',
    "max_age": '"30d"',
    "max_size": '"2TB"',
    "actions": '{ pqact = ["pqact.conf"] }',
    "pqact": '["pqact.conf"]',
    "scour": '["scour.conf"]',
    "directory": '"/data/ldm"',
}

T = TypeVar("T")


class _NetworkTable(msgspec.Struct, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{24}\Z")]
    want: str | None = None
    since: Annotated[float, msgspec.Meta(ge=0, le=2**35)] | None = None
    peers: list[str] = []
    seeds: list[str] = []


class _ArchiveTable(msgspec.Struct, forbid_unknown_fields=True):
    groups: str = "*"
    max_age: str | None = None
    max_size: str | int | None = None


class _ActionsTable(msgspec.Struct, forbid_unknown_fields=True):
    pqact: str | list[str] = []
    scour: str | list[str] = []
    directory: str = "data"


class _File(msgspec.Struct, forbid_unknown_fields=True):
    listen: str = DEFAULT_LISTEN
    address: str | None = None
    queue_size: str | int = DEFAULT_QUEUE_SIZE
    spool_size: str | int | None = None
    want: str = "*"
    peers: list[str] = []
    discover: bool = True
    max_downstreams: Annotated[int, msgspec.Meta(ge=1)] = 2000
    rate_caps: dict[str, str | int] = {}
    archive: _ArchiveTable | None = None
    actions: _ActionsTable | None = None
    networks: list[_NetworkTable] = []


@dataclass(frozen=True)
class Membership:
    """How the site takes part in one network."""

    subscription: Subscription
    peers: tuple[str, ...] = ()
    seeds: tuple[str, ...] = ()
    since: float | None = None


@dataclass(frozen=True)
class Config:
    listen: tuple[str, int] | None
    addresses: tuple[str, ...]
    queue_bytes: int
    spool_bytes: int
    discover: bool
    max_downstreams: int
    rate_caps: dict[str, int]
    own: Membership
    joined: dict[bytes, Membership]
    archive: Policy | None
    actions: Setup | None


def normal_address(text: str) -> str:
    return format_address(*parse_address(text))


def load_config(site: Site) -> Config:
    return parse_config(_read(site), site.config_file)


def _read(site: Site) -> str:
    try:
        return site.config_file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise RelayError(f"{site.config_file} is not UTF-8 text. Save it as UTF-8.") from None


class _Mistake(Exception):
    def __init__(self, key: str, message: str, network: int | None = None) -> None:
        self.key, self.message, self.network = key, message, network

    def line_in(self, text: str) -> int | None:
        tables = [table.start() for table in re.finditer(r"(?mi)^[ \t]*\[\[\s*networks", text)]
        start = tables[self.network] if self.network is not None and self.network < len(tables) else 0
        line = re.compile(rf"""(?mi)^[ \t\["']*{re.escape(self.key)}["']?\s*[=.\]]""").search(text, start)
        return text.count("\n", 0, line.start()) + 1 if line else None


def parse_config(text: str, path: Path) -> Config:
    try:
        return _interpret(_convert(_folded(tomllib.loads(text))), path.parent)
    except tomllib.TOMLDecodeError as error:
        raise RelayError(
            f'{path} is not valid TOML: {error}. Put text in straight quotes, like want = "wx.*".'
        ) from None
    except _Mistake as mistake:
        line = mistake.line_in(text)
        raise RelayError(f"{path}{f':{line}' if line else ''}: {mistake.message}") from None


def _folded(value: Any) -> Any:
    if isinstance(value, dict):
        keys = [key.lower() for key in value]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise _Mistake(twice, f"{twice} is set twice. Remove one.")
        return dict(zip(keys, map(_folded, value.values()), strict=True))
    return list(map(_folded, value)) if isinstance(value, list) else value


def _convert(document: dict[str, Any]) -> _File:
    caps = document.get("rate_caps")
    if isinstance(caps, dict) and (stray := caps.keys() & set(_File.__struct_fields__)):
        raise _misplaced(min(stray))
    try:
        return msgspec.convert(document, _File)
    except msgspec.ValidationError as error:
        raise _explain(str(error)) from None


def _misplaced(key: str, network: int | None = None) -> _Mistake:
    return _Mistake(key, f"{key} applies to the whole site. Move it above the first [ line.", network)


def _explain(error: str) -> _Mistake:
    problem, _, place = error.partition(" - at `$.")
    network = int(table[1]) if (table := re.match(r"networks\[(\d+)", place)) else None
    if unknown := re.search(r"(?s)unknown field `(.*)`", problem):
        key = unknown[1]
        if key in _File.__struct_fields__:
            return _misplaced(key, network)
        if key in _NetworkTable.__struct_fields__:
            return _Mistake(key, f"{key} applies to one network. Move it below that [[networks]] line.")
        if key in _ArchiveTable.__struct_fields__:
            return _Mistake(key, f"{key} applies to the archive. Move it below an [archive] line.")
        if key in _ActionsTable.__struct_fields__:
            return _Mistake(key, f"{key} applies to actions. Move it below an [actions] line.")
        near = get_close_matches(key, _EXAMPLES, 1, cutoff=0.7)
        fix = f"Did you mean {near[0]}?" if near else "Remove it."
        return _Mistake(key, f"{key!r} is not a setting. {fix}", network)
    key = re.findall(r"[a-z_]+", place)[-1]
    return _Mistake(key, f"{key}: {problem}. Write it like {key} = {_EXAMPLES[key]}.", network)


def _interpret(file: _File, directory: Path) -> Config:
    def membership(table: _File | _NetworkTable, network: int | None = None) -> Membership:
        want = file.want if table.want is None else table.want
        subscription = _parsed("want", partial(load_subscription, directory=directory), want, network)
        peers = _addresses("peers", table.peers, network)
        if isinstance(table, _File):
            return Membership(subscription, peers)
        return Membership(subscription, peers, _addresses("seeds", table.seeds, network), table.since)

    own, joined = membership(file), {}
    for index, table in enumerate(file.networks):
        if (network := bytes.fromhex(table.id)) in joined:
            raise _Mistake("id", f"The network {table.id} has two tables. Merge them.", index)
        joined[network] = membership(table, index)
    listen = None if file.listen.lower() == NO_LISTENER else _parsed("listen", parse_address, file.listen)
    queue_bytes = _parsed("queue_size", _queue_size, file.queue_size)
    spool_size = max(5 * queue_bytes, _SMALLEST_DEFAULT_SPOOL) if file.spool_size is None else file.spool_size
    return Config(
        listen,
        _addresses("address", [file.address]) if file.address else _default_addresses(listen),
        queue_bytes,
        _parsed("spool_size", _size, spool_size),
        file.discover,
        file.max_downstreams,
        {peer: _parsed("rate_caps", _rate, rate) for peer, rate in file.rate_caps.items()},
        own,
        joined,
        _archive_policy(file.archive) if file.archive else None,
        _actions(file.actions, directory) if file.actions else None,
    )


def _actions(table: _ActionsTable, directory: Path) -> Setup:
    def paths(typed: str | list[str]) -> tuple[Path, ...]:
        return tuple(directory / expanduser(each) for each in ([typed] if isinstance(typed, str) else typed))

    if not (table.pqact or table.scour):
        raise _Mistake("actions", 'There are no rules to run. Add pqact = ["pqact.conf"].')
    return Setup(paths(table.pqact), directory / expanduser(table.directory), paths(table.scour))


def _archive_policy(table: _ArchiveTable) -> Policy:
    if table.max_age is None and table.max_size is None:
        raise _Mistake("archive", 'The archive has no limit. Add max_age = "30d", max_size = "2TB" or both.')
    return Policy(
        _parsed("groups", _some_groups, table.groups),
        None if table.max_age is None else _parsed("max_age", _archive_age, table.max_age),
        None if table.max_size is None else _parsed("max_size", _archive_size, table.max_size),
    )


def _some_groups(text: str) -> Patterns:
    if example((groups := parse_patterns(text),)) is None:
        raise RelayError(f"{text!r} selects nothing. Put exclusions last, like '*,!wx.radar.*'.")
    return groups


def _archive_age(text: str) -> float:
    # Read as seconds or minutes, 30 days or 8 months would empty the archive.
    if not (age := parse_duration(text)) or re.fullmatch(r"[\d.\s]+m?\s*", text.lower()):
        raise RelayError(f"{text!r} would delete nearly everything. Write it like 240d, 12h or 30min.")
    return age


def _archive_size(text: str) -> int:
    if (size := _size(text)) < limits.SMALLEST_ARCHIVE:
        raise RelayError(f"An archive needs at least {format_size(limits.SMALLEST_ARCHIVE)}. Give more.")
    return size


def _parsed(key: str, parse: Callable[[str], T], value: object, network: int | None = None) -> T:
    try:
        return parse(str(value))
    except RelayError as error:
        raise _Mistake(key, f"{key}: {error}", network) from None


def _addresses(key: str, typed: list[str], network: int | None = None) -> tuple[str, ...]:
    return tuple(_parsed(key, normal_address, each, network) for each in typed)


def _size(text: str) -> int:
    size = parse_size(text)
    if 0 < size < 1000 and text.strip()[-1].isdigit():
        raise RelayError(f"{text} has no unit. Write it like 500M or 2GB.")
    return size


def _queue_size(text: str) -> int:
    if (size := _size(text)) < limits.SMALLEST_QUEUE:
        raise RelayError(f"A queue needs at least {format_size(limits.SMALLEST_QUEUE)}. Give a larger size.")
    return size


def _rate(text: str) -> int:
    if re.search(r"[KMG]b|bit|bps", text):
        raise RelayError(f"{text!r} looks like bits. Give bytes a second, like 2MB/s.")
    if not (rate := _size(text.lower().removesuffix("/s"))):
        raise RelayError("A cap of 0 would let nothing through. Remove the line for no cap.")
    return rate


def _default_addresses(listen: tuple[str, int] | None) -> tuple[str, ...]:
    if not listen:
        return ()
    host, port = listen
    return (format_address(socket.getfqdn().lower() if host in ("0.0.0.0", "::") else host, port),)


@contextmanager
def editing_config(site: Site) -> Iterator["TOMLDocument"]:
    """Change the file, keeping its comments. It is replaced only if the result is valid."""
    import tomlkit

    load_config(site)
    document = tomlkit.parse(_read(site))
    yield document
    text = tomlkit.dumps(document)
    parse_config(text, site.config_file)
    with replacing(site.config_file) as file:
        file.write(text.encode())
