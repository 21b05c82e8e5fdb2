from hypothesis import given
from hypothesis import strategies as st

from relay.ranges import Ranges

numbers = st.integers(0, 24)
strokes = st.lists(st.tuples(st.booleans(), numbers, numbers), max_size=8)


def painted(strokes):
    ranges, model = Ranges(), set()
    for adding, start, end in strokes:
        (ranges.add if adding else ranges.remove)(start, end)
        (model.update if adding else model.difference_update)(range(start, end))
    return ranges, model


def members(ranges):
    assert ranges.bounds == sorted(set(ranges.bounds))
    return {number for start, end in ranges for number in range(start, end)}


@given(strokes, numbers, st.integers(1, 10))
def test_queries_agree_with_a_set(strokes, start, count):
    (ranges, model), span = painted(strokes), set(range(start, start + count))
    assert members(ranges) == model
    assert (start in ranges) == (start in model)
    assert ranges.covers(start, start + count) == (span <= model)
    assert ranges.overlaps(start, start + count) == bool(span & model)
    assert members(ranges.within(start, start + count)) == span & model
    assert not ranges.within(start, start) and not ranges.overlaps(start, start)


@given(strokes, strokes)
def test_operators_agree_with_sets_and_leave_their_operands(first, second):
    (a, x), (b, y) = painted(first), painted(second)
    assert [members(each) for each in (a | b, a & b, a - b, a, b)] == [x | y, x & y, x - y, x, y]
    a -= a
    assert a == Ranges()
