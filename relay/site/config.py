"""`relay.toml`, parsed once into typed values. Unknown keys are refused."""

import re
import socket
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec

from relay.errors import RelayError
from relay.files import replacing
from relay.site.directory import Site
from relay.subscriptions.parsing import load_subscription
from relay.subscriptions.subscription import Subscription
from relay.words import DEFAULT_PORT, format_address, parse_address, parse_size

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"
DEFAULT_QUEUE_SIZE = "1GB"
NO_LISTENER = "none"
_SMALLEST_DEFAULT_SPOOL = 10 * 10**9

T = TypeVar("T")


class _NetworkTable(msgspec.Struct, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{24}\Z")]
    want: str | None = None
    since: float | None = None
    peers: list[str] = []
    seeds: list[str] = []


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


def normal_address(text: str) -> str:
    return format_address(*parse_address(text))


def load_config(site: Site) -> Config:
    return parse_config(_read(site), site.config_file)


def _read(site: Site) -> str:
    try:
        return site.config_file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise RelayError(f"{site.config_file} is not UTF-8 text. Save it as UTF-8.") from None


def parse_config(text: str, path: Path) -> Config:
    def fail(key: str, message: object) -> RelayError:
        line = re.search(rf"(?mi)^[ \t\[]*{re.escape(key)}\b", text)
        place = f"{path}:{text.count(chr(10), 0, line.start()) + 1}" if line else str(path)
        return RelayError(f"{place}: {message}")

    def parsed(key: str, parse: Callable[[str], T], value: object) -> T:
        try:
            return parse(str(value))
        except RelayError as error:
            raise fail(key, f"{key}: {error}") from None

    def membership(table: _File | _NetworkTable, *rest: Any) -> Membership:
        want = file.want if table.want is None else table.want
        subscription = parsed("want", lambda each: load_subscription(each, path.parent), want)
        return Membership(subscription, addresses("peers", table.peers), *rest)

    def addresses(key: str, typed: list[str]) -> tuple[str, ...]:
        return tuple(parsed(key, normal_address, each) for each in typed)

    try:
        file = msgspec.convert(_folded(tomllib.loads(text)), _File)
    except tomllib.TOMLDecodeError as error:
        raise RelayError(
            f'{path} is not valid TOML: {error}. Put text in quotes, like want = "wx.*".'
        ) from None
    except msgspec.ValidationError as error:
        raise fail(*_explain(error)) from None
    listen = None if file.listen.lower() == NO_LISTENER else parsed("listen", parse_address, file.listen)
    queue_bytes = parsed("queue_size", parse_size, file.queue_size)
    spool_size = max(5 * queue_bytes, _SMALLEST_DEFAULT_SPOOL) if file.spool_size is None else file.spool_size
    return Config(
        listen,
        addresses("address", [file.address]) if file.address else _default_addresses(listen),
        queue_bytes,
        parsed("spool_size", parse_size, spool_size),
        file.discover,
        file.max_downstreams,
        {
            peer: parsed("rate_caps", parse_size, str(rate).removesuffix("/s"))
            for peer, rate in file.rate_caps.items()
        },
        membership(file),
        {
            bytes.fromhex(each.id): membership(each, addresses("seeds", each.seeds), each.since)
            for each in file.networks
        },
    )


def _folded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.lower(): _folded(each) for key, each in value.items()}
    return list(map(_folded, value)) if isinstance(value, list) else value


def _explain(error: msgspec.ValidationError) -> tuple[str, str]:
    """The key that is at fault, and what is wrong with it."""
    if unknown := re.search(r"unknown field `(.*?)`", str(error)):
        key = unknown[1]
        if key in _File.__struct_fields__:
            return key, f"{key} applies to the whole site. Move it above the first [ line."
        near = get_close_matches(key, _File.__struct_fields__ + _NetworkTable.__struct_fields__, 1)
        return key, f"{key!r} is not a setting here. " + (
            f"Did you mean {near[0]}?" if near else "Remove it."
        )
    problem, _, place = str(error).partition(" - at `$.")
    key = re.findall(r"[a-z_]+", place)[-1] if place else ""
    return key, f"{key}: {problem}."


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
