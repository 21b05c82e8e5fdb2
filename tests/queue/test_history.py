from contextlib import closing
from random import Random

import pytest

from relay.queue.history import History, HistoryFile

CAPACITY = 256


def opened(tmp_path, count=0, secret=b"secret"):
    return History(tmp_path / "history", CAPACITY, 8, secret, count)


def expected(rows, scope, keys):
    newest = {key: value for each, key, value in rows[-CAPACITY:] if each == scope}
    return {index: newest[key] for index, key in enumerate(keys) if key in newest}


@pytest.mark.parametrize(("seed", "earlier"), [(0, 0), (1, 0), (2, 2**30 - 500), (3, 2**32 - 500)])
def test_it_agrees_with_a_list_through_wrapping_and_reopening(tmp_path, seed, earlier):
    random, rows, history = Random(seed), [], opened(tmp_path, earlier)
    pool = [random.randbytes(16) for _ in range(400)]
    for _ in range(200):
        scope, keys = random.choice([b"a", b"b"]), random.choices(pool, k=random.randrange(30))
        assert history.find(scope, b"".join(keys)) == expected(rows, scope, keys)
        values = [random.randbytes(8) for _ in keys]
        history.add(scope, b"".join(keys), b"".join(values))
        rows += [(scope, *row) for row in zip(keys, values, strict=True)]
        if random.random() < 0.1:
            history.close()
            history = opened(tmp_path, earlier + len(rows))
    assert history.count - earlier == len(rows) > 8 * CAPACITY
    history.close()


@pytest.mark.parametrize("kept", [0, 10, CAPACITY, CAPACITY + 20, 1000])
def test_rows_after_the_checkpoint_are_taken_back(tmp_path, kept):
    random = Random(kept)
    with closing(opened(tmp_path)) as history:
        rows = [(b"", random.randbytes(16), random.randbytes(8)) for _ in range(kept + history.slack)]
        for row in rows:
            history.add(*row)
    keys = [key for _, key, _ in rows]
    with closing(opened(tmp_path, kept)) as history:
        assert history.find(b"", b"".join(keys)) == expected(rows[:kept], b"", keys)


def test_another_process_finds_values_newest_first(tmp_path):
    random, key = Random(0), b"k" * 16
    with closing(opened(tmp_path)) as history:
        for turn in range(5):
            history.add(b"", key, bytes([turn]) * 8)
            history.add(b"", random.randbytes(16 * 100), key[:8] * 100)
        with closing(HistoryFile(tmp_path / "history", CAPACITY, 8)) as file:
            assert [value[0] for value in file.scan(key, history.count)] == [4, 3]


def test_a_file_of_noise_claims_nothing(tmp_path):
    random = Random(0)
    (tmp_path / "history").write_bytes(random.randbytes(20_000))
    with closing(opened(tmp_path, 700)) as history:
        assert history.find(b"", random.randbytes(16 * 500)) == {}
