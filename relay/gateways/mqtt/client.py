"""paho's client, made to work in bulk.

Left alone, it makes four system calls for a message, and builds its tables of properties anew for each.
"""

import io
import time
from collections import deque
from typing import Any, Literal, NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from relay import limits
from relay.gateways.mqtt.marks import MarkProperty

_QOS_BITS = 0b110
_NO_PROPERTIES = MarkProperty(b"")
_ANSWERS = {code: ReasonCode(PacketTypes.PUBACK, identifier=code) for code in (0x00, 0x10)}
# Mosquitto answers "too large" where MQTT has no such answer, and paho would hang up on that.
_ANSWERS[0x95] = ReasonCode(PacketTypes.DISCONNECT, identifier=0x95)
# More than a TLS record, so that none is left half read where poll cannot see it.
_BLOCK_BYTES = 64 * limits.KIB


class Message(NamedTuple):
    topic: str
    payload: bytes
    mid: int
    """The number to acknowledge, or 0."""
    properties: bytes


class BulkClient(Client):
    def __init__(self, client_id: str) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5, manual_ack=True
        )
        self.messages: list[Message] = []
        self.unsent: deque[bytearray] = deque()
        self.is_drained = True
        """Whether the last read found nothing more."""
        self.straining_at = 0.0
        """When the socket last took some of what waits, and not all."""
        self._unread = io.BytesIO()

    def _sock_recv(self, bufsize: int) -> bytes:
        if data := self._unread.read(bufsize):
            return data
        self.is_drained = True
        data = super()._sock_recv(max(bufsize, _BLOCK_BYTES))
        self.is_drained = not data
        self._unread = io.BytesIO(data)
        return self._unread.read(bufsize)

    def _sock_send(self, buf: Any) -> int:
        """Small packets are joined. A large one is paho's own slice, so it need not be copied."""
        if self.unsent and len(self.unsent[-1]) + len(buf) <= _BLOCK_BYTES:
            self.unsent[-1] += buf
        else:
            self.unsent.append(buf if isinstance(buf, bytearray) else bytearray(buf))
        return len(buf)

    def flush(self) -> None:
        sent = 0
        try:
            while self.unsent:
                sent = super()._sock_send(self.unsent[0])
                del self.unsent[0][:sent]
                if not self.unsent[0]:
                    self.unsent.popleft()
        except BlockingIOError:
            if sent:
                self.straining_at = time.monotonic()

    def _handle_publish(self) -> MQTTErrorCode:
        packet, has_mid = self._in_packet["packet"], self._in_packet["command"] & _QOS_BITS
        topic_end = 2 + int.from_bytes(packet[:2])
        mid_end = topic_end + (2 if has_mid else 0)
        length, width = VariableByteIntegers.decode(packet[mid_end : mid_end + 4])  # type: ignore[no-untyped-call]
        start = mid_end + width + length
        self.messages.append(
            Message(
                packet[2:topic_end].decode(errors="backslashreplace"),
                bytes(memoryview(packet)[start:]),
                int.from_bytes(packet[topic_end:mid_end]),
                bytes(packet[start - length : start]),
            )
        )
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _handle_pubackcomp(self, cmd: Literal["PUBACK", "PUBCOMP"]) -> MQTTErrorCode:
        packet = self._in_packet["packet"]
        mid, code = int.from_bytes(packet[:2]), int.from_bytes(packet[2:3])
        if mid in self._out_messages and code in _ANSWERS:
            return self._do_on_publish(mid, _ANSWERS[code], _NO_PROPERTIES)
        return super()._handle_pubackcomp(cmd)
