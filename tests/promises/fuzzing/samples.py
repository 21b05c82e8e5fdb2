"""Valid things to start from. They are the same at every run."""

import msgspec
from msgspec import inspect

from relay import limits
from relay.codec.bundle import Columns
from relay.product import chunk_hash, content_digest, large_digest
from relay.trust.invitations import Invitation
from relay.trust.keys import Key
from relay.trust.network import Network
from relay.trust.passes import Grant, Role, found_network

NOW = 1_800_000_000.0
ROOT_KEY, SECRET, MEMBER_KEY = (Key(bytes([number]) * 32) for number in (1, 2, 3))
ROOT = found_network(ROOT_KEY, "root", NOW)
GRANT = Grant(Role.INVITATION, ROOT.id, SECRET.public, "guest", NOW, NOW + 1000, "wx.*,!wx.[a-c]?", "wx.*")
INVITATION = Invitation(ROOT.extended(ROOT_KEY, GRANT), SECRET, ("127.0.0.1:7388",))
MEMBER = INVITATION.accept(MEMBER_KEY)


def small_bundle():
    names, bodies = [b"first", b"caf\xe9"], [b"some text\r\n", b""]
    digests = b"".join(map(content_digest, [b"wx.text"] * 2, names, bodies, strict=True))
    attributes = {"ldm.feedtype": [8, "IDS|DDPLUS"], "note": [None, "text"]}
    columns = Columns("wx.text", names, list(map(len, bodies)), [NOW] * 2, digests, attributes=attributes)
    return Network(ROOT_KEY, ROOT).seal(columns, b"".join(bodies), 5, 2, NOW)


def large_bundle():
    chunks = chunk_hash(bytes(limits.CHUNK_BYTES)) + chunk_hash(b"!")
    digest = large_digest(b"wx.grid", b"run", chunks, limits.CHUNK_BYTES + 1)
    columns = Columns("wx.grid", [b"run"], [limits.CHUNK_BYTES + 1], [NOW], digest, chunks=chunks, scope="wx")
    return Network(ROOT_KEY, ROOT).seal(columns, b"", 1, 0, NOW)


def record_of(kind):
    """One with every field filled in."""
    return msgspec.convert(_value(inspect.type_info(kind)), kind, builtin_types=(bytes,))


def _value(kind):
    match kind:
        case inspect.StructType(tag=tag, fields=fields):
            return [tag] * (tag is not None) + [_value(each.type) for each in fields]
        case inspect.NamedTupleType(fields=fields):
            return [_value(each.type) for each in fields]
        case inspect.TupleType(item_types=items):
            return list(map(_value, items))
        case inspect.CollectionType(item_type=item):
            return [_value(item)]
        case inspect.DictType(key_type=key, value_type=value):
            return {_value(key): _value(value)}
        case inspect.UnionType(types=types):
            return _value(types[0])
        case inspect.IntType(ge=least) | inspect.FloatType(ge=least):
            return max(least or 0, 1)
        case inspect.BytesType(min_length=length):
            return b"b" * (length or 1)
        case inspect.EnumType(cls=members):
            return next(iter(members)).value
    return {inspect.StrType: "wx", inspect.BoolType: True}[type(kind)]
