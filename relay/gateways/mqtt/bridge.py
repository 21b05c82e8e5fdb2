"""All that crosses to and from one broker, in one thread."""

import select
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import Any

from relay import limits
from relay.backoff import Backoff
from relay.errors import Reason, Refusal
from relay.gateways.mqtt import topics
from relay.gateways.mqtt.client import Message
from relay.gateways.mqtt.connection import Connection
from relay.gateways.mqtt.inflow import Arrival, Inflow
from relay.gateways.mqtt.mirror import Mirror
from relay.gateways.mqtt.outflow import Outflow
from relay.gateways.mqtt.setup import Broker
from relay.gateways.mqtt.sparkplug.host import NAMESPACE, Host
from relay.gateways.mqtt.sparkplug.plant import Plant
from relay.gateways.mqtt.standing import BridgeStanding
from relay.gateways.mqtt.state import State
from relay.gateways.mqtt.wis2 import notifications
from relay.gateways.mqtt.wis2.downloads import Downloads
from relay.local.worker import Worker
from relay.subscriptions.parsing import load_subscription

_TICK = 0.1
_FIRST_REDIAL = 0.2
_LAST_ACKNOWLEDGEMENTS = 0.5  # Time for a broker to read them, or it would repeat their messages.


class Bridge:
    def __init__(self, worker: Worker, broker: Broker, standing: BridgeStanding, stack: ExitStack) -> None:
        """What it opens is closed by `stack`."""
        self._broker = broker
        self._standing = standing
        site, report, wake = worker.site, standing.report, standing.wake
        self._state = state = stack.enter_context(
            closing(State(site.directory / "mqtt" / f"{broker.name}.db"))
        )
        self._client_id = broker.login.client_id or state.client_id
        self._mirror = stack.enter_context(closing(Mirror(site, broker, state.client_id)))
        self._inflow = stack.enter_context(closing(Inflow(site, broker.network, report, wake)))
        self._outflow = stack.enter_context(closing(Outflow(worker, report)))
        self._downloads = stack.enter_context(closing(Downloads(site, broker, state, report, wake)))
        self._host = Host(broker.sparkplug, Plant(state), report) if broker.sparkplug else None
        self._birth = self._mirror.birth(self._client_id) if broker.birth else None
        self._connection: Connection | None = None
        self._requests: dict[int, str] | None = None
        """What the broker has yet to answer of the greeting, or None before it is greeted."""
        self._denied: list[str] = []
        self._bytes_received = 0
        self._passed_over = False
        """A message was not taken, so no later one may be. A broker repeats them only on a new connection."""
        self._dial_at = self._tick_at = self._unsettled_at = 0.0
        self._backoff = Backoff(_FIRST_REDIAL, limits.MQTT_REDIAL_WAIT)
        stack.callback(self._hang_up)
        self._follow_queue()

    def _follow_queue(self) -> None:
        broker, follow = self._broker, self._outflow.follow
        if broker.send:
            follow(
                f"mqtt.{broker.name}.send", broker.send, broker.send.groups.__contains__, self._mirror.letters
            )
        if broker.datasets:
            follow(
                f"mqtt.{broker.name}.wis2",
                load_subscription("*"),
                lambda group: any(group in each.groups for each in broker.datasets),
                lambda product: notifications.letters(broker.datasets, product),
            )

    def run(self, stopping: Callable[[], bool]) -> None:
        while not stopping():
            self._turn(taking=True)
        deadline = time.monotonic() + limits.MQTT_STOP_WAIT
        while not self._is_settled and time.monotonic() < deadline:
            self._turn(taking=False)
        self._save()

    @property
    def _is_settled(self) -> bool:
        return self._inflow.is_settled and (self._outflow.is_settled or not self._standing.is_up)

    def _turn(self, *, taking: bool) -> None:
        now = time.monotonic()
        if taking and not self._connection and now >= self._dial_at and not self._inflow.is_busy:
            self._connection = Connection(
                self._broker.login, self._client_id, self._birth, self._standing.wake
            )
        waits = self._converse(self._connection, taking=taking) if self._connection else []
        safe = self._inflow.advance(self._save)
        if self._connection:
            self._connection.acknowledge(safe)
            self._connection.write()
        self._downloads.advance()
        if self._connection and self._connection.problem:
            self._lose(self._connection)
        if now >= self._tick_at:
            self._tick_at = now + _TICK
            self._mirror.maintain()
            self._show()
        if taking or not self._is_settled:
            self._wait(waits)

    def _converse(self, connection: Connection, *, taking: bool) -> list[tuple[int | None, float]]:
        is_stuck = self._inflow.is_full
        messages = [] if self._inflow.is_busy else connection.read()
        if not connection.accepted:
            return []
        if self._requests is None:
            self._requests = self._greet(connection)
        for message in messages if taking else ():
            self._bytes_received += len(message.payload)
            if is_stuck or (self._passed_over and message.mid):
                self._pass_over(message)
            else:
                self._inflow.add(self._arrivals(message), message.mid)
        self._ask_again_when_there_is_room(connection)
        while self._host and self._host.requests:
            connection.publish(self._host.requests.pop(), qos=0)
        self._outflow.settle(connection)
        is_ready = self._is_greeted(connection, self._requests) and taking and not connection.problem
        return self._outflow.send(connection) if is_ready else []

    def _pass_over(self, message: Message) -> None:
        """It was read only for the answers behind it. Unacknowledged, it stays at the broker."""
        if message.mid:
            self._passed_over = True
        else:
            detail = f"{message.topic[:300]} came at QoS 0 while nothing could enter the queue, and is lost"
            self._standing.report(Reason.GAP, detail, 1)

    def _ask_again_when_there_is_room(self, connection: Connection) -> None:
        if not self._passed_over or self._inflow.is_full or self._inflow.owes_acknowledgements:
            self._unsettled_at = time.monotonic()
        elif time.monotonic() > self._unsettled_at + _LAST_ACKNOWLEDGEMENTS:
            connection.problem = "The queue has room again, so the bridge dials anew for what waits there."

    @property
    def _filters(self) -> list[str]:
        feeds = [feed.topic for feed in self._broker.feeds]
        return topics.without_overlaps(
            [*self._mirror.filters, *feeds, *(self._host.filters if self._host else ())]
        )

    def _greet(self, connection: Connection) -> dict[int, str]:
        filters = self._filters
        if filters and self._state.filters and not connection.resumed:
            detail = "the broker has forgotten this bridge's session, and any messages that waited in it"
            self._standing.report(Reason.GAP, f"{detail}. Switch on its persistence", 1)
        if self._host:
            self._inflow.add(self._host.reconnect(time.time(), resumed=connection.resumed))
        for gone in set(self._state.filters).difference(filters):
            connection.unsubscribe(gone)
        self._state.note_filters(filters)
        requests = {connection.subscribe(each): f"subscribe to {each}" for each in filters}
        if self._birth:
            # By the time the birth is acknowledged, the other bridges' have come.
            roll = f"{self._mirror.roll}+"
            requests[connection.subscribe(roll, afresh=True)] = f"subscribe to {roll}"
            requests[connection.publish(self._birth)] = f"publish to {self._birth.topic}"
        self._denied = []
        return requests

    def _is_greeted(self, connection: Connection, requests: dict[int, str]) -> bool:
        for mid in requests.keys() & connection.receipts.keys() if requests else ():
            request, code = requests.pop(mid), connection.receipts.pop(mid)
            if code.is_failure:
                self._denied.append(f"The broker does not let the bridge {request}: {code}.")
        if not requests and not connection.problem:
            self._standing.rise()
        return not requests

    def _arrivals(self, message: Message) -> list[Arrival]:
        topic, payload = message.topic, message.payload
        try:
            if self._host and topic.startswith(NAMESPACE):
                return self._host.arrivals(topic, payload, time.time())
            return [] if self._downloads.take(topic, payload) else self._mirror.arrivals(message)
        except Refusal as refusal:
            self._standing.report(refusal.reason, f"{topic[:300]} was not taken in: {refusal.detail}", 1)
            return []

    def _save(self) -> None:
        if self._host:
            self._host.plant.save()
        self._state.commit()

    def _lose(self, connection: Connection) -> None:
        assert connection.problem
        self._dial_at = time.monotonic() + self._backoff.next_pause()
        self._standing.fall("refused" if connection.refused else "down", connection.problem)
        self._outflow.recall(connection)
        self._inflow.forget_messages()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._requests = None
        self._passed_over = False

    def _show(self) -> None:
        problems = [(each, "Allow it in the broker's access list.") for each in self._denied]
        if stuck := self._inflow.problem:
            problems.append(
                (f"Messages cannot enter the queue. {stuck}", "The broker keeps them until then.")
            )
        figures: dict[str, Any] = {
            "bytes_sent": self._outflow.bytes_sent,
            "bytes_received": self._bytes_received,
            "lag": self._outflow.lag,
        }
        if self._broker.feeds:
            figures["downloads"] = self._downloads.pending
        self._standing.show(figures, problems)

    def _wait(self, waits: Iterable[tuple[int | None, float]]) -> None:
        watched, timeout = [], _TICK
        for descriptor, longest in waits:
            timeout = min(timeout, longest)
            watched.append((descriptor, select.POLLIN))
        if self._connection and (descriptor := self._connection.descriptor) is not None:
            events = (
                select.POLLIN * (not self._inflow.is_busy) | select.POLLOUT * self._connection.wants_write
            )
            if self._connection.has_unread and not self._inflow.is_busy:
                timeout = 0.0
            if events:
                watched.append((descriptor, events))
        self._standing.wait(watched, timeout)
