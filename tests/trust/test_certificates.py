import socket
from contextlib import suppress
from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from OpenSSL import SSL

from relay.errors import Refusal
from relay.trust.certificates import dialler_context, listener_context, listener_key
from relay.trust.keys import Key


def dial(context):
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        far.setblocking(False)
        dialler, listener = SSL.Connection(dialler_context(), near), SSL.Connection(context, far)
        dialler.set_connect_state()
        listener.set_accept_state()
        for end in (dialler, listener) * 3:
            with suppress(SSL.WantReadError):
                end.do_handshake()
    return dialler


def test_the_dialler_learns_the_listeners_key():
    key = Key()
    dialler = dial(listener_context(key))
    assert dialler.get_protocol_version_name() == "TLSv1.3" and listener_key(dialler) == key.public


def test_other_servers_are_told_apart():
    private, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=web")
    builder = x509.CertificateBuilder(name, name, private.public_key(), 1, datetime.now(), datetime.max)
    context = SSL.Context(SSL.TLS_METHOD)
    context.use_certificate(builder.sign(private, SHA256()))
    context.use_privatekey(private)
    with pytest.raises(Refusal, match="not a relay"):
        listener_key(dial(context))
