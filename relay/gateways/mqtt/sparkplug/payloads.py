"""The parts of Sparkplug B's protobuf messages that the bridge reads, and their values as JSON has them."""

import base64
import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from relay import limits
from relay.errors import Reason, Refusal

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "int": "uint32",
    "long": "uint64",
    "float": "float",
    "double": "double",
    "boolean": "bool",
    "text": "bytes",
}


def _values(first: int) -> dict[str, tuple[int, str]]:
    return {f"as_{name}": (number, kind) for number, (name, kind) in enumerate(_SCALARS.items(), first)}


# Each field's number and type. A star marks a list. Text is read as bytes, since devices send any encoding.
_MESSAGES = {
    "Payload": {"timestamp": (1, "uint64"), "metrics": (2, "*Metric"), "seq": (3, "uint64")},
    "Metric": {
        "name": (1, "bytes"),
        "alias": (2, "uint64"),
        "timestamp": (3, "uint64"),
        "type": (4, "uint32"),
        "historical": (5, "bool"),
        "null": (7, "bool"),
        "properties": (9, "Properties"),
        **_values(10),
        "as_bytes": (16, "bytes"),
        "as_table": (17, "Table"),
        "as_template": (18, "Template"),
    },
    "Properties": {"keys": (1, "*bytes"), "values": (2, "*Property")},
    "Property": {"type": (1, "uint32"), **_values(3)},
    "Table": {"columns": (2, "*bytes"), "types": (3, "*uint32"), "rows": (4, "*Row")},
    "Row": {"cells": (1, "*Cell")},
    "Cell": _values(1),
    "Template": {"members": (2, "*Metric"), "is_definition": (5, "bool")},
}

_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_PLAIN = [*_INTEGERS, "Float", "Double", "Boolean", "String", "DateTime"]
TYPES = dict(enumerate([*_PLAIN, "Text", "UUID", "DataSet", "Bytes", "File", "Template"], 1)) | {
    number: f"{name}Array" for number, name in enumerate(_PLAIN, 22)
}
_SIGNED_BITS = {name: int(name[3:]) for name in _INTEGERS[:4]}
_ARRAY_CODES = dict(zip((f"{name}Array" for name in _PLAIN), "bhiqBHIQfd  q", strict=True))
_EVIDENT_TYPES = {
    "as_float": "Float",
    "as_double": "Double",
    "as_boolean": "Boolean",
    "as_text": "String",
    "as_table": "DataSet",
}


def _payload_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        if "as_int" in fields:
            message.oneof_decl.add(name="value")
        for field_name, (number, kind) in fields.items():
            label = _Field.LABEL_REPEATED if kind.startswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if (kind := kind.lstrip("*")) in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
            if field_name.startswith("as_"):
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()


def read(data: bytes) -> Any:
    try:
        return Payload.FromString(data)
    except DecodeError:
        raise Refusal(Reason.MALFORMED, "it is not a Sparkplug B payload") from None


def rebirth_request(now: float) -> bytes:
    moment = int(now * 1000)
    metric = {"name": b"Node Control/Rebirth", "timestamp": moment, "type": 11, "as_boolean": True}
    return bytes(Payload(timestamp=moment, metrics=[metric]).SerializeToString())


def text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def leaves(name: str, metric: Any) -> Iterator[tuple[str, Any]]:
    """A metric with its name or, of a template's instance, each member with its path."""
    if not metric.HasField("as_template"):
        yield name, metric
    elif not metric.as_template.is_definition:
        for member in metric.as_template.members:
            yield from leaves(f"{name}/{text(member.name)}", member)


def evident_type(metric: Any) -> str | None:
    """Without its type, an integer's sign and what bytes stand for are unknown."""
    return _EVIDENT_TYPES.get(metric.WhichOneof("value"))


def properties_of(metric: Any) -> dict[str, Any]:
    pairs = zip(metric.properties.keys, metric.properties.values, strict=False)
    return {text(key): value_of(each, TYPES.get(each.type, "")) for key, each in pairs}


def value_of(holder: Any, kind: str) -> Any:
    if not (field := holder.WhichOneof("value")):
        return None
    value = getattr(holder, field)
    if field in ("as_int", "as_long") and (bits := _SIGNED_BITS.get(kind)):
        return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
    if field in ("as_float", "as_double"):
        return _number(value, single=field == "as_float")
    if field == "as_text":
        return text(value)
    if field == "as_table":
        kinds = [TYPES.get(each, "") for each in value.types]
        rows = [list(map(value_of, row.cells, kinds, strict=False)) for row in value.rows]
        return {"columns": list(map(text, value.columns)), "rows": rows}
    if field == "as_bytes":
        return _array(value, kind) if kind in _ARRAY_CODES else base64.b64encode(value).decode()
    return value


def _number(value: float, *, single: bool) -> float | str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    for digits in (6, 7, 8, 9) if single else ():  # So that 21.3 is not 21.299999237060547.
        with suppress(OverflowError):
            if struct.pack("<f", short := float(f"{value:.{digits}g}")) == struct.pack("<f", value):
                return short
    return value


def _array(data: bytes, kind: str) -> list[Any]:
    if len(data) > limits.SPARKPLUG_ARRAY_BYTES:
        raise Refusal(Reason.TOO_BIG, f"its {kind} is over {limits.SPARKPLUG_ARRAY_BYTES:,} bytes")
    if kind == "StringArray":
        return list(map(text, data.removesuffix(b"\0").split(b"\0"))) if data else []
    if kind == "BooleanArray":
        bits = [bool(byte & 0x80 >> place) for byte in data[4:] for place in range(8)]
        return bits[: int.from_bytes(data[:4], "little")]
    code = _ARRAY_CODES[kind]
    if len(data) % struct.calcsize(f"<{code}"):
        raise Refusal(Reason.MALFORMED, f"{len(data)} bytes are not a whole {kind}")
    values = [each for (each,) in struct.iter_unpack(f"<{code}", data)]
    return [_number(each, single=code == "f") for each in values] if code in "fd" else values
