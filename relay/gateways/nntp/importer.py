"""Judging the articles that peers send. It blocks, so it is called in a thread, by one at a time."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from relay import limits
from relay.codec.bundle import Bundle
from relay.codec.records import pack, unpack
from relay.errors import Reason, Refusal
from relay.gateways.nntp import articles, letters
from relay.gateways.nntp.articles import Article
from relay.gateways.nntp.delivery import Delivery
from relay.gateways.nntp.gathering import Gathering
from relay.gateways.nntp.letters import Label, Letter, Piece, Sealing
from relay.gateways.nntp.revoking import is_notice, revocation_in
from relay.gateways.nntp.session import PASSING, Arrival
from relay.gateways.nntp.setup import Setup
from relay.gateways.nntp.staging import Staging
from relay.gateways.nntp.unsealed import Adopter
from relay.local import control
from relay.local.directory import Site
from relay.reports import Report

_OF_THE_SEAL = {Reason.NO_RIGHT, Reason.REVOKED, Reason.TOO_OLD}
"""Refusals that no forger can bring on a real seal, so that they hold for the rest of its bundle."""


class _Opened(NamedTuple):
    label: Label
    letter: Letter
    article: Article


class Importer:
    def __init__(self, site: Site, staging: Staging, adopter: Adopter, report: Report) -> None:
        self._site = site
        self._staging = staging
        self._report = report
        self._adopter = adopter
        self._delivery: Delivery | None = None
        self._barred: dict[bytes, Refusal] = {}

    @property
    def is_full(self) -> bool:
        delivery = self._delivery
        return self._staging.is_full or bool(delivery and delivery.is_full)

    @property
    def is_idle(self) -> bool:
        return bool(self._delivery and not self._delivery.open)

    def admit(self, arrivals: Sequence[Arrival], setup: Setup) -> list[Refusal | None]:
        """For each article, why it is refused, or None once it is safe on disk."""
        try:
            with self._working() as delivery, self._staging.transaction(durable=True):
                opened = [self._open(delivery, arrival, setup) for arrival in arrivals]
                refused = self._verify_seals(delivery, [each for each in opened if isinstance(each, _Opened)])
                verdicts = [
                    self._stage(delivery, each, refused) if isinstance(each, _Opened) else each
                    for each in opened
                ]
                delivery.turn(setup.reorder_wait)  # What enters the queue now is written there alone.
                return verdicts
        except Refusal as refusal:
            return [refusal] * len(arrivals)

    def deliver(self, setup: Setup) -> bool:
        """Say whether there may be more to do at once."""
        with self._working() as delivery:
            self._staging.tidy(delivery.open)
            with self._staging.transaction(durable=False):
                return delivery.turn(setup.reorder_wait)

    @contextmanager
    def _working(self) -> Iterator[Delivery]:
        """After a failure, what is in memory is rebuilt from what is on disk."""
        try:
            if not self._delivery:
                self._delivery = Delivery(self._site, self._staging, self._report)
                self._recover(self._delivery)
            yield self._delivery
        except (OSError, sqlite3.OperationalError) as error:
            if self._delivery:
                self._delivery.close()
            self._delivery = None
            reason = Reason.LEAVING if isinstance(error, ConnectionError) else Reason.DISK
            raise Refusal(reason, str(error) or "relayd has stopped") from None

    def _recover(self, delivery: Delivery) -> None:
        with self._staging.transaction(durable=False):
            for tag in self._staging.unfinished():
                if (gathering := self._resumed(tag)) and (refusal := self._begin(delivery, [gathering])[0]):
                    self._report(
                        refusal.reason, f"dropped articles: {refusal.detail}", gathering.bundle.count
                    )
                    self._staging.forget(tag)

    def _open(self, delivery: Delivery, arrival: Arrival, setup: Setup) -> _Opened | Refusal | None:
        try:
            if isinstance(arrival.text, Refusal):
                return arrival.text
            article = articles.parse_article(arrival.text)
            if is_notice(arrival.message_id):
                [reply] = delivery.ask([(control.Revoke(revocation_in(article.body)), b"")])
                return Refusal(reply.reason, reply.detail) if isinstance(reply, control.Refused) else None
            if not letters.tag_and_mark(arrival.message_id):
                self._adopter.publish(arrival, article, setup.publish)
                return None
            if not (letter := articles.letter_in(article.body)):
                raise Refusal(Reason.TAMPERED, "it has the Message-ID of a sealed article, and no label")
            self._check(arrival, letter, setup)
            if isinstance(letter.label, Piece) and not (letter := self._join(letter, letter.label)):
                return None
        except Refusal as refusal:
            return refusal
        assert isinstance(letter.label, Label)
        return _Opened(letter.label, letter, article)

    def _check(self, arrival: Arrival, letter: Letter, setup: Setup) -> None:
        group = letter.label.group
        if letters.message_id(letter.label, letter.packed) != arrival.message_id.lower():
            raise Refusal(Reason.TAMPERED, "its label does not match its Message-ID")
        if group not in arrival.peer.accept or group not in setup.publish:
            key = "publish" if group in arrival.peer.accept else "that peer's accept"
            raise Refusal(Reason.NO_RIGHT, f"{group} is not in {key}")
        if self.is_full:
            raise Refusal(Reason.FULL, "too many articles are waiting for their other parts")

    def _join(self, letter: Letter, piece: Piece) -> Letter | None:
        staging = self._staging
        if staging.is_settled(piece.tag) or staging.add(letter) is None:
            return None
        if len(family := staging.labels(piece.tag, piece.family)) < piece.count:
            return None
        rows = {getattr(letters.unpack_label(packed), "number", 0): row for row, packed in family}
        if len(rows) < piece.count:
            return None
        try:
            return letters.join(piece, (staging.data(rows[number]) for number in range(piece.count)))
        finally:
            staging.drop(row for row, _ in family)

    def _verify_seals(self, delivery: Delivery, opened: Sequence[_Opened]) -> dict[bytes, Refusal]:
        """Open a gathering for each new seal that the daemon vouches for. Refusals are by packed label."""
        refused: dict[bytes, Refusal] = {}
        bearers = [each for each in opened if each.label.sealing and each.label.tag not in delivery.open]
        candidates: list[tuple[_Opened, Gathering]] = []
        for each in bearers:
            try:
                candidates.append((each, _gathering_of(each)))
            except Refusal as refusal:
                refused[each.letter.packed] = refusal
        verdicts = self._begin(delivery, [gathering for _, gathering in candidates])
        for (each, gathering), verdict in zip(candidates, verdicts, strict=True):
            if verdict:
                refused[each.letter.packed] = verdict
                self._bar(gathering.tag, verdict)
            elif delivery.open.get(gathering.tag) is gathering:
                self._staging.keep_seal(
                    gathering.tag, pack(gathering.sealing), gathering.stamps, each.article.path
                )
        return refused

    def _bar(self, tag: bytes, refusal: Refusal) -> None:
        if len(self._barred) >= limits.NNTP_OPEN_BUNDLES:
            self._barred.clear()
        if refusal.reason in _OF_THE_SEAL:
            self._barred[tag] = refusal

    def _begin(self, delivery: Delivery, gatherings: Sequence[Gathering]) -> list[Refusal | None]:
        replies = delivery.ask((each.request([], None), b"") for each in gatherings)
        verdicts: list[Refusal | None] = []
        for gathering, reply in zip(gatherings, replies, strict=True):
            if isinstance(reply, control.Refused):
                if reply.reason in PASSING:
                    raise OSError(reply.detail)
                verdicts.append(Refusal(reply.reason, reply.detail))
                continue
            assert isinstance(reply, control.Fate)
            verdicts.append(None)
            if reply.complete and gathering.tag not in delivery.open:
                self._staging.settle(gathering.tag)
            elif gathering.tag not in delivery.open:
                delivery.begin(gathering, reply)
        return verdicts

    def _resumed(self, tag: bytes) -> Gathering | None:
        if not (kept := self._staging.seal(tag)):
            return None
        sealing = unpack(kept[0], Sealing)
        return Gathering(tag, sealing, kept[1], Bundle(sealing.seal, b"", sealing.absent), time.monotonic())

    def _stage(self, delivery: Delivery, opened: _Opened, refused: dict[bytes, Refusal]) -> Refusal | None:
        label, staging = opened.label, self._staging
        if refused and (refusal := refused.get(opened.letter.packed)):
            return refusal
        if label.tag not in delivery.open:
            if (resumed := self._resumed(label.tag)) and (refusal := self._begin(delivery, [resumed])[0]):
                return refusal
            if staging.is_settled(label.tag):
                return None
            if not resumed and label.tag in self._barred:
                return self._barred[label.tag]
        try:
            if gathering := delivery.open.get(label.tag):
                letters.check_against_seal(label, gathering.bundle)
        except Refusal as refusal:
            return refusal
        if (row := staging.add(opened.letter)) is not None and gathering:
            gathering.add(label, row, time.monotonic())
        return None


def _gathering_of(opened: _Opened) -> Gathering:
    label, sealing = opened.label, opened.label.sealing
    assert sealing
    bundle = Bundle(sealing.seal, b"", sealing.absent)
    letters.check_against_seal(label, bundle)
    return Gathering(label.tag, sealing, opened.article.stamps, bundle, time.monotonic())
