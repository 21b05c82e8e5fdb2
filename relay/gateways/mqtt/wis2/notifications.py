"""Writing and reading WIS2 notification messages."""

import base64
import hashlib
import json
import re
import uuid
import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import msgspec

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.mqtt import topics
from relay.gateways.mqtt.connection import Letter
from relay.gateways.mqtt.wis2.setup import Dataset
from relay.product import Product

SOURCE = "wis2_topic"
"""An attribute of products that were taken from WIS2."""

_CORE = "http://wis.wmo.int/spec/wnm/1/conf/core"
_METHODS = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512")
_FILE_NAME_BYTES = 200


def letters(datasets: Sequence[Dataset], product: Product) -> Iterator[Letter | None]:
    if SOURCE in product.attributes:
        return  # Announced again, it would come back as new data.
    hasher = hashlib.sha512()
    for number, chunk in enumerate(product.chunks()):
        hasher.update(chunk)
        if number:
            yield None
    for dataset in datasets:
        if product.group in dataset.groups:
            yield Letter(dataset.topic, _notification(dataset, product, hasher.digest()))


def _notification(dataset: Dataset, product: Product, digest: bytes) -> bytes:
    # The group spares the web server a search, and keeps another group's claim to this id out.
    link = f"{dataset.web_url}/products/{product.id}?group={quote(product.group)}"
    properties: dict[str, Any] = {
        "pubtime": _rfc3339(product.received),
        "datetime": _rfc3339(product.created),
        # Subscribers drop a data_id that they have had, and names recur.
        "data_id": f"{product.group}/{product.id}/{_file_name(product.name)}",
        "integrity": {"method": "sha512", "value": base64.b64encode(digest).decode()},
    }
    if dataset.metadata_id:
        properties["metadata_id"] = dataset.metadata_id
    message = {
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{link}#{dataset.topic}")),
        "conformsTo": [_CORE],
        "type": "Feature",
        "geometry": None,
        "properties": properties,
        "links": [{"href": link, "rel": "canonical", "type": dataset.media_type, "length": product.size}],
    }
    for encoding, value in _inline_forms(product.data) if product.size < limits.WIS2_INLINE_BYTES else ():
        content = {"encoding": encoding, "size": product.size, "value": value}
        whole = msgspec.json.encode(message | {"properties": properties | {"content": content}})
        if len(value) < limits.WIS2_INLINE_BYTES and len(whole) <= limits.WIS2_NOTIFICATION_BYTES:
            return whole
    return msgspec.json.encode(message)


def _inline_forms(data: bytes) -> Iterator[tuple[str, str]]:
    if (text := data.decode(errors="ignore")).encode() == data:
        yield "utf-8", text
    yield "base64", base64.b64encode(data).decode()


def _file_name(name: str) -> str:
    """Subscribers use the data_id as a path."""
    escaped = re.sub(r"\A\.", "%2E", topics.escaped(name).replace("\\", "%5C"))
    return escaped.encode()[:_FILE_NAME_BYTES].decode(errors="ignore") or "_"


def _rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")


class Integrity(msgspec.Struct):
    method: str
    value: str

    @property
    def algorithm(self) -> str:
        return self.method.lower().replace("-", "_")

    def accepts(self, digest: bytes) -> bool:
        return self.value == base64.b64encode(digest).decode() or self.value.lower() == digest.hex()


class Content(msgspec.Struct):
    encoding: str
    value: str

    def decoded(self, most: int) -> bytes:
        """Of content that has more than `most` bytes, only a little more than that may be returned."""
        try:
            if (encoding := self.encoding.lower()) == "utf-8":
                return self.value.encode()
            data = base64.b64decode(self.value)
            return zlib.decompressobj(wbits=31).decompress(data, most + 1) if encoding == "gzip" else data
        except ValueError, zlib.error:
            raise Refusal(Reason.DAMAGED, f"its content is not {self.encoding[:20]}") from None


class Link(msgspec.Struct):
    href: str
    rel: str = ""
    length: int | None = None


class _Properties(msgspec.Struct):
    data_id: str
    pubtime: str
    integrity: Integrity | None = None
    content: Content | None = None


class Notification(msgspec.Struct):
    """The parts that taking its data needs."""

    properties: _Properties
    links: list[Link]

    @property
    def link(self) -> Link | None:
        return next((link for link in self.links if link.rel in ("canonical", "update")), None)

    @property
    def published(self) -> float:
        moment = datetime.fromisoformat(self.properties.pubtime.upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def read(payload: bytes) -> Notification | None:
    """None stands for the notice of a deletion, which has no data."""
    if len(payload) > limits.WIS2_INCOMING_BYTES:
        raise Refusal(Reason.TOO_BIG, f"a WIS2 notification is over {limits.WIS2_INCOMING_BYTES:,} bytes")
    try:
        notification = msgspec.convert(json.loads(payload), Notification, strict=False)
        msgspec.json.encode(notification)  # JSON can spell text that is not Unicode.
        if not 0 <= notification.published <= 2**35:
            raise ValueError("its pubtime is out of range")
    except (ValueError, RecursionError) as error:
        raise Refusal(Reason.MALFORMED, f"it is not a WIS2 notification: {str(error)[:200]}") from None
    if (integrity := notification.properties.integrity) and integrity.algorithm not in _METHODS:
        raise Refusal(Reason.MALFORMED, f"WIS2 has no integrity method {integrity.method[:20]!r}")
    if notification.link:
        return notification
    if not any(link.rel == "deletion" for link in notification.links):
        raise Refusal(Reason.MALFORMED, "it has no canonical link")
    return None
