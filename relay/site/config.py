"""`relay.toml`, parsed once into typed values. Unknown keys are refused."""

import re
import socket
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relay import limits
from relay.errors import RelayError
from relay.files import replacing
from relay.local.directory import Site
from relay.settings import (
    Mistake,
    Table,
    UnknownKey,
    parsed,
    path_from,
    size_with_unit,
)
from relay.site.config_keys import NetworkTable, PoolTable, SiteTable, read_site_table, where_it_belongs
from relay.site.config_text import line_of, parse_toml, texts_in
from relay.site.services import SERVICES, implied_tables
from relay.subscriptions.parsing import load_subscription
from relay.subscriptions.subscription import Subscription
from relay.typed import read_typed
from relay.words import format_address, format_size, parse_address

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

NO_LISTENER = "none"
_SMALLEST_DEFAULT_SPOOL = 10 * 10**9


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

    def membership(self, network: bytes, *, is_own: bool) -> Membership:
        """A joined network that has no table takes the site's `want`, but not its peers."""
        return self.joined.get(network, self.own if is_own else Membership(self.own.subscription))


def normal_address(text: str) -> str:
    return format_address(*parse_address(text))


def load_config(site: Site, overrides: Mapping[str, Table] = {}) -> Config:
    """`overrides` are keys of the services' tables that were given on the command line."""
    return parse_config(_read(site), site.config_file, overrides)


def named_files(site: Site) -> Iterator[Path]:
    """Every file that exists, and that some text in the config could name."""
    with suppress(OSError, ValueError, RelayError):
        for text in texts_in(tomllib.loads(_read(site))):
            with suppress(OSError, ValueError):
                if (path := path_from(site.directory, text)).is_file():
                    yield path


def _read(site: Site) -> str:
    return read_typed(site.config_file, limits.CONFIG_BYTES)


def parse_config(text: str, path: Path, overrides: Mapping[str, Table] = {}) -> Config:
    service = None
    try:
        document = parse_toml(text, path)
        tables, setups = _take_tables(document, overrides), {}
        service = "ldm"
        tables = implied_tables(tables, path.parent)
        for service, table in tables.items():
            setups[service] = SERVICES[service].setup.parse(table, path.parent)
        service = None
        return _interpret(read_site_table(document), path.parent, tables, setups)
    except Mistake as mistake:
        line = line_of(mistake, text, service)
        message = isinstance(mistake, UnknownKey) and where_it_belongs(mistake.key, service)
        raise RelayError(f"{path}{f':{line}' if line else ''}: {message or mistake}") from None


def _take_tables(document: Table, overrides: Mapping[str, Table]) -> dict[str, Table]:
    tables = {name: document.pop(name, {}) for name in SERVICES if name in document or name in overrides}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise Mistake(name, f"{name} is a table. Write [{name}] on a line, with its settings below.")
        table |= overrides.get(name, {})
    return tables


def _interpret(file: SiteTable, directory: Path, tables: dict[str, Table], setups: dict[str, Any]) -> Config:
    def membership(table: SiteTable | NetworkTable, network: tuple[str, int] | None = None) -> Membership:
        want = file.want if table.want is None else table.want
        subscription = parsed("want", partial(load_subscription, directory=directory), want, network)
        peers = _addresses("peers", table.peers, network)
        if isinstance(table, SiteTable):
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


def _check_shadow(file: SiteTable, tables: dict[str, Table]) -> None:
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
def editing_config(site: Site) -> Iterator[TOMLDocument]:
    """Change the file, keeping its comments. It is replaced only if the result is valid."""
    import tomlkit

    load_config(site)
    document = tomlkit.parse(_read(site))
    yield document
    text = tomlkit.dumps(document)
    parse_config(text, site.config_file)
    with replacing(site.config_file) as file:
        file.write(text.encode())
