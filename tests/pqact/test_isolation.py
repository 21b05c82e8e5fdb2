import os
import subprocess
import sys

import pytest

from relay import limits
from relay.errors import RelayError
from relay.pqact.backlog import Backlog
from relay.pqact.engine import Engine
from relay.pqact.journal import Journal
from relay.pqact.setup import Setup
from relay.queue import inventory
from tests.pqact.acting import (
    GATE,
    acted,
    add_migration,
    content,
    finish,
    made,
    running,
    until,
    wait_for,
    written,
)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(limits, "RETRY_PAUSES", (0.001, 0.002))


def numbered(count, size=10):
    products = [made(str(number), b"%*d" % (size, number)) for number in range(count)]
    return products, b"".join(product.data for product in products)


def failures(engine):
    return [(job.product.name, error) for job, _, error in engine.backlog.failures()]


def test_a_stuck_decoder_delays_only_its_rule_and_gets_each_product_once_across_a_restart(tmp_path):
    rules = f'ANY\t.\tPIPE\tsh -c "{GATE}; cat >>slow"\nANY\t.\tPIPE\tsh -c "cat >>quick"\nANY\t.\tFILE\tfile'
    products, everything = numbered(1500, 1000)
    with running(tmp_path, rules) as engine:
        for start in range(0, 1500, 500):
            engine.take(products[start : start + 500])
            engine.act()
            engine.sync()
        until(engine, lambda: [rule["waiting"] for rule in engine.status()["rules"]] == [1500, 0, 0])
        until(engine, lambda: content(tmp_path / "data/quick") == everything)
    (tmp_path / "data/open").touch()
    assert acted(tmp_path, None) == {"open": b""} | dict.fromkeys(("slow", "quick", "file"), everything)


