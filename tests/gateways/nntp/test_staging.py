"""The ceilings on what waits on disk."""

import time
from types import SimpleNamespace

import pytest

from relay import limits
from relay.codec.records import pack
from relay.errors import Reason
from relay.gateways.nntp import staging
from relay.gateways.nntp.letters import Label, Letter, short_hash

TAGS = [bytes([number]) * 12 for number in range(5)]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """One letter of each tag is staged. Only the first two have their seals."""
    clock, reports = [time.time()], []
    monkeypatch.setattr(staging, "time", SimpleNamespace(time=lambda: clock[0], monotonic=lambda: clock[0]))
    store = staging.Staging(tmp_path / "staging.db", lambda reason, _, count: reports.append((reason, count)))
    history, marks = staging.History(tmp_path / "staging.db"), {}
    with store.transaction(durable=False):
        for tag in TAGS:
            label = Label("wx.a", bytes(16), tag, b"name", 0.0, 1000, 0, None, bytes(16))
            store.add(Letter(label, pack(label), bytes(1000)))
            marks[tag] = short_hash(pack(label))
        for tag in TAGS[:2]:
            store.keep_seal(tag, b"sealing", b"", "")

    def known_after(seconds, in_use=()):
        clock[0] += seconds
        store.tidy(in_use)
        return [tag[0] for tag in TAGS if history.is_known(tag, marks[tag])]

    return SimpleNamespace(store=store, reports=reports, known_after=known_after)


@pytest.mark.parametrize(
    ("limit", "value"), [("NNTP_UNVERIFIED_ARTICLES", 2), ("NNTP_UNVERIFIED_BYTES", 2500)]
)
def test_the_oldest_without_a_seal_make_room_and_are_wanted_again(desk, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    assert desk.known_after(10) == [0, 1, 3, 4]
    assert desk.reports == [(Reason.OVER_LIMIT, 1)]


@pytest.mark.parametrize(("limit", "value"), [("NNTP_STAGED_ARTICLES", 4), ("NNTP_STAGED_BYTES", 5000)])
def test_it_is_full_until_something_is_delivered(desk, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    assert len(desk.known_after(10)) == 5 and desk.store.is_full
    with desk.store.transaction(durable=False):
        desk.store.settle(TAGS[0])
    assert len(desk.known_after(10)) == 5 and not desk.store.is_full


def test_data_can_be_read_before_and_after_it_is_written_though_rows_are_used_again(desk, tmp_path):
    def add(tag, data):
        label = Label("wx.b", bytes(16), tag, data, 0.0, len(data), 0, None, bytes(16))
        return desk.store.add(Letter(label, pack(label), data))

    with desk.store.transaction(durable=True):
        gone = add(TAGS[0], b"delivered")
        assert desk.store.data(gone) == b"delivered"
        desk.store.drop([gone])
        rows = [add(TAGS[1], b"kept"), add(TAGS[1], b"")]
    assert gone in rows
    assert list(map(staging.Staging(tmp_path / "staging.db", None).data, rows)) == [b"kept", b""]


def test_what_has_waited_too_long_is_dropped_and_reported_and_history_is_forgotten(desk):
    with desk.store.transaction(durable=False):
        desk.store.settle(TAGS[0])
    assert len(desk.known_after(limits.NNTP_STAGED_LIFETIME - 10)) == 5
    assert desk.known_after(20, in_use=[TAGS[1]]) == [0, 1]
    assert desk.reports == [(Reason.TOO_OLD, 1)] * 3
    assert desk.known_after(limits.NNTP_HISTORY) == []
