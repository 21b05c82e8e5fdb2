"""paho's client, made to read and write in bulk. Left alone, it makes four system calls for a message."""

import io
import time
from typing import Any, Literal

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from relay.gateways.mqtt.marks import MarkProperty
from relay.limits import KIB

_TOO_LARGE = 0x95
_BLOCK_BYTES = 64 * KIB  # More than a TLS record, so that none is left half read where poll cannot see it.


class BulkClient(Client):
    def __init__(self, client_id: str) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5, manual_ack=True
        )
        self.unsent = bytearray()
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
        self.unsent += buf
        return len(buf)

    def flush(self) -> None:
        before = len(self.unsent)
        try:
            while self.unsent:
                del self.unsent[: super()._sock_send(self.unsent)]
        except BlockingIOError:
            if len(self.unsent) < before:
                self.straining_at = time.monotonic()

    def _handle_pubackcomp(self, cmd: Literal["PUBACK", "PUBCOMP"]) -> MQTTErrorCode:
        """Mosquitto answers "too large" where MQTT has no such answer, and paho would hang up on that."""
        packet = self._in_packet["packet"]
        if len(packet) > 2 and packet[2] == _TOO_LARGE:
            code = ReasonCode(PacketTypes.DISCONNECT, identifier=_TOO_LARGE)
            return self._do_on_publish(int.from_bytes(packet[:2]), code, MarkProperty(b""))
        return super()._handle_pubackcomp(cmd)
