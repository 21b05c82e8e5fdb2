"""Ed25519 keys. Every signature states its purpose and its network, so none can be reused elsewhere."""

import os
from enum import Enum
from typing import Annotated

from blake3 import blake3
from msgspec import Meta
from nacl import bindings
from nacl.exceptions import BadSignatureError

from relay.codec.bundle import SIGNATURE_BYTES
from relay.codec.records import SITE_ID_BYTES

KEY_BYTES = 32
STAMP_BYTES = 6

KeyBytes = Annotated[bytes, Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]


class Purpose(bytes, Enum):
    PASS = b"relay 1 pass\0"
    REVOCATION = b"relay 1 revocation\0"
    SEAL = b"relay 1 seal\0"
    LINK = b"relay 1 link\0"
    PRESENCE = b"relay 1 presence\0"


class Key:
    def __init__(self, seed: bytes | None = None) -> None:
        self.seed = seed or os.urandom(KEY_BYTES)
        self.public, self._secret = bindings.crypto_sign_seed_keypair(self.seed)

    def sign(self, purpose: Purpose, network: bytes, message: bytes) -> bytes:
        """The signature, followed by the message."""
        signature = bindings.crypto_sign(_digest(purpose, network, message), self._secret)
        return signature[:SIGNATURE_BYTES] + message


def is_signed(signed: bytes, key: bytes, purpose: Purpose, network: bytes) -> bool:
    try:
        bindings.crypto_sign_open(
            signed[:SIGNATURE_BYTES] + _digest(purpose, network, message_of(signed)), key
        )
    except BadSignatureError:
        return False
    return len(signed) >= SIGNATURE_BYTES


def message_of(signed: bytes) -> bytes:
    return signed[SIGNATURE_BYTES:]


def site_id(key: bytes) -> bytes:
    """A short name for a key. Its first bytes are the stamp that the site puts on paths."""
    return blake3(key).digest(SITE_ID_BYTES)


def split_path(path: bytes) -> list[bytes]:
    return [path[start : start + STAMP_BYTES] for start in range(0, len(path), STAMP_BYTES)]


def _digest(purpose: Purpose, network: bytes, message: bytes) -> bytes:
    return blake3(purpose + network + message).digest()
