import pytest

from benchmarks.workloads import check, content, copy_of, drain_rate, uniform
from relay.errors import RelayError

SENT = uniform(2000, 3)
CAME = [copy_of(each.name, [content(each)], 10.0 + number) for number, each in enumerate(SENT)]


def test_times_are_in_the_order_of_sending():
    assert check(SENT, reversed(CAME)) == [10, 11, 12]


@pytest.mark.parametrize(
    "came",
    [
        CAME[1:],
        [*CAME, CAME[0]],
        [CAME[1], *CAME[1:]],
        [copy_of(SENT[0].name, [content(SENT[0])[:-1]]), *CAME[1:]],
        [copy_of(SENT[0].name, [content(SENT[1])]), *CAME[1:]],
    ],
    ids=["lost", "twice", "lost and twice", "cut short", "another's bytes"],
)
def test_a_run_fails_unless_each_product_came_once_and_intact(came):
    with pytest.raises(RelayError, match="Of 3 products"):
        check(SENT, came)


@pytest.mark.parametrize("size", [0, 5, 8, 9, 2**21 + 9, 5_000_000])
def test_content_has_its_size(size):
    assert len(content(uniform(size, 1)[0])) == size


def test_what_came_with_the_first_product_does_not_count_toward_a_rate():
    assert drain_rate([1, 1, 1, 2, 3]) == 1
