"""Input at a ceiling is taken. Past it, it is refused in bounded time and memory, and the reason is given."""

import re

import pytest

from relay import limits
from relay.errors import RelayError
from relay.limits import MIB
from relay.pqact.ruleset import RuleSet
from relay.subscriptions.parsing import parse_subscription
from relay.words import format_size
from tests.promises.limits.gauges import capped
from tests.promises.limits.tables import CEILINGS
from tests.queue.conftest import small_limits  # noqa: F401


@pytest.mark.parametrize("ceiling", CEILINGS, ids=lambda each: f"{each.name}-{each.offer.__name__}")
def test_a_ceiling(ceiling, tmp_path, monkeypatch):
    def offer(size):
        (directory := tmp_path / str(size)).mkdir()
        with capped():
            ceiling.offer(size, directory)

    if ceiling.lowered:
        monkeypatch.setattr(limits, ceiling.name, ceiling.lowered)
    limit = int(getattr(limits, ceiling.name))
    spellings = "|".join(map(re.escape, (str(limit), f"{limit:,}", format_size(limit))))
    offer(limit)
    for size in (limit + (1 if ceiling.far > 1 else -1), int(limit * ceiling.far)):
        with pytest.raises(RelayError) as refusal:
            offer(size)
        said = str(refusal.value).replace(str(tmp_path), "")
        assert ceiling.cause in said and len(said) < 1_000
        assert re.search(rf"(?<![\d/])({spellings})(?!\d)", said), f"it does not give the limit: {said}"


def test_a_filter_has_its_share_of_the_memory_for_filters():
    costly = "wx name=" + ".{1000}" * 20
    with capped():
        assert parse_subscription(costly)
        for text in (costly + ".{1000}" * 200, costly + " name=a" * 500):
            with pytest.raises(RelayError, match=r"needs over [\d,]+ bytes of memory"):
                parse_subscription(text)


def test_the_patterns_of_a_rule_file_have_only_so_much_memory(monkeypatch):
    rules = "".join(f"ANY\t^{number}.{{200}}x\tNOOP\n" for number in range(20))
    assert len(RuleSet.parse(rules).rules) == 20
    monkeypatch.setattr(limits, "RULE_SET_MEMORY", 10_000)
    with pytest.raises(RelayError, match=r"over 10,000 bytes of memory\. Split"):
        RuleSet.parse(rules)


def test_the_caps_stop_what_would_not_stop():
    with pytest.raises(MemoryError), capped(memory=MIB):
        bytearray(500 * MIB)
    with pytest.raises(TimeoutError), capped(seconds=0.01):
        while True:
            pass
