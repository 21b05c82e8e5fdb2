"""Recognising other bridges' copies of products, without taking their word for an id."""

import time
from collections import OrderedDict
from typing import Any

from relay import limits
from relay.gateways.mqtt import marks
from relay.local.batches import GivenId
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.product import chunk_hash, chunks_of, content_digest, encode_name, large_digest, repeat_id
from relay.subscriptions.patterns import Patterns
from relay.subscriptions.subscription import Subscription, Terms

_SPREAD = limits.HOUR  # Between the creation times that two sites give one product.


class Copies:
    """The products that came lately, by any route.

    The queue would take another bridge's copy of an earlier value for a return to that value.
    """

    def __init__(self, site: Site, groups: Patterns) -> None:
        subscription = Subscription(groups.text, ((each, Terms()) for each in groups.patterns))
        self.cursor = Cursor(site, subscription, time.time() - limits.MQTT_KNOWN_AT_START, with_bodies=False)
        self._created: OrderedDict[int, float] = OrderedDict()
        self._last_ids: OrderedDict[int, str] = OrderedDict()

    def catch_up(self) -> None:
        self.cursor.refill()
        while products := self.cursor.unfinished:
            while products:
                product = products.popleft()
                self._add(product.group, product.name, marks.first_id(product), product.created)
            self.cursor.refill()

    def key_for(self, group: str, name: str, data: bytes, mark: marks.Mark) -> bytes | None:
        """None for a product that is here already.

        An id is kept only if it follows from the product. Any other could be that of a product in another
        group, or of one that is yet to come from a peer.
        """
        self.catch_up()
        previous = self._last_ids.get(hash((group, name)))
        if not self._add(group, name, mark.id, mark.created):
            return None
        claimed, digest = GivenId.fromhex(mark.id), _digest(group.encode(), encode_name(name), data)
        if claimed == digest or (
            previous and claimed == repeat_id(group.encode(), digest, bytes.fromhex(previous))
        ):
            return claimed
        return b"mqtt " + claimed

    def _add(self, group: str, name: str, product_id: str, created: float) -> bool:
        """A site that has forgotten an id may use it again, so only one of about the same age is a copy."""
        earlier = self._created.get(key := hash((group, product_id)))
        if earlier is not None and abs(created - earlier) < _SPREAD:
            return False
        _remember(self._created, key, created)
        _remember(self._last_ids, hash((group, name)), product_id)
        return True


def _remember(recent: OrderedDict[int, Any], key: int, value: object) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > limits.MQTT_KNOWN:
        recent.popitem(last=False)


def _digest(group: bytes, name: bytes, data: bytes) -> bytes:
    if len(data) <= limits.CHUNK_BYTES:
        return content_digest(group, name, data)
    return large_digest(group, name, b"".join(map(chunk_hash, chunks_of(data))), len(data))
