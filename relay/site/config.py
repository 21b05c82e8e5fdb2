"""`relay.toml`, parsed once into typed values. Unknown keys are refused."""

import re
import socket
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from relay import limits
from relay.errors import RelayError
from relay.files import replacing
from relay.local.directory import Site
from relay.settings import (
    Fields,
    Mistake,
    Table,
    UnknownKey,
    parsed,
    path_from,
    read_table,
    size_with_unit,
)
from relay.site.services import SERVICES, implied_tables
from relay.subscriptions.parsing import load_subscription
from relay.subscriptions.subscription import Subscription
from relay.typed import look_alike_in, read_typed
from relay.words import DEFAULT_PORT, format_address, format_size, parse_address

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
    "shadow": "true",
    "pool": '{ members = ["a.example.edu:7388", "b.example.edu:7388"] }',
    "members": '["a.example.edu:7388", "b.example.edu:7388"]',
    "rank": "10",
    "network": '"unidata"',
}


class _NetworkTable(Fields):
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{24}\Z")]
    want: str | None = None
    since: Annotated[float, msgspec.Meta(ge=0, le=2**35)] | None = None
    peers: list[str] = []
    seeds: list[str] = []


class PoolTable(Fields):
    members: Annotated[list[str], msgspec.Meta(min_length=1, max_length=limits.POOL_MEMBERS)]
    rank: Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31)] = 0
    network: str | None = None


class _File(Fields):
    listen: str = DEFAULT_LISTEN
    address: str | None = None
    queue_size: str | int = DEFAULT_QUEUE_SIZE
    spool_size: str | int | None = None
    want: str = "*"
    peers: list[str] = []
    discover: bool = True
    max_downstreams: Annotated[int, msgspec.Meta(ge=1)] = 2000
    rate_caps: dict[str, str | int] = {}
    networks: list[_NetworkTable] = []
    pool: PoolTable | None = None
    shadow: bool = False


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
    tables: dict[str, Table]
    """The services that are switched on, each with its table."""
    setups: dict[str, Any]
    """What each service makes of its table."""
    pool: PoolTable | None
    shadow: bool


def normal_address(text: str) -> str:
    return format_address(*parse_address(text))


def load_config(site: Site, overrides: Mapping[str, Table] = {}) -> Config:
    """`overrides` are keys of the services' tables that were given on the command line."""
    return parse_config(_read(site), site.config_file, overrides)


def named_files(site: Site) -> Iterator[Path]:
    """Every file that exists, and that some text in the config could name."""
    with suppress(OSError, ValueError, RelayError):
        for text in _texts(tomllib.loads(_read(site))):
            with suppress(OSError, ValueError):
                if (path := path_from(site.directory, text)).is_file():
                    yield path


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _read(site: Site) -> str:
    return read_typed(site.config_file, limits.CONFIG_BYTES)


def parse_config(text: str, path: Path, overrides: Mapping[str, Table] = {}) -> Config:
    service = None
    try:
        document = _document(text, path)
        tables, setups = _take_tables(document, overrides), {}
        service = "ldm"
        tables = implied_tables(tables, path.parent)
        for service, table in tables.items():
            setups[service] = SERVICES[service].setup.parse(table, path.parent)
        service = None
        return _interpret(_convert(document), path.parent, tables, setups)
    except Mistake as mistake:
        line = _line_of(mistake, text, service)
        message = isinstance(mistake, UnknownKey) and _where_it_belongs(mistake.key, service)
        raise RelayError(f"{path}{f':{line}' if line else ''}: {message or mistake}") from None


def _document(text: str, path: Path) -> Table:
    try:
        document: Table = _folded(tomllib.loads(text))
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        typed = text.split("\n")[int(place[1]) - 1] if place else ""
        fix = look_alike_in(typed) or 'Put text in straight quotes, like want = "wx.*".'
        raise RelayError(f"{path} is not valid TOML: {error}. {fix}") from None
    except RecursionError:
        raise RelayError(f"{path} has brackets or dotted keys nested too deeply. Remove them.") from None
    return document


def _take_tables(document: Table, overrides: Mapping[str, Table]) -> dict[str, Table]:
    tables = {name: document.pop(name, {}) for name in SERVICES if name in document or name in overrides}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise Mistake(name, f"{name} is a table. Write [{name}] on a line, with its settings below.")
        table |= overrides.get(name, {})
    return tables


def _line_of(mistake: Mistake, text: str, service: str | None) -> int | None:
    name, index = mistake.within or ("", 0)
    heading = r"\.".join(filter(None, (service, name)))
    starts = [each.start() for each in re.finditer(rf"(?mi)^[ \t]*\[\[?\s*{heading}\s*\]", text)]
    start = starts[index] if index < len(starts) else 0
    line = re.compile(rf"""(?mi)^[ \t\["']*{re.escape(mistake.key)}["']?\s*[=.\]]""").search(text, start)
    return text.count("\n", 0, line.start()) + 1 if line else None


