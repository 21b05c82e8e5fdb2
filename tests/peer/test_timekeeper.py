"""Steps of the wall clock."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.peer import timekeeper
from relay.peer.clock import Steps
from relay.peer.timekeeper import Timekeeper


@given(st.lists(st.sampled_from([0, 0, 0, -7, -2, 3, 11]), max_size=30), st.integers(0, 29))
def test_the_lowest_reading_is_that_of_a_clock_that_was_watched(jumps, seconds):
    steps, readings = Steps(), [[each] for each in range(30)]
    for jump in jumps:
        before = readings[-1][-1] + 1
        readings.append([before, before + jump])
        if jump:
            steps.note(before + jump, jump)
    first, *rest = readings[-seconds - 1 :]
    assert steps.lowest_reading(readings[-1][-1], seconds) == min([first[-1], *map(min, rest)])


def set_clock(monkeypatch, by, real=time.time):
    monkeypatch.setattr("time.time", lambda: real() + by)


def test_steps_are_noticed_while_running_and_across_a_restart(tmp_path, monkeypatch):
    start, running = time.time(), Timekeeper(tmp_path)
    set_clock(monkeypatch, 9000)
    assert running.ago(600) == pytest.approx(start - 600, abs=60)
    set_clock(monkeypatch, 5000)
    restarted = Timekeeper(tmp_path)
    assert restarted.ago(600) == pytest.approx(start - 600, abs=60)
    assert restarted.steps.set_back == pytest.approx(4000, abs=1)


def test_a_reboot_and_a_damaged_file_are_not_steps(tmp_path, monkeypatch):
    (tmp_path / timekeeper.FILE).write_text("{")
    Timekeeper(tmp_path)
    (boot := tmp_path / "boot").write_text("another")
    monkeypatch.setattr(timekeeper, "_BOOT_ID", boot)
    set_clock(monkeypatch, 9000)
    assert Timekeeper(tmp_path).ago(600) == pytest.approx(time.time() - 600, abs=60)


@pytest.mark.parametrize(
    ("who", "hours", "noticed"), [("leaf", -5, True), ("far", 5, True), ("leaf", -5, False)]
)
def test_a_newcomer_that_fails_over_after_a_step_misses_nothing(mesh, who, hours, noticed):
    near = mesh.site("near")
    far = mesh.site("far", peers=["near"])
    mesh.run(1)
    mesh.freeze(far)
    leaf = mesh.site("leaf", peers=["near", "far"])
    mesh.run(15)
    near.crash()
    mesh.freeze(leaf)
    mesh.thaw(far)
    names = mesh.stream(far, "wx.rare", 1, every=15)
    stepped = {"leaf": leaf, "far": far}[who]
    stepped.skew, clock = hours * 3600, stepped.node.context.clock
    if noticed:
        clock.steps.note(clock.wall + stepped.skew, stepped.skew)
    else:
        stepped.crash()
        stepped.start()
    mesh.thaw(leaf)
    mesh.run(30)
    assert mesh.names(leaf) == names
