"""Bounds on what the history, the archive and the trail remember."""

import math
from contextlib import closing
from unittest.mock import Mock, patch

from relay import limits
from relay.archive import remnant
from relay.errors import Reason
from relay.local.bookmark import Bookmark
from relay.peer.clock import Steps
from relay.product import keyed_id
from relay.queue import records
from relay.queue.damage import Suspicion, tell_writer
from relay.queue.entries import Query
from relay.queue.history import History
from relay.reader.inbox import Inbox, NoState
from relay.site.recorder import Recorder
from relay.subscriptions.patterns import parse_patterns
from tests.archive.conftest import Desk
from tests.promises.limits.rows import NAMES, bound
from tests.queue.harness import GROUP, HERE, Bench, flip, offset_of

# The history. What it forgets can only come twice.


def the_newest(remembered):
    """How many of `NAMES` are remembered, if those are the last ones."""
    assert remembered and remembered == NAMES[-len(remembered) :]
    return len(remembered)


@bound("HISTORY_IDS", 16)
def ids_sighted(directory):
    with closing(Bench(directory)) as bench:
        for name in NAMES:
            bench.publish((name, b"x"), key=name.encode())
        assert bench.names() == NAMES
        ids = {name: keyed_id(GROUP.encode(), name.encode()) for name in NAMES}
        return the_newest([name for name in NAMES if list(bench.queue.log.positions_of(ids[name]))])


@bound("HISTORY_NAMES", 8)
def names_with_their_last_content(directory):
    with closing(Bench(directory)) as bench:
        for name in NAMES:
            bench.publish((name, b"x"))
        assert bench.names() == NAMES
        return the_newest([name for name in NAMES if bench.queue.names.last(HERE.id, GROUP, name.encode())])


@bound("HISTORY_PROBES", 5)
def keys_in_one_bucket(directory):
    keys = b"".join(name.encode().rjust(16, b"\0") for name in NAMES)
    with closing(History(directory / "history", 64, 8, b"secret", 0)) as history:
        history.add(b"", keys, bytes(8 * len(NAMES)))
        return the_newest([NAMES[index] for index in history.find(b"", keys)])


@bound("READER_HISTORY_IDS", 16)
def ids_at_a_reader(directory):
    (directory / "reader").mkdir()
    inbox = Inbox(directory / "reader", NoState(), HERE.id, lambda: None)
    with closing(Bench(directory)) as bench, closing(inbox.ids.history) as history:
        entries = {name: bench.entry((name, b"x"), first=int(name) + 1) for name in NAMES}
        for entry in entries.values():
            inbox.commit(entry)
        assert len(inbox.line) == len(NAMES)
        ids = {name: entry.bundle.id(0) for name, entry in entries.items()}
        return the_newest([name for name in NAMES if list(history.scan(ids[name], history.count))])


@bound("RECORD_BYTES", 1_000)
def read_for_a_record(_):
    """A damaged length must not be believed."""
    stored = records.encode_start(bytes(8), 0, b"", body := bytes(100_000), 0, 0, 0, 0, 0) + body
    record = records.decode(lambda start, length: stored[start : start + length], 0, with_body=True)
    return len(record.body) if record else 0


@bound("REPAIRED_BUNDLES", 2)
def damage_fetched_again(directory):
    with closing(Bench(directory)) as bench:
        for name in NAMES[:5]:
            position = bench.ring.head
            bench.relay((name, bytes(1_000)))
            flip(bench.ring.path, offset_of(position) + 800)
        tell_writer(directory, Suspicion(0, bench.ring.head))
        (repairs := bench.queue.repairs).advance(0.0, math.inf)
        assert position in repairs.lost and bench.reasons == {Reason.DAMAGED}
        return len(repairs.lost)


@bound("MISSED_RANGES", 5)
def passed_over_by_a_cursor(_):
    bookmark = Bookmark(Mock(), Mock(), None, Mock(), None)
    for start in range(0, 40, 2):
        bookmark.miss(start, start + 1)
    assert all(start in bookmark.missed for start in range(0, 40, 2))
    return len(bookmark.missed)


@bound("CLOCK_STEPS", 5)
def settings_of_the_clock(_):
    steps = Steps()
    for wall in range(20):
        steps.note(wall, -1.0)
    assert steps.set_back == 20 and steps.recent[-1] == (19, -1.0)
    return len(steps.recent)


# The archive


@bound("ARCHIVE_PROBES", 2)
def versions_tried(directory):
    with closing(Bench(directory)) as bench:
        desk = Desk(bench)
        for name in NAMES[:5]:
            last = bench.ring.head
            bench.publish(("same", name.encode()))
        desk.keep()
        positions = desk.archive.positions_for(Query(b"", GROUP, b"same"))
        assert positions[0] >= last and len(desk.names()) == 5
        return len(positions)


@bound("ARCHIVE_STRETCHES", 2)
def changes_of_policy(directory):
    """Where it is forgotten what was kept, the archive no longer claims to be complete."""
    with closing(Bench(directory)) as bench:
        desk, spans = Desk(bench), []
        for name in NAMES[:4]:
            start = bench.ring.head
            bench.publish((name, b"x"))
            spans.append((start, bench.ring.head))
            desk.keep(f"wx.*,other{name}")
        assert desk.names() == NAMES[:4]
        return sum(desk.archive.is_complete(*span, parse_patterns("wx.*")) for span in spans)


@bound("REMNANT_BYTES", 60_000, slack=60_000)
def newest_of_each_name(directory):
    """What no longer fits goes when the next partition expires."""
    with (
        closing(Bench(directory)) as bench,
        patch.object(limits, "PARTITION_PRODUCTS", 1),
        patch.object(remnant, "log") as log,
    ):
        names = (desk := Desk(bench)).bench.fill(5)
        desk.keep(max_age=-limits.DAY, latest=parse_patterns("*"))
        kept = desk.names()
        assert kept == names[-len(kept) :] and log.warning.called == (kept != names)
        return 50_000 * len(kept)


# The trail


def trail(directory, note, kind):
    with (
        closing(Bench(directory)) as bench,
        closing(Recorder(directory, bench.queue)) as recorder,
        patch.object(limits, "TRAIL_SEGMENT_BYTES", 100),
    ):
        for name in NAMES:
            note(recorder, bench.relay((name, b"x")))
            recorder.flush()
        sizes = [each.stat().st_size for each in directory.glob(f"*/{kind}/*")]
        assert sizes and not bench.reports
        return sum(sizes)


@bound("TRAIL_LARGEST", 400, slack=100)
def arrivals_noted(directory):
    return trail(directory, Recorder.arrived, "arrivals")


@bound("TRAIL_SENDS_BYTES", 300, slack=100)
def departures_noted(directory):
    return trail(directory, lambda recorder, entry: recorder.sent(entry.bundle, HERE.own), "departures")
