"""Groups as topics, and back, without anything going round."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.mqtt import marks, topics
from relay.gateways.mqtt.client import Message
from relay.gateways.mqtt.connection import Letter
from relay.gateways.mqtt.inflow import Arrival
from relay.gateways.mqtt.setup import Broker
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.product import Product
from relay.subscriptions.patterns import Patterns
from relay.subscriptions.subscription import Subscription, Terms
from relay.words import format_size


class Mirror:
    def __init__(self, site: Site, broker: Broker, client_id: str) -> None:
        self._site = site
        self._broker = broker
        self.roll = f"{broker.prefix or 'relay'}/$bridges/"
        """Below this, each bridge on the broker has its birth message or its will."""
        self._tag = marks.tag_of(client_id)
        self._neighbours = {self._tag}
        self._own_trail = {marks.TRAIL: self._tag}
        self._known: _Known | None = None

    @property
    def filters(self) -> list[str]:
        return topics.filters_for(self._broker.prefix, self._broker.receive) if self._broker.receive else []

    def letters(self, product: Product) -> Iterator[Letter]:
        broker = self._broker
        if not self._neighbours.isdisjoint(marks.trail_of(product)):
            return  # It has been on this broker.
        if product.size > broker.max_bytes:
            raise Refusal(Reason.TOO_BIG, f"was not sent: {self._over_limit(product.size)}")
        retain = broker.retain and not product.late and marks.LATE not in product.attributes
        topic = topics.topic_of(broker.prefix, product.group, product.name)
        yield Letter(topic, product.data, retain, marks.mark_of(product, self._tag))

    def _over_limit(self, size: int) -> str:
        return (
            f"it has {format_size(size)}, and max_size is {format_size(self._broker.max_bytes)}. Raise that"
        )

    def arrivals(self, message: Message) -> list[Arrival]:
        topic = message.topic
        if topic.startswith(self.roll):
            if len(self._neighbours) < limits.MQTT_NEIGHBOURS:
                self._neighbours.add(marks.tag_of(topic.removeprefix(self.roll)))
            return []
        wanted = self._broker.receive
        if not wanted or not (place := topics.place_of(self._broker.prefix, topic)) or place[0] not in wanted:
            return []
        topics.check_place(*place)
        if len(message.payload) > self._broker.max_bytes:
            raise Refusal(Reason.TOO_BIG, self._over_limit(len(message.payload)))
        if not (mark := marks.mark_in(message.properties)):
            return [Arrival(*place, message.payload, None, self._own_trail)]
        self._known = self._known or _Known(self._site, wanted)
        if self._tag in mark.via.split() or not self._known.is_new(place[0], mark.id):
            return []
        if len(trail := f"{mark.via} {self._tag}") > limits.ATTRIBUTE_LENGTH:
            raise Refusal(Reason.OVER_LIMIT, "it has crossed too many brokers")
        attributes = dict(islice(mark.attributes.items(), limits.ATTRIBUTES - 1)) | {marks.TRAIL: trail}
        return [Arrival(*place, message.payload, mark.created, attributes, bytes.fromhex(mark.id))]

    def maintain(self) -> None:
        if self._known:
            self._known.catch_up()

    def close(self) -> None:
        if self._known:
            self._known.cursor.close()


class _Known:
    """The products that came lately, by any route.

    The queue would take another bridge's copy of an earlier value for a return to that value.
    """

    def __init__(self, site: Site, groups: Patterns) -> None:
        subscription = Subscription(groups.text, ((each, Terms()) for each in groups.patterns))
        self.cursor = Cursor(site, subscription, time.time() - limits.MQTT_KNOWN_AT_START, with_bodies=False)
        self._keys: OrderedDict[int, None] = OrderedDict()

    def catch_up(self) -> None:
        self.cursor.refill()
        while products := self.cursor.unfinished:
            while products:
                product = products.popleft()
                self._add(product.group, product.id)
            self.cursor.refill()

    def is_new(self, group: str, product_id: str) -> bool:
        self.catch_up()
        return self._add(group, product_id)

    def _add(self, group: str, product_id: str) -> bool:
        if (key := hash((group, product_id))) in self._keys:
            return False
        self._keys[key] = None
        if len(self._keys) > limits.MQTT_KNOWN:
            self._keys.popitem(last=False)
        return True
