"""Honest traffic keeps flowing, whatever one member does."""

from random import Random

import pytest

from relay import limits
from tests.promises.lies import LIES
from tests.promises.lies.flooding import SMALL_TABLES
from tests.promises.lies.supplying import WithholdingBodies
from tests.promises.scene import Scene

LONGEST_DELAY = {"warnings": 2 * limits.SLOW_SUPPLIER + 1, "others": 2 * limits.PROMISE_WAIT + 5}
"""In simulated seconds. The liar can delay a product at each of the two sites that it is linked to."""


@pytest.fixture(autouse=True)
def small_tables(monkeypatch):
    for name, size in SMALL_TABLES.items():
        monkeypatch.setattr(limits, name, size)


def played(lies, seed, seconds):
    scene = Scene(seed)
    scene.play([], seed % 2)  # By behaving at first, it becomes the link that pushes.
    scene.play(lies, seconds)
    scene.finish(LONGEST_DELAY["others"])
    # A seal without its bodies, shown while another lie holds up the honest route, looks like a real hole.
    scene.check(in_order=len(lies) == 1 or WithholdingBodies not in lies)
    assert all(delay < LONGEST_DELAY[kind] for kind, delay in scene.delays().items()), scene.delays()
    return scene


@pytest.mark.parametrize("lie", LIES, ids=lambda lie: lie.__name__)
def test_one_lie(lie, seed, effort):
    scene = played([lie], seed, effort(5.5, 60))
    assert scene.delays()["others"] < lie.delay
    assert lie.reason is None or lie.reason in scene.reasons()
    scene.check_that_all_is_let_go()


def test_lies_mixed_at_random(seed, effort, record_property):
    runs, longest = effort(2, 100), dict.fromkeys(LONGEST_DELAY, 0.0)
    for each in range(seed, seed + runs):
        lies = Random(each).sample(LIES, 2 + each % 4)
        print(f"seed {each}:", *(lie.__name__ for lie in lies))
        scene = played(lies, each, effort(5.5, 20))
        longest = {kind: max(longest[kind], scene.delays()[kind]) for kind in longest}
        scene.check_that_all_is_let_go()
    record_property("mixes", runs)
    for kind, delay in longest.items():
        record_property(f"longest delay of {kind}", f"{delay:.1f} s")
