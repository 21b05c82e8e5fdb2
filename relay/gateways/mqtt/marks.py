"""What a bridge says of a product beside its topic and bytes, and how that keeps it from going round."""

import json
import re
import struct
from typing import Annotated

import msgspec
from paho.mqtt.properties import Properties, VariableByteIntegers
from xxhash import xxh3_64_hexdigest

from relay.codec.bundle import AttributeMap
from relay.errors import Reason, Refusal
from relay.product import Attributes, Product

TRAIL = "mqtt_via"
"""An attribute: the tags of the bridges that a product has crossed, with spaces between."""
FIRST_ID = "mqtt_id"
"""An attribute: the id that a product came with, if it could not keep that."""
LATE = "mqtt_late"
TAG_LENGTH = 12

_ID = r"\A[0-9a-f]{32}\Z"
_KEY = "relay-1"
_MOST_BYTES = 2**16 - 1
_USER_PROPERTY = struct.pack("!BH", 0x26, len(_KEY)) + _KEY.encode()


class Mark(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(pattern=_ID)]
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


def tag_of(own_id: str, address: str) -> str:
    """It stands for one bridge on one broker. A client_id cannot, as people reuse theirs on other brokers."""
    return xxh3_64_hexdigest(f"{own_id} {address}".encode())[:TAG_LENGTH]


def trail_of(product: Product) -> list[str]:
    return str(product.attributes.get(TRAIL, "")).split()


def first_id(product: Product) -> str:
    given = product.attributes.get(FIRST_ID)
    return given if isinstance(given, str) and re.match(_ID, given) else product.id


def carried(attributes: Attributes) -> dict[str, str | int]:
    """Those that a mark has no field for."""
    return {key: value for key, value in attributes.items() if key not in (TRAIL, FIRST_ID)}


def mark_of(product: Product, tag: str) -> bytes:
    mark = {"id": first_id(product), "created": product.created, "via": " ".join([*trail_of(product), tag])}
    attributes = carried(product.attributes)
    if product.late:
        attributes[LATE] = 1
    # Unlike msgspec, this escapes every character that MQTT forbids.
    if len(text := json.dumps(mark | {"attributes": attributes} if attributes else mark)) > _MOST_BYTES:
        raise Refusal(Reason.TOO_BIG, "was not sent: its attributes are too long for MQTT. Shorten them")
    return text.encode()


def property_in(properties: bytes) -> bytes:
    """A product's mark or, on a birth or a will, the bridge's tag."""
    rest = properties.partition(_USER_PROPERTY)[2]
    return rest[2 : 2 + int.from_bytes(rest[:2])]


def mark_in(properties: bytes) -> Mark | None:
    if not (text := property_in(properties)):
        return None
    try:
        return msgspec.json.decode(text, type=Mark)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