def test_products_for_a_quick_decoder_are_not_copied_to_the_backlog(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DECODER_COURTESY", 30)
    monkeypatch.setattr(limits, "BACKLOG_RATE", 1)
    products, everything = numbered(3, 3 * limits.PIPE_BYTES)
    with running(tmp_path, 'ANY\t.\tPIPE\tsh -c "cat >out"') as engine:
        engine.take(products)
        engine.sync()
        assert not engine.backlog.counts and not engine.status()["waiting"]
    wait_for(tmp_path / "data/out", everything)


def test_a_decoder_that_dies_is_restarted_with_what_it_had_not_read(tmp_path):
    products, everything = numbered(6)
    rule = 'ANY\t.\tPIPE\tsh -c "dd bs=10 count=2 status=none >>out; exit 3"'
    assert acted(tmp_path, rule, *products) == {"out": everything}


def test_a_decoder_that_reads_nothing_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DECODER_STALL", 0.01)
    with running(tmp_path, "ANY\t.\tPIPE\tsleep 60") as engine:
        finish(engine, made("a", b"1"))
        assert "sleep was stuck" in failures(engine)[0][1]


@pytest.mark.parametrize(
    ("action", "complaint"),
    [
        ("FILE\tblock/out", "Cannot write to block/out: Not a directory"),
        ('PIPE\t-close sh -c "cat >>block/out"', "sh ended with status"),
        ("PIPE\t./block/decoder", "Cannot run ./block/decoder"),
        ("PYTHON\tmine:keep", "mine:keep raised NotADirectoryError"),
    ],
)
def test_failures_are_listed_and_can_be_tried_again(tmp_path, action, complaint):
    (tmp_path / "mine.py").write_text("def keep(product):\n    open('block/out', 'ab').write(product.data)\n")
    block = tmp_path / "data/block"
    with running(tmp_path, f"ANY\t.\t{action}\nANY\t.\tFILE\tgood") as engine:
        block.touch()
        finish(engine, made("a", b"1"), made("b", b"2"))
        assert [(name, complaint in error) for name, error in failures(engine)] == [("a", True), ("b", True)]
    block.unlink()
    block.mkdir()
    (block / "decoder").write_text("#!/bin/sh\ncat >>block/out\n")
    (block / "decoder").chmod(0o755)
    with running(tmp_path) as engine:
        assert engine.backlog.settle_failures([], retry=True) == 2
        engine.maintain()
        finish(engine)
        assert (engine.status()["failed"], engine.status()["waiting"]) == (0, 0)
    assert content(block / "out") == content(tmp_path / "data/good") == b"12"


@pytest.mark.parametrize("size", [200_000, 3_000_000])
def test_a_command_for_one_product_gets_it_whole_though_the_engine_does_no_more(tmp_path, size):
    data = os.urandom(size)
    with running(tmp_path, f'ANY\t.\tPIPE\t-close sh -c "{GATE}; cat >draft; mv draft out"') as engine:
        engine.take([made("a", data)])
        engine.act()
        (tmp_path / "data/open").touch()
        wait_for(tmp_path / "data/out", data)


def test_a_retry_keeps_its_place(tmp_path):
    rule = 'ANY\t.\tPIPE\t-close sh -c "if mkdir tried 2>/dev/null; then exit 1; fi; cat >>out"'
    products, everything = numbered(4)
    assert acted(tmp_path, rule, *products) == {"out": everything}


def test_children_are_bounded_and_parked_destinations_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BUSY_DESTINATIONS_PER_RULE", 2)
    rule = f'ANY\t(.)$\tPIPE\t-close sh -c "touch began.\\1; {GATE}; cat >>\\1"'
    products, _ = numbered(30)
    before = len(os.listdir("/proc/self/fd"))
    with running(tmp_path, rule) as engine:
        engine.take(products[:20])
        until(engine, lambda: len(written(tmp_path / "data")) == 2)
        assert engine.status()["waiting"] == 20
        (tmp_path / "data/open").touch()
        finish(engine, *products[20:])
    for digit in range(10):
        assert content(tmp_path / f"data/{digit}") == b"".join(each.data for each in products[digit::10])
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_full_backlog_counts_what_it_loses(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(limits, "BACKLOG_BYTES", 1000)
    with running(tmp_path, "ANY\t.\tPIPE\t./missing") as engine:
        engine.take(numbered(5)[0])
        engine.sync()
        assert [(rule["waiting"], rule["lost"]) for rule in engine.status()["rules"]] == [(2, 3)]
    assert "backlog is full" in caplog.text


def test_a_bad_file_leaves_the_old_rules_even_after_a_restart(tmp_path):
    with running(tmp_path, "ANY\t.\tFILE\told") as engine:
        (tmp_path / "pqact.conf").write_text("ANY\t(\tFILE\tnew")
        engine.reload(lambda: Setup.of((tmp_path / "pqact.conf",), tmp_path / "data"))
        finish(engine, made("a", b"1"))
        assert "pqact.conf:1" in engine.status()["errors"][0]
    assert acted(tmp_path, None, made("b", b"2")) == {"old": b"12"}
    (tmp_path / "fresh").mkdir()
    with pytest.raises(RelayError, match=r"pqact\.conf:1"):
        acted(tmp_path / "fresh", "ANY\t(\tFILE\tnew")


@pytest.mark.parametrize("cut", range(5))
def test_recovery_cuts_off_an_unfinished_batch(tmp_path, cut):
    (file := tmp_path / "file").write_bytes(b"done" + b"half"[:cut])
    journal = Journal(tmp_path)
    journal.appending(str(file), file.stat().st_ino, 0, 4)
    journal.finish(["first"])
    journal.appending(str(file), file.stat().st_ino, 4, 8)
    journal.close(cursor_saved=False)
    for expected in (b"done", b"donehalf"):
        journal = Journal(tmp_path)
        journal.close(cursor_saved=False)
        assert (file.read_bytes(), journal.filed) == (expected, {"first"})
        file.write_bytes(b"donehalf")


def test_what_was_filed_before_a_crash_is_known_after_catching_up_with_a_relay_that_lags(tmp_path):
    product = made("once", b"1")
    with pytest.raises(KeyboardInterrupt), running(tmp_path, "ANY\t^once\tFILE\tall\n") as engine:
        finish(engine, product)
        raise KeyboardInterrupt
    with running(tmp_path) as engine:
        engine.caught_up()
        finish(engine, product)
    assert content(tmp_path / "data/all") == b"1"
    assert not list((tmp_path / "state").glob("journal.*"))


@pytest.mark.parametrize("options", ["", "-close"])
def test_a_clean_stop_does_not_cut_the_product_that_a_decoder_has_begun(tmp_path, options):
    rule = f'ANY\t.\tPIPE\t{options} sh -c "head -c 1 >>out; {GATE}; cat >>out"'
    first, out = os.urandom(3 * limits.PIPE_BYTES), tmp_path / "data/out"
    with running(tmp_path, rule) as engine:
        engine.take([made("a", first), made("b", b"second")])
        until(engine, lambda: content(out))
    (tmp_path / "data/open").touch()
    wait_for(out, first)
    assert acted(tmp_path, None)["out"] == first + b"second"


def test_decoders_that_linger_hold_up_only_their_own_rule(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_DECODERS", 0)
    monkeypatch.setattr(limits, "ENDING_DECODERS", 1)
    rules = f'ANY\t^a\tPIPE\tsh -c "cat >>slow; {GATE}"\nANY\t^b\tPIPE\t-close sh -c "cat >>quick"'
    with running(tmp_path, rules) as engine:
        engine.take([made("a", b"1")])
        until(engine, lambda: engine.is_idle)
        assert not engine._decoders._idle
        engine.take([made("a", b"2"), made("b", b"3")])
        until(engine, lambda: content(tmp_path / "data/quick") and content(tmp_path / "data/slow"))
        assert (content(tmp_path / "data/slow"), engine.status()["rules"][0]["waiting"]) == (b"1", 1)
        (tmp_path / "data/open").touch()
        finish(engine)
    assert content(tmp_path / "data/slow") == b"12"


def test_a_rules_problem_goes_once_it_succeeds(tmp_path):
    with running(tmp_path, "ANY\t.\tFILE\tblock/out") as engine:
        (tmp_path / "data/block").touch()
        finish(engine, made("a", b"1"))
        assert "Not a directory" in engine.status()["rules"][0]["problem"]
        (tmp_path / "data/block").unlink()
        finish(engine, made("b", b"2"))
        assert engine.status()["rules"][0]["problem"] is None


def test_the_status_is_printable_whatever_the_rules_are_called(tmp_path):
    (odd := tmp_path / "\x1b[2J\udcff").mkdir()
    acted(odd, "ANY\t.\tNOOP")
    with running(odd, "ANY\t(\x07\tNOOP") as engine:
        status = engine.status()
    assert all(
        "[2J" in text and text.isprintable() for text in (status["rules"][0]["file"], *status["errors"])
    )
    assert status["errors"]


def test_a_process_that_looks_at_a_new_backlog_does_not_take_its_log_away(tmp_path):
    look = "import sqlite3; (db := sqlite3.connect('actions.db')).execute('select * from jobs'); db.close()"
    with running(tmp_path, "ANY\t.\tNOOP"):
        inventory.enter(tmp_path, "state/actions.db")
        subprocess.run([sys.executable, "-IS", "-c", look], cwd=tmp_path / "state", check=True)
        assert (tmp_path / "state/actions.db-wal").exists()


def test_a_backlog_from_a_newer_relay_is_left_alone(tmp_path):
    acted(tmp_path, "ANY\t.\tNOOP")
    add_migration(path := tmp_path / "state/actions.db")
    before = path.read_bytes()
    with pytest.raises(RelayError, match="newer relay"):
        Backlog(path.parent)
    assert path.read_bytes() == before


def test_an_append_from_the_backlog_is_not_repeated_after_a_crash(tmp_path, monkeypatch):
    def crash():
        raise MemoryError

    monkeypatch.setattr(limits, "RETRY_PAUSES", (0.001,) * 1000)
    (tmp_path / "pqact.conf").write_text("ANY\t.\tFILE\tblock/out")
    setup = Setup.of((tmp_path / "pqact.conf",), tmp_path / "data")
    with pytest.raises(MemoryError), Engine(setup, tmp_path / "state") as engine:
        (tmp_path / "data/block").touch()
        engine.take([made("a", b"1")])
        engine.act()
        (tmp_path / "data/block").unlink()
        monkeypatch.setattr(engine.backlog, "commit", lambda: engine.is_idle and crash())
        until(engine, lambda: False)
    assert written(tmp_path / "data") == acted(tmp_path, None) == {"block/out": b"1"}
