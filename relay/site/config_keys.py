"""The keys of `relay.toml` that no service owns, and where a misplaced key belongs."""

from typing import Annotated

import msgspec

from relay import limits
from relay.settings import (
    Fields,
    Table,
    UnknownKey,
    read_table,
)
from relay.site.services import SERVICES
from relay.words import DEFAULT_PORT

DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"
DEFAULT_QUEUE_SIZE = "1GB"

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


class NetworkTable(Fields):
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{24}\Z")]
    want: str | None = None
    since: Annotated[float, msgspec.Meta(ge=0, le=2**35)] | None = None
    peers: list[str] = []
    seeds: list[str] = []


class PoolTable(Fields):
    members: Annotated[list[str], msgspec.Meta(min_length=1, max_length=limits.POOL_MEMBERS)]
    rank: Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31)] = 0
    network: str | None = None


class SiteTable(Fields):
    listen: str = DEFAULT_LISTEN
    address: str | None = None
    queue_size: str | int = DEFAULT_QUEUE_SIZE
    spool_size: str | int | None = None
    want: str = "*"
    peers: list[str] = []
    discover: bool = True
    max_downstreams: Annotated[int, msgspec.Meta(ge=1)] = 2000
    rate_caps: dict[str, str | int] = {}
    networks: list[NetworkTable] = []
    pool: PoolTable | None = None
    shadow: bool = False


def read_site_table(document: Table) -> SiteTable:
    caps = document.get("rate_caps")
    if isinstance(caps, dict) and (stray := caps.keys() & set(SiteTable.__struct_fields__)):
        raise UnknownKey(min(stray), "")
    return read_table(document, SiteTable, _EXAMPLES | dict.fromkeys(SERVICES, ""))


def where_it_belongs(key: str, found_in: str | None) -> str | None:
    if found_in and key in SERVICES[found_in].setup.EXAMPLES:
        return None
    if key in SiteTable.__struct_fields__:
        return f"{key} applies to the whole site. Move it above the first [ line."
    if key in NetworkTable.__struct_fields__:
        return f"{key} applies to one network. Move it below that [[networks]] line."
    if key == "name":
        return "A site gets its name from `relay init --name`. Remove this line."
    owners = [f"[{name}]" for name, service in SERVICES.items() if key in service.setup.EXAMPLES]
    owners += ["[pool]"] * (key in PoolTable.__struct_fields__)
    return f"{key} belongs to a table. Move it below the line {' or '.join(owners)}." if owners else None