def _where_it_belongs(key: str, found_in: str | None) -> str | None:
    if found_in and key in SERVICES[found_in].setup.EXAMPLES:
        return None
    if key in _File.__struct_fields__:
        return f"{key} applies to the whole site. Move it above the first [ line."
    if key in _NetworkTable.__struct_fields__:
        return f"{key} applies to one network. Move it below that [[networks]] line."
    if key == "name":
        return "A site gets its name from `relay init --name`. Remove this line."
    owners = [f"[{name}]" for name, service in SERVICES.items() if key in service.setup.EXAMPLES]
    owners += ["[pool]"] * (key in PoolTable.__struct_fields__)
    return f"{key} belongs to a table. Move it below the line {' or '.join(owners)}." if owners else None


def _folded(value: Any, within: str = "") -> Any:
    if isinstance(value, dict):
        keys = Counter(key.lower() for key in value)
        if twice := next((key for key, count in keys.items() if count > 1), None):
            raise Mistake(twice, f"{twice} is set twice. Remove one.")
        return dict(zip(keys, map(_folded, value.values(), keys), strict=True))
    if isinstance(value, str) and "\0" in value:
        raise Mistake(within, f"{within} has a NUL in it. Remove that.")
    if isinstance(value, int) and abs(value) > 2**63:
        raise Mistake(within, f"{within} is too large a number. Correct it.")
    return [_folded(each, within) for each in value] if isinstance(value, list) else value


def _convert(document: Table) -> _File:
    caps = document.get("rate_caps")
    if isinstance(caps, dict) and (stray := caps.keys() & set(_File.__struct_fields__)):
        raise UnknownKey(min(stray), "")
    return read_table(document, _File, _EXAMPLES | dict.fromkeys(SERVICES, ""))


def _interpret(file: _File, directory: Path, tables: dict[str, Table], setups: dict[str, Any]) -> Config:
    def membership(table: _File | _NetworkTable, network: tuple[str, int] | None = None) -> Membership:
        want = file.want if table.want is None else table.want
        subscription = parsed("want", partial(load_subscription, directory=directory), want, network)
        peers = _addresses("peers", table.peers, network)
        if isinstance(table, _File):
            return Membership(subscription, peers)
        return Membership(subscription, peers, _addresses("seeds", table.seeds, network), table.since)

    own, joined = membership(file), {}
    for index, table in enumerate(file.networks):
        if (network := bytes.fromhex(table.id)) in joined:
            raise Mistake("id", f"The network {table.id} has two tables. Merge them.", ("networks", index))
        joined[network] = membership(table, ("networks", index))
    listen = None if file.listen.lower() == NO_LISTENER else parsed("listen", parse_address, file.listen)
    if file.shadow:
        _check_shadow(file, tables)
        listen, file.address = None, None
    queue_bytes = parsed("queue_size", _queue_size, file.queue_size)
    spool_size = max(5 * queue_bytes, _SMALLEST_DEFAULT_SPOOL) if file.spool_size is None else file.spool_size
    return Config(
        listen,
        _addresses("address", [file.address]) if file.address else _default_addresses(listen),
        queue_bytes,
        parsed("spool_size", size_with_unit, spool_size),
        file.discover,
        file.max_downstreams,
        {peer: parsed("rate_caps", _rate, rate) for peer, rate in file.rate_caps.items()},
        own,
        joined,
        tables,
        setups,
        file.pool and _pool(file.pool, listen),
        file.shadow,
    )


def _check_shadow(file: _File, tables: dict[str, Table]) -> None:
    if file.pool:
        raise Mistake("shadow", "A shadow serves nobody, so it cannot be in a pool. Remove [pool].")
    if "mqtt" in tables:
        raise Mistake("shadow", "A shadow sends nothing, and a bridge announces itself. Remove [mqtt].")


def _pool(table: PoolTable, listen: tuple[str, int] | None) -> PoolTable:
    if not listen:
        raise Mistake("listen", "The members of a pool dial each other. Give `listen` an address.")
    return PoolTable(list(dict.fromkeys(_addresses("members", table.members))), table.rank, table.network)


def _addresses(key: str, typed: list[str], network: tuple[str, int] | None = None) -> tuple[str, ...]:
    return tuple(parsed(key, normal_address, each, network) for each in typed)


def _queue_size(text: str) -> int:
    if (size := size_with_unit(text)) < limits.SMALLEST_QUEUE:
        raise RelayError(f"A queue needs at least {format_size(limits.SMALLEST_QUEUE)}. Give a larger size.")
    return size


def _rate(text: str) -> int:
    if re.search(r"[KMG]b|bit|bps", text):
        raise RelayError(f"{text!r} looks like bits. Give bytes a second, like 2MB/s.")
    if not (rate := size_with_unit(text.lower().removesuffix("/s"))):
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
