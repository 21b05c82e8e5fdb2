import ssl
from contextlib import suppress

import pytest

from relay.errors import Refusal
from relay.trust.certificates import certificate_key, dialler_context, listener_context
from relay.trust.keys import Key


def test_the_dialler_learns_the_listeners_key():
    key, up, down = Key(), ssl.MemoryBIO(), ssl.MemoryBIO()
    listener = listener_context(key).wrap_bio(up, down, server_side=True)
    dialler = dialler_context().wrap_bio(down, up)
    for end in (dialler, listener) * 2:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    certificate = dialler.getpeercert(binary_form=True)
    assert dialler.version() == "TLSv1.3" and certificate_key(certificate) == key.public
    for index in range(len(certificate)):
        with suppress(Refusal):
            certificate_key(certificate[:index] + b"\x7f" + certificate[index + 1 :])


def test_other_servers_are_told_apart():
    with pytest.raises(Refusal, match="not a relay"):
        certificate_key(b"")
