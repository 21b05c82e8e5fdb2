"""Between LDM's product headers and relay's."""

from blake3 import blake3

from relay import limits
from relay.gateways.ldm.protocol.messages import Info
from relay.product import Attributes, Product, encode_name
from relay.queue.entries import Entry
from relay.subscriptions import feedtypes
from relay.subscriptions.feedtypes import EXP, FEEDTYPE_KEY, ORIGIN_KEY, SEQUENCE_KEY, SIGNATURE_KEY
from relay.words import without_nul

_VIA = b"_v_"
_FEEDS = "idd."
_MADE_UP = b"\xd7RLY"
_ID_PART = 4
_NAME_END = 64


def attributes_of(info: Info, upstream: bytes) -> Attributes:
    """As in LDM, the origin comes to say which host the product was last had from."""
    origin = (info.origin.partition(_VIA)[0] + _VIA + upstream)[: limits.LDM_ORIGIN_BYTES]
    return {
        FEEDTYPE_KEY: info.feedtype,
        SEQUENCE_KEY: info.sequence,
        SIGNATURE_KEY: info.signature.hex(),
        ORIGIN_KEY: origin.decode(errors="backslashreplace"),
    }


def info_of(product: Product) -> Info:
    """Outside `idd.*` a product is EXP, and cannot pose as another by what its attributes claim."""
    is_feed = product.group.startswith(_FEEDS)
    carries_signature = is_feed and SIGNATURE_KEY in product.attributes
    return Info(
        product.created,
        feedtypes.signature_of(product)
        if carries_signature
        else made_up_signature(product.group, bytes.fromhex(product.id)),
        feedtypes.origin_of(product).encode().replace(b"\0", b""),
        feedtypes.feedtype_of(product) if is_feed else EXP,
        feedtypes.sequence_of(product),
        identifier_for(encode_name(product.name)),
        product.size,
    )


def has_any(entry: Entry, mask: int) -> bool:
    """Whether any product of a bundle has one of these feedtypes."""
    columns = entry.bundle.columns
    if not columns.group.startswith(_FEEDS):
        return bool(mask & EXP)
    return any(
        feedtypes.feedtype_in(columns.group, carried) & mask
        for carried in set(columns.attributes.get(FEEDTYPE_KEY, [None]))
    )


def identifier_for(name: bytes) -> bytes:
    """LDM's is a C string of limited length. A long name keeps both ends, with a hash for the middle."""
    name = without_nul(name)
    if len(name) <= limits.LDM_IDENTIFIER_BYTES:
        return name
    end = b"~%b~%b" % (blake3(name).hexdigest(8).encode(), name[-_NAME_END:])
    return name[: limits.LDM_IDENTIFIER_BYTES - len(end)] + end


def made_up_signature(group: str, product_id: bytes) -> bytes:
    """The same at every gateway. It starts as the id does, to be found by, and ends with a mark."""
    return product_id[:_ID_PART] + blake3(product_id + group.encode()).digest(8) + _MADE_UP


def is_made_up(signature: bytes) -> bool:
    return signature.endswith(_MADE_UP)


def clues_to(signature: bytes) -> list[bytes]:
    """One of these is in the sealed header of the product that has a signature."""
    digits = signature.hex().encode()
    return [digits, digits.upper(), *([signature[:_ID_PART]] * is_made_up(signature))]
