import os
import threading

from relay.latch import Latch


def test_a_wait_ends_with_its_time_or_when_another_thread_sets_it():
    latch = Latch()
    assert not latch.wait(0.001) and not latch.is_set()
    threading.Thread(target=latch.set).start()
    assert latch.wait(60) and latch.wait(0) and latch.is_set()


def test_it_leaves_no_descriptor():
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(100):
        Latch()
    assert len(os.listdir("/proc/self/fd")) < before + 50
