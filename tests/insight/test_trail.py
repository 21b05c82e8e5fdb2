from hypothesis import given, settings
from hypothesis import strategies as st

from relay import limits
from relay.insight.trail import Arrival, Trail


def note(trail, *names, ceiling=10**9):
    trail.unwritten += [Arrival(1.0, "wx", [name], bytes(16), ["origin"]) for name in names]
    trail.write(ceiling)


def search(trail, needle):
    return [
        each.names[0] for block in trail.search(lambda: needle) for each in block if needle in each.names[0]
    ]


@settings(max_examples=40)
@given(st.lists(st.lists(st.binary(max_size=6), max_size=4), max_size=8), st.binary(min_size=1, max_size=2))
def test_a_search_finds_what_a_loop_does(tmp_path_factory, blocks, needle):
    trail = Trail(tmp_path_factory.mktemp("trail"), Arrival)
    for names in blocks:
        note(trail, *names)
    trail.close()
    assert search(trail, needle) == [name for names in reversed(blocks) for name in names if needle in name]


def test_it_is_bounded_and_keeps_the_newest(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TRAIL_SEGMENT_BYTES", 1000)
    trail = Trail(tmp_path, Arrival)
    for number in range(1000):
        note(trail, b"name %d." % number, ceiling=5000)
    trail.close()
    assert sum(path.stat().st_size for path in tmp_path.rglob("0*")) < 5200
    assert [search(trail, name) for name in (b"name 0.", b"name 960.")] == [[], [b"name 960."]]


def test_a_cut_at_any_offset_loses_only_what_was_cut(tmp_path):
    trail = Trail(tmp_path, Arrival)
    note(trail, b"name 1")
    [path] = tmp_path.rglob("0*")
    first = path.stat().st_size
    note(trail, b"name 2")
    trail.close()
    whole = path.read_bytes()
    for length in range(len(whole)):
        for padding in (b"", bytes(40)):
            path.write_bytes(whole[:length] + padding)
            assert search(trail, b"name") == [b"name 1"] * (length >= first)
