"""What a bridge says of a product beside its topic and bytes, and how that keeps it from going round."""

import json
import struct
from typing import Annotated

import msgspec
from paho.mqtt.properties import Properties, VariableByteIntegers
from xxhash import xxh3_64_hexdigest

from relay.codec.bundle import AttributeMap
from relay.product import Product

TRAIL = "mqtt_via"
"""An attribute: the tags of the bridges that a product has crossed, with spaces between."""
LATE = "mqtt_late"

_KEY = "relay-1"
_USER_PROPERTY = struct.pack("!BH", 0x26, len(_KEY)) + _KEY.encode()


class Mark(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    created: Annotated[float, msgspec.Meta(ge=0, le=2**35)]
    via: str
    attributes: AttributeMap = {}


class MarkProperty(Properties):
    """paho's own takes longer to build and pack than the rest of a message takes to send."""

    def __init__(self, mark: bytes) -> None:
        self.__dict__["_property"] = b"%b%b%b" % (_USER_PROPERTY, len(mark).to_bytes(2), mark)

    def pack(self) -> bytes:
        packed: bytes = self.__dict__["_property"]
        return bytes(VariableByteIntegers.encode(len(packed))) + packed  # type: ignore[no-untyped-call]


def tag_of(client_id: str) -> str:
    return xxh3_64_hexdigest(client_id.encode())[:12]


def trail_of(product: Product) -> list[str]:
    return str(product.attributes.get(TRAIL, "")).split()


def mark_of(product: Product, tag: str) -> bytes:
    mark = {"id": product.id, "created": product.created, "via": " ".join([*trail_of(product), tag])}
    attributes = {key: value for key, value in product.attributes.items() if key != TRAIL}
    if product.late:
        attributes[LATE] = 1
    # Unlike msgspec, this escapes every character that MQTT forbids.
    return json.dumps(mark | {"attributes": attributes} if attributes else mark).encode()


def mark_in(properties: bytes) -> Mark | None:
    if not (rest := properties.partition(_USER_PROPERTY)[2]):
        return None
    try:
        return msgspec.json.decode(rest[2 : 2 + int.from_bytes(rest[:2])], type=Mark)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
