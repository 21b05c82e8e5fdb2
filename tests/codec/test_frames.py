from itertools import repeat
from random import Random

import pytest

from relay.codec.frames import FrameReader, frame_start
from relay.errors import Reason, Refusal

LIMIT = 100_000


def encoded(frames):
    return b"".join(frame_start(head, len(body)) + body for head, body in frames)


def read(stream, cuts):
    reader, frames, rest = FrameReader(LIMIT), [], memoryview(stream)
    while rest:
        count = min(next(cuts), len(rest), len(reader.space))
        assert count
        reader.space[:count] = rest[:count]
        frames += reader.filled(count)
        rest = rest[count:]
    # Copied only now, to show that later input leaves earlier frames alone.
    return [(bytes(head), bytes(body)) for head, body in frames]


def sample(random):
    sizes = [0, 0, 1, 7, 300, 5000, *range(16_372, 16_380), 40_000]
    random.shuffle(sizes)
    return [(random.randbytes(random.choice([0, 1, 3])), random.randbytes(size)) for size in sizes]


@pytest.mark.parametrize("cut", [1, 7, 8, 9, 16_383, 16_384, 10**6])
def test_even_cuts_give_the_same_frames(cut):
    frames = sample(Random(cut))
    assert read(encoded(frames), repeat(cut)) == frames


def test_random_cuts_give_the_same_frames():
    for random in map(Random, range(100)):
        frames = sample(random)
        assert read(encoded(frames), iter(random.choices([1, 5, 100, 9000, 50_000], k=1000))) == frames


def test_a_frame_appears_only_when_it_is_whole():
    stream = encoded([(b"head", b"body")])
    assert stream == b"\4\0\0\0\4\0\0\0headbody"
    assert not any(read(stream[:end], repeat(3)) for end in range(len(stream)))


def test_the_limit_is_applied_before_the_body_arrives():
    assert read(encoded([(b"", bytes(LIMIT - 8))]), repeat(LIMIT))
    for start in (frame_start(b"", LIMIT - 7), b"\xff" * 8):
        with pytest.raises(Refusal) as refusal:
            read(start, repeat(1))
        assert refusal.value.reason == Reason.OVER_LIMIT
