"""The `wis2_send` and `wis2_receive` tables of a broker."""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from relay import limits
from relay.errors import RelayError
from relay.gateways.mqtt import topics
from relay.product import parse_group
from relay.settings import Fields, Mistake, Table, parsed, path_from, read_table, size_with_unit
from relay.subscriptions.patterns import Patterns, parse_patterns
from relay.words import format_address, format_size, parse_address

_DATASET_EXAMPLES = {
    "groups": '"obs.synop.*"',
    "topic": '"origin/a/wis2/us-example/data/core/weather/surface-based-observations/synop"',
    "web_url": '"https://relay.example.edu"',
    "metadata_id": '"urn:wmo:md:us-example:synop"',
    "media_type": '"application/bufr"',
}
_FEED_EXAMPLES = {
    "topic": '"cache/a/wis2/+/data/core/weather/surface-based-observations/#"',
    "group": '"wis2.surface"',
    "hosts": '["cache.example.int", "*.example.org"]',
    "max_size": '"1GB"',
    "ca_file": '"servers-ca.pem"',
}
EXAMPLES = _DATASET_EXAMPLES | _FEED_EXAMPLES

WEB_PORTS = {"http": 80, "https": 443}


class Dataset(NamedTuple):
    """Products that are announced on one topic."""

    groups: Patterns
    topic: str
    web_url: str
    metadata_id: str | None
    media_type: str


class Host(NamedTuple):
    name: str
    """With `*.` in front, any name below it."""
    port: int | None

    def admits(self, scheme: str, name: str, port: int) -> bool:
        named = name.endswith(self.name[1:]) if self.name.startswith("*.") else name == self.name
        return named and port == (self.port or WEB_PORTS[scheme])


class Feed(NamedTuple):
    """Notifications whose data is taken into one group."""

    topic: str
    group: str
    hosts: tuple[Host, ...]
    max_bytes: int
    ca_file: Path | None


class _DatasetFields(Fields):
    groups: str
    topic: str
    web_url: str
    metadata_id: str | None = None
    media_type: str = "application/octet-stream"


class _FeedFields(Fields):
    topic: str
    group: str
    hosts: list[str]
    max_size: str | int = limits.WIS2_DOWNLOAD_BYTES
    ca_file: str | None = None


def dataset(table: Table) -> Dataset:
    fields = read_table(table, _DatasetFields, _DATASET_EXAMPLES)
    return Dataset(
        parsed("groups", parse_patterns, fields.groups),
        parsed("topic", topics.checked, fields.topic.strip()),
        parsed("web_url", _web_url, fields.web_url),
        fields.metadata_id,
        fields.media_type,
    )


def feed(directory: Path, table: Table) -> Feed:
    fields = read_table(table, _FeedFields, _FEED_EXAMPLES)
    if not 0 < (max_bytes := parsed("max_size", size_with_unit, fields.max_size)) <= limits.PRODUCT_BYTES:
        most = format_size(limits.PRODUCT_BYTES)
        raise Mistake("max_size", f"max_size: Give a size above 0 and up to {most}. Write it like 1GB.")
    return Feed(
        parsed("topic", topics.checked_filter, fields.topic.strip()),
        parsed("group", parse_group, fields.group),
        tuple(parsed("hosts", _host, each) for each in fields.hosts),
        max_bytes,
        parsed("ca_file", partial(readable, directory), fields.ca_file) if fields.ca_file else None,
    )


def readable(directory: Path, typed: str) -> Path:
    path = path_from(directory, typed)
    try:
        path.open("rb").close()
    except OSError as error:
        raise RelayError(f"{path} cannot be read: {error.strerror}. Give the file's path.") from None
    return path


def _web_url(text: str) -> str:
    if not re.fullmatch(r"(?ai)https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", text := text.strip()):
        raise RelayError(
            "This is not a public web address. Give the one at which subscribers reach [web], "
            "like https://relay.example.edu, with no password."
        )
    return text.rstrip("/")


def _host(text: str) -> Host:
    try:
        url = urlsplit("//" + text.strip())
        name = (url.hostname or "").rstrip(".")
        if url.netloc != text.strip() or "@" in text or name.startswith("*.") > name[-1:].isalpha():
            raise ValueError
        parse_address(format_address(name.removeprefix("*."), 1))
        return Host(name, url.port)
    except ValueError, RelayError:
        raise RelayError(
            "One of these is not a host. Write each like cache.example.int, *.example.org or "
            "data.example.org:8443, with no https:// and no path."
        ) from None
