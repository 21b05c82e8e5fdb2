"""What was published, and what each consumer has been seen to get. It takes a few numbers for each stream."""

from collections import Counter, defaultdict
from itertools import islice

from relay.ranges import Ranges
from relay.subscriptions.patterns import parse_patterns
from tests.promises.crashing.products import Label


class Ledger:
    """A product is offered until it is acknowledged and never after, so one that is then lost stays lost."""

    def __init__(self):
        self.offered = Counter()
        self.bytes = 0
        self.late = set()
        """Products that were marked late, which alone may come out of order."""
        self.accounts = []
        self._takers = {}

    def offer(self, group, filling):
        label = Label(group, self.offered[group], filling)
        self.offered[group] += 1
        self.bytes += filling
        if group not in self._takers:
            self._takers[group] = [each for each in self.accounts if group in each.groups]
        for account in self._takers[group]:
            account.due += 1
            account.bytes_due += filling
        return label

    def account(self, holder, patterns="*", *, may_repeat=False, is_ordered=True):
        self.accounts.append(Account(self, holder, parse_patterns(patterns), may_repeat, is_ordered))
        return self.accounts[-1]

    def faults(self):
        return [f"{each.holder}: {fault}" for each in self.accounts for fault in islice(each.faults(), 5)]


class Account:
    def __init__(self, ledger, holder, groups, may_repeat, is_ordered):
        self.holder = holder
        self.due = self.count = self.repeats = self.bytes_due = self.bytes_had = 0
        self._ledger, self.groups = ledger, groups
        self._may_repeat, self._is_ordered = may_repeat, is_ordered
        self._seen = defaultdict(Ranges)
        self._wrongs, self._overtaken = [], []

    def enter(self, label, *, is_whole=True, is_late=False):
        seen = self._seen[label.group]
        if is_late:
            self._ledger.late.add(label)
        if not is_whole:
            self._wrongs.append(f"{label.name} is torn")
        if label.number in seen:
            self.repeats += 1
            self._wrongs += [f"{label.name} came twice"] * (not self._may_repeat)
            return
        if seen and label.number < seen.end and self._is_ordered:
            self._overtaken.append(label)
        seen.add(label.number, label.number + 1)
        self.count += 1
        self.bytes_had += label.filling

    @property
    def behind(self):
        return self.due - self.count

    def faults(self):
        yield from self._wrongs
        yield from (
            f"{each.name} came out of order" for each in self._overtaken if each not in self._ledger.late
        )
        for group, count in self._ledger.offered.items():
            if group in self.groups and (lost := Ranges.span(0, count) - self._seen[group]):
                yield f"{group} lacks {list(lost)[:5]}"
