from hypothesis import given
from hypothesis import strategies as st

from relay.queue.streams import Stream

arrivals = st.permutations(range(12))


def indexed(order):
    """Bundle n has the numbers from 10n, and positions count arrivals."""
    stream = Stream((b"origin", "group"), next=120)
    for position, n in enumerate(order):
        stream.index(10 * n, 10 * n + 10, position)
        stream.seen.add(10 * n, 10 * n + 10)
    return stream


@given(arrivals, st.integers(0, 125), st.integers(1, 50))
def test_bundles_are_found_by_number(order, start, count):
    rows = [(10 * n, 10 * n + 10, order.index(n)) for n in range(12)]
    wanted = [row for row in rows if row[0] < start + count and row[1] > start]
    assert list(indexed(order).bundles(start, start + count)) == wanted
    assert list(indexed(order).bundles(start, start + count, newest_first=True)) == wanted[::-1]


@given(arrivals, st.integers(0, 13))
def test_since_covers_all_that_arrived_from_a_position(order, position):
    numbers = indexed(order).since(position)
    assert all(numbers.covers(10 * n, 10 * n + 10) for n in order[position:])
    assert bool(numbers) == (position < 12)


@given(arrivals, st.integers(0, 13), st.sets(st.integers(0, 11)))
def test_forgetting_spares_what_is_kept(order, below, kept):
    stream = indexed(order)
    stream.forget(below, kept.__contains__)
    assert set(stream.positions) == kept | set(range(below, 12))
    assert [start // 10 for start in stream.starts] == [order[position] for position in stream.positions]
