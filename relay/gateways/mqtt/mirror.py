"""Groups as topics, and back, without anything going round."""

from collections.abc import Iterator
from itertools import islice

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.mqtt import marks, topics
from relay.gateways.mqtt.client import Message
from relay.gateways.mqtt.connection import Letter
from relay.gateways.mqtt.copies import Copies
from relay.gateways.mqtt.inflow import Arrival
from relay.gateways.mqtt.setup import Broker
from relay.local.batches import GivenId
from relay.local.directory import Site
from relay.product import Product
from relay.words import format_size


class Mirror:
    def __init__(self, site: Site, broker: Broker, own_id: str) -> None:
        self._site = site
        self._broker = broker
        self.roll = f"{broker.prefix or 'relay'}/$bridges/"
        """Below this, each bridge on the broker has its birth message or its will."""
        self._tag = marks.tag_of(own_id, broker.login.address)
        self._neighbours = {self._tag}
        self._own_trail = {marks.TRAIL: self._tag}
        self._copies: Copies | None = None

    @property
    def filters(self) -> list[str]:
        return topics.filters_for(self._broker.prefix, self._broker.receive) if self._broker.receive else []

    def birth(self, client_id: str) -> Letter:
        return Letter(self.roll + client_id, b"online", True, self._tag.encode())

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
                self._neighbours.add(
                    marks.property_in(message.properties)[: marks.TAG_LENGTH].decode("latin-1")
                )
            return []
        wanted = self._broker.receive
        if not wanted or not (place := topics.place_of(self._broker.prefix, topic)) or place[0] not in wanted:
            return []
        topics.check_place(*place)
        if len(message.payload) > self._broker.max_bytes:
            raise Refusal(Reason.TOO_BIG, self._over_limit(len(message.payload)))
        if not (mark := marks.mark_in(message.properties)):
            return [Arrival(*place, message.payload, None, self._own_trail)]
        if self._tag in mark.via.split():
            return []
        if len(trail := f"{mark.via} {self._tag}") > limits.ATTRIBUTE_LENGTH:
            raise Refusal(Reason.OVER_LIMIT, "it has crossed too many brokers")
        self._copies = self._copies or Copies(self._site, wanted)
        if not (key := self._copies.key_for(*place, message.payload, mark)):
            return []
        own = {marks.TRAIL: trail} | ({} if isinstance(key, GivenId) else {marks.FIRST_ID: mark.id})
        attributes = dict(islice(marks.carried(mark.attributes).items(), limits.ATTRIBUTES - len(own))) | own
        return [Arrival(*place, message.payload, mark.created, attributes, key)]

    def maintain(self) -> None:
        if self._copies:
            self._copies.catch_up()

    def close(self) -> None:
        if self._copies:
            self._copies.cursor.close()
