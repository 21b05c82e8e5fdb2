"""One MQTT 5 connection, from dialling to its end. One thread drives it, and it never blocks that thread."""

import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from paho.mqtt import MQTTException
from paho.mqtt.client import Client, ConnectFlags
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from relay import limits
from relay.errors import RelayError
from relay.gateways.mqtt.client import BulkClient, Message
from relay.gateways.mqtt.login import Login
from relay.gateways.mqtt.marks import MarkProperty

_HEADER_BYTES = 16
_READS_AT_ONCE = 256
_NOT_AUTHORIZED = 0x87
_FIXES = {
    0x84: "The bridge needs a broker with MQTT 5.",
    0x85: "Set a client_id that the broker accepts.",
    0x86: "Check username and password.",
    _NOT_AUTHORIZED: "Check username and password.",
    0x8E: "Give each bridge its own client_id.",
}


class Letter(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False
    mark: bytes = b""

    @property
    def size(self) -> int:
        """Of its packet, at most."""
        return len(self.topic.encode()) + len(self.payload) + len(self.mark) + 2 * _HEADER_BYTES


class Connection:
    def __init__(self, login: Login, client_id: str, birth: Letter | None, wake: Callable[[], None]) -> None:
        self.receipts: dict[int, ReasonCode] = {}
        """What the broker said to each packet that it has answered. For a subscription, one of its codes."""
        self.accepted = self.resumed = self.refused = False
        self.problem: str | None = None
        """Once this is set, the connection is over."""
        self.farewell = 0
        """The broker's code for why it hung up."""
        self.window = limits.MQTT_UNACKNOWLEDGED
        self.packet_bytes = limits.MQTT_PACKET_BYTES
        self._will = birth.topic if birth else None
        self._retains = True
        self._socket: socket.socket | None = None
        self._closed = False
        self._deadline = time.monotonic() + 2 * limits.MQTT_CONNECT_WAIT
        self._client = client = BulkClient(client_id)
        client.connect_timeout = limits.MQTT_CONNECT_WAIT
        client.max_inflight_messages = 0  # The caller keeps within `window`.
        client.max_queued_messages = 2 * limits.MQTT_UNACKNOWLEDGED
        client.username_pw_set(login.username, login.password)
        if birth:
            client.will_set(birth.topic, b"offline", qos=1, retain=True, properties=MarkProperty(birth.mark))
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_publish = lambda _, __, mid, code, ___: self.receipts.__setitem__(mid, code)
        client.on_subscribe = lambda _, __, mid, codes, ___: self.receipts.__setitem__(mid, codes[0])
        threading.Thread(target=self._dial, args=(login, wake), daemon=True).start()

    def _dial(self, login: Login, wake: Callable[[], None]) -> None:
        terms: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        terms.SessionExpiryInterval = int(limits.MQTT_SESSION)
        terms.ReceiveMaximum = limits.MQTT_UNACKNOWLEDGED
        try:
            if login.tls:
                self._client.tls_set_context(_tls_context(login))
            self._client.connect(
                login.host, login.port, limits.MQTT_KEEPALIVE, clean_start=False, properties=terms
            )
            if isinstance(opened := self._client.socket(), socket.socket):
                opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._socket = opened
                if self._closed:
                    opened.close()
        except RelayError as error:
            self._fail(str(error), refused=True)
        except ssl.SSLCertVerificationError as error:
            fix = "Check the host in url, and give the certificate's authority as ca_file."
            self._fail(f"Its certificate is not trusted: {error.verify_message}. {fix}", refused=True)
        except OSError as error:
            fix = "Check that the broker runs, and the url's port and its mqtt:// or mqtts://."
            self._fail(f"It cannot be reached: {error.strerror or error}. {fix}")
        wake()

    def _fail(self, problem: str, *, refused: bool = False) -> None:
        if not self.problem:
            self.refused, self.problem = refused, problem

    def _on_connect(self, _: Client, __: Any, flags: ConnectFlags, code: ReasonCode, terms: Any) -> None:
        if code.is_failure:
            fix = _FIXES.get(code.value, "See the broker's log.")
            if self._will and code.value == _NOT_AUTHORIZED:
                fix += f" Let the bridge publish to {self._will}, or set birth = false."
            self._fail(f"It refused the connection: {code}. {fix}", refused=True)
        elif not getattr(terms, "MaximumQoS", 1):
            self._fail("It acknowledges nothing, so data could be lost. Allow QoS 1 there.", refused=True)
        else:
            self.accepted, self.resumed = True, flags.session_present
            self.window = min(self.window, getattr(terms, "ReceiveMaximum", self.window))
            self.packet_bytes = getattr(terms, "MaximumPacketSize", self.packet_bytes)
            self._retains = getattr(terms, "RetainAvailable", True)

    def _on_disconnect(self, _: Client, __: Any, flags: Any, code: ReasonCode, ___: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self.farewell = code.value
            fix = _FIXES.get(code.value, "See its log.")
            self._fail(f"The broker hung up: {code}. {fix}")
        elif self.accepted:
            self._fail("The connection was lost. Check the broker and the network.")
        else:
            self._fail(
                "It hung up at once. Check the url's mqtt:// or mqtts://, and if it needs a cert_file."
            )

    @property
    def descriptor(self) -> int | None:
        return self._socket.fileno() if self._socket and not self.problem else None

    @property
    def wants_write(self) -> bool:
        return bool(self._client.unsent)

    @property
    def has_unread(self) -> bool:
        """Whether there may be more to read, which its descriptor would not show."""
        return not self._client.is_drained

    def read(self) -> list[Message]:
        """Take what has come, up to a fair share."""
        messages = self._client.messages = []
        size = 0
        try:
            for _ in range(_READS_AT_ONCE):
                if self.descriptor is None or size > limits.MQTT_READ_BYTES:
                    break
                count = len(messages)
                self._client.loop_read()
                size += sum(len(each.payload) for each in messages[count:])
                if self._client.is_drained:
                    break
        except (MQTTException, ValueError, LookupError) as error:
            self._fail(f"It sent something that is not MQTT 5: {error}. Check the url's port.")
        return messages

    def write(self) -> None:
        """Send what the socket takes without waiting, and keep the connection alive."""
        now = time.monotonic()
        if not self.accepted and now > self._deadline:
            self._fail("It does not answer. Check that the url's port is the broker's.")
        # On a thin link, a ping would wait behind a large message until it timed out.
        if self.descriptor is not None and now > self._client.straining_at + limits.MQTT_KEEPALIVE:
            self._client.loop_misc()
        if self.descriptor is not None:
            self._client.loop_write()
            try:
                self._client.flush()
            except OSError:
                self._client.unsent.clear()  # Reading finds the end, after any last words.

    def publish(self, letter: Letter, qos: int = 1) -> int:
        mark = MarkProperty(letter.mark) if letter.mark else None
        retain = letter.retain and self._retains
        mid = self._client.publish(letter.topic, letter.payload, qos, retain, mark).mid
        self.receipts.pop(mid, None)  # Numbers come round again.
        return mid

    def subscribe(self, topic_filter: str, *, afresh: bool = False) -> int:
        """Retained messages come only with a subscription that the session lacks, or `afresh`."""
        options = SubscribeOptions(qos=1, noLocal=True, retainHandling=0 if afresh else 1)
        return self._client.subscribe(topic_filter, options=options)[1] or 0

    def unsubscribe(self, topic_filter: str) -> None:
        self._client.unsubscribe(topic_filter)

    def acknowledge(self, mids: Sequence[int]) -> None:
        for mid in mids:
            self._client.ack(mid, 1)

    def close(self) -> None:
        """The broker publishes the will, since it is not told to discard it."""
        self._closed = True
        self.write()
        if self._socket:
            self._socket.close()


def _tls_context(login: Login) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=login.ca_file)
        if login.cert_file:
            context.load_cert_chain(login.cert_file, login.key_file, password="")
    except OSError as error:
        raise RelayError(
            f"ca_file, cert_file or key_file cannot be used: {error.strerror}. "
            "Give PEM files, and the certificate's own key without a passphrase."
        ) from None
    return context
