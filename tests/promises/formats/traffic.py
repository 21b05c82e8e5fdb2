"""One link's frames in both directions, and a sample of every message."""

from itertools import count

import msgspec
from msgspec import inspect

from relay.codec.frames import FrameReader
from relay.limits import FRAME_BYTES
from relay.peer.messages import EXPECTED, Frame
from sims.checks import deliveries
from sims.world import World

KINDS = sorted(set().union(*EXPECTED.values()), key=lambda kind: kind.__struct_config__.tag)
WANT = "wx.*\nwx.filtered not-name=^out"


def record():
    world, frames = World(), []

    def tap(sender, _, frame):
        frames.append([sender, world.timeline.now, encoded(frame)])
        return frame

    world.wires.tap = tap
    listener, dialler = world.add("listener", peers=[]), world.add("dialler", WANT, peers=["listener"])
    listener.start()
    listener.publish("wx.text", [("before", b"a backlog")])
    world.run(1)
    dialler.start()
    world.run(1)
    listener.publish("wx.text", [("one", b"1"), ("empty", b""), ("é", b"3")])
    listener.publish("wx.filtered", [("in", b"kept"), ("out", b"left out")])
    listener.publish("wx.grid", [("large", bytes(range(256)) * 2500)])
    world.run(1)
    dialler.publish("wx.back", [("reply", b"the other way")])
    world.run(6)
    sites = {
        site.name: {"key": site.key.seed.hex(), "chain": plain(site.own.chain), "got": got(site)}
        for site in (listener, dialler)
    }
    samples = [_sample(inspect.type_info(kind), count(1)) for kind in KINDS]
    return {
        "sites": sites,
        "frames": frames,
        "samples": [[encoded(Frame(each)), plain(each)] for each in samples],
    }


def got(site):
    return [[each.group, each.name] for each in deliveries(site) if each.origin != site.name]


def encoded(frame):
    return (frame.start() + frame.body).hex()


def decoded(text):
    reader, data, frames = FrameReader(FRAME_BYTES), bytes.fromhex(text), []
    while data:
        part, data = data[: len(reader.space)], data[len(reader.space) :]
        reader.space[: len(part)] = part
        frames += reader.filled(len(part))
    ((head, body),) = frames
    return Frame.decode(head, body)


def plain(value):
    """As JSON, with the name of each field, which the wire leaves out."""
    match value:
        case msgspec.Struct():
            return {"kind": type(value).__name__} | plain(msgspec.structs.asdict(value))
        case dict():
            return {name: plain(each) for name, each in value.items()}
        case list() | tuple():
            return plain(value._asdict()) if hasattr(value, "_asdict") else list(map(plain, value))
    return value.hex() if isinstance(value, bytes) else value


def _sample(kind, numbers):
    """Neighbouring fields get different values, so that swapping two is noticed."""
    number = next(numbers)
    match kind:
        case inspect.StructType() | inspect.NamedTupleType():
            return kind.cls(*(_sample(field.type, numbers) for field in kind.fields))
        case inspect.UnionType():
            return _sample(kind.types[0], numbers)
        case inspect.TupleType():
            return tuple(_sample(each, numbers) for each in kind.item_types)
        case inspect.CollectionType():
            return [_sample(kind.item_type, numbers)]
        case inspect.BytesType():
            return bytes([number]) * (kind.min_length or 1)
        case inspect.StrType():
            return f"text{number}"
        case inspect.BoolType():
            return number % 2 == 1
    number = min(max(number, kind.ge or 0), kind.le or (kind.lt or 2**31) - 1)
    return float(number) if isinstance(kind, inspect.FloatType) else number
