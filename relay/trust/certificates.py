"""TLS 1.3 contexts. A certificate only carries the site's key: passes, not authorities, vouch for it.

pyOpenSSL brings a recent OpenSSL and a choice of cipher. With those, a link is half as fast again as with
the standard `ssl` module on OpenSSL 3.0.
"""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from OpenSSL import SSL

from relay.errors import Reason, Refusal
from relay.trust.keys import Key


def dialler_context() -> SSL.Context:
    context = SSL.Context(SSL.TLS_METHOD)
    context.set_min_proto_version(SSL.TLS1_3_VERSION)
    context.set_tls13_ciphersuites(b"TLS_AES_128_GCM_SHA256")
    context.set_mode(SSL.MODE_RELEASE_BUFFERS)  # Or each idle link keeps 34 KB.
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
    return context


def listener_context(key: Key) -> SSL.Context:
    private = Ed25519PrivateKey.from_private_bytes(key.seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "relay")])
    validity = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    context = dialler_context()
    context.use_certificate(
        x509.CertificateBuilder(name, name, private.public_key(), 1, *validity).sign(private, None)
    )
    context.use_privatekey(private)
    return context


def listener_key(tls: SSL.Connection) -> bytes:
    """The key that the other end of a finished handshake has proved itself to hold."""
    try:
        certificate = tls.get_peer_certificate(as_cryptography=True)
        key = certificate and certificate.public_key()
    except ValueError, UnsupportedAlgorithm, x509.InvalidVersion:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise Refusal(Reason.STRANGER, "it speaks TLS but is not a relay; check the port")
    return key.public_bytes_raw()
