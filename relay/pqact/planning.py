"""Turning products into jobs, gathered by destination."""

import time
from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import chain, compress
from operator import not_

from relay import limits
from relay.codec.bundle import Columns
from relay.errors import Reason
from relay.pqact.actions import ACTIONS, Store
from relay.pqact.jobs import Job, Step
from relay.pqact.lanes import Workshop
from relay.pqact.rulebook import Rulebook
from relay.pqact.rules import Firing, Rule
from relay.pqact.ties import Ties, note_reads
from relay.product import Product, decode_name

_SAMPLE = 4


class Planner:
    def __init__(self, shop: Workshop, ties: Ties, filed: Container[str], *, replaying: bool) -> None:
        """The products in `filed` had their files written, and their tied jobs held, before a crash."""
        self.plan: defaultdict[str, list[Job]] = defaultdict(list)
        self._shop, self._ties, self._filed, self._replaying = shop, ties, filed, replaying

    def adopt(self, book: Rulebook) -> None:
        self._rulesets = book.rulesets
        self._waits = any(step.options.wait for step in book.steps.values())
        self._routes = {
            rule: (step, _fixed_destination(rule, step), self._shop.scores[step.rule])
            for rule, step in book.steps.items()
        }

    def sift(self, columns: Columns, indexes: list[int]) -> list[int]:
        """Those of a bundle's products that a rule may take. The rest are counted, and need not be built."""
        count = len(columns.names)
        if count > _SAMPLE and all(self._may_take(columns, slice(0, None, count // _SAMPLE))):
            return indexes  # `take` would only do most of the work again.
        likely = self._may_take(columns, slice(None))
        chosen = [index for index in indexes if likely[index]]
        left, scores = [index for index in indexes if not likely[index]], self._shop.scores
        scores.products += len(left)
        scores.unmatched += len(left)
        for index in left[-limits.UNMATCHED_NAMES :]:
            scores.last_unmatched.append((columns.group, decode_name(columns.names[index])))
        return chosen

    def _may_take(self, columns: Columns, part: slice) -> Sequence[object]:
        by_file = [each.may_take(columns, part) for each in self._rulesets] or [[False] * len(columns.names)]
        return by_file[0] if len(by_file) == 1 else list(map(any, zip(*by_file, strict=True)))

    def take(self, products: list[Product]) -> list[Product]:
        """Returns those that a rule took."""
        fired = self._firings_of(products)
        self._shop.scores.products += len(products)
        if not all(fired):
            self._count_unmatched(list(compress(products, map(not_, fired))))
        plan, routes, replaying, now = self.plan, self._routes, self._replaying, time.time()
        careful = self._waits or self._ties.any or self._filed
        jobs: list[tuple[str, Job]] = []
        for product, firings in compress(zip(products, fired, strict=True), fired):
            for firing in firings:
                step, fixed, score = routes[firing.rule]
                score.count += 1
                score.last_match, score.last_name = now, product.name
                destination = fixed or ACTIONS[step.action].destination(step, firing.args)
                if careful:
                    jobs.append((destination, Job(step, firing.args, product, replaying)))
                else:
                    plan[destination].append(Job(step, firing.args, product, replaying))
            if jobs:
                self._place(jobs, filed=product.id in self._filed)
                jobs.clear()
        return list(compress(products, fired))

    def _firings_of(self, products: list[Product]) -> list[Sequence[Firing]]:
        by_file = [found for each in self._rulesets if any(found := each.firings_of(products))]
        if len(by_file) < 2:
            return by_file[0] if by_file else [()] * len(products)
        return [list(chain.from_iterable(each)) for each in zip(*by_file, strict=True)]

    def _count_unmatched(self, products: list[Product]) -> None:
        scores = self._shop.scores
        scores.unmatched += len(products)
        scores.last_unmatched.extend((each.group, each.name) for each in products[-limits.UNMATCHED_NAMES :])

    def _place(self, jobs: list[tuple[str, Job]], *, filed: bool) -> None:
        note_reads(jobs)
        unwritten: set[str] = set()
        for (destination, job), claimed in zip(jobs, self._ties.of(jobs), strict=True):
            is_store = isinstance(ACTIONS[job.step.action], Store)
            if filed and (is_store or (job.step.options.wait and len(claimed) > 1)):
                continue
            if not claimed:
                self.plan[destination].append(job)
            elif claimed & unwritten and not is_store:
                self._shop.lose(job, Reason.SPOOL_FULL, "the files that it reads were not written")
            elif not self._ties.hold(job, destination, claimed) and is_store:
                unwritten.add(destination)


def _fixed_destination(rule: Rule, step: Step) -> str | None:
    args = rule.template.constant
    return ACTIONS[step.action].destination(step, args) if args else None
