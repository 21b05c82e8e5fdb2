"""Typed records as CBOR arrays, checked field by field on the way in."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from relay import limits
from relay.codec import cbor
from relay.errors import Reason, Refusal
from relay.product import GROUP_SYNTAX, ID_BYTES, Buffer

SITE_ID_BYTES = 12

Count = Annotated[int, Meta(ge=0)]
Time = Annotated[float, Meta(ge=0, le=2**35)]
Id = Annotated[bytes, Meta(min_length=ID_BYTES, max_length=ID_BYTES)]
SiteId = Annotated[bytes, Meta(min_length=SITE_ID_BYTES, max_length=SITE_ID_BYTES)]
Group = Annotated[str, Meta(pattern=rf"\A{GROUP_SYNTAX}\Z", max_length=limits.GROUP_LENGTH)]
Name = Annotated[bytes, Meta(max_length=limits.NAME_BYTES)]


class Record(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    pass


def pack(record: Any) -> bytes:
    return cbor.dumps(msgspec.to_builtins(record, builtin_types=(bytes,)))


def unpack[T](data: Buffer, kind: type[T]) -> T:
    return convert(cbor.loads(data), kind)


def unpacker[R: Record](*kinds: type[R]) -> Callable[[Buffer], R]:
    """Reads any of some tagged records. msgspec would analyse a union of them anew for each."""
    by_tag = {kind.__struct_config__.tag: kind for kind in kinds}

    def unpack_any(data: Buffer) -> R:
        match cbor.loads(data):
            case [int() | str() as tag, *_] as value if tag in by_tag:
                return convert(value, by_tag[tag])
        raise Refusal(Reason.MALFORMED, "a record of an unknown kind")

    return unpack_any


def convert[T](value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise Refusal(Reason.MALFORMED, f"bad record: {error}") from None
