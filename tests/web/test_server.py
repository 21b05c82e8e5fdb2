"""Connections, reloads, TLS and stopping."""

import signal
import socket
import ssl
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection, HTTPSConnection, IncompleteRead

import pytest
import trio
import trio.lowlevel
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.responses import Response

from relay import limits
from relay.demo.sandbox import wait_until
from relay.web.server import Server
from relay.web.setup import Listener
from tests.cli.harness import relay, wait_for_link
from tests.web.client import begin_download, get, put, wait_for_web, web_site


def write_certificate(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret)


def answers_securely(site, certificate):
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname = False
    with suppress(OSError):
        connection = HTTPSConnection(site.web, context=context)
        connection.request("GET", "/healthz")
        return connection.getresponse().read() == b"ok\n"


def test_reloads_keep_downloads_and_a_stop_does_not_wait_for_them(sandbox):
    def problems():
        return str(site.status()["workers"]["web"].get("problems", ""))

    site = web_site(sandbox, "site")
    with socket.create_server(("127.0.0.1", int(site.web.partition(":")[2]))):
        site.start()
        wait_until(lambda: "Address already in use" in problems(), "the port to be found taken")
    site.reload()
    path = put(wait_for_web(site), "wx", "large", data := bytes(14_000_000))
    kept, stalled = begin_download(site, path), begin_download(site, path)

    old, site.web, certificate = site.web, sandbox.free_address(), site.directory / "web.pem"
    site.configure(web={"listen": site.web, "certificate": "web.pem"})
    wait_until(lambda: "web.pem: No such file" in problems(), "the certificate to be missed")
    for _renewal in range(2):
        write_certificate(certificate)
        site.reload()
        wait_until(lambda: answers_securely(site, certificate), "the new certificate")
    with pytest.raises(ConnectionRefusedError):
        HTTPConnection(old).connect()
    assert kept.read() == data

    assert site.status()["workers"]["web"]["restarts"] == 0
    site.stop()
    with pytest.raises((IncompleteRead, ConnectionResetError)):
        stalled.read()


def test_health_fails_while_relayd_is_frozen_and_once_it_is_revoked(sandbox, hub):
    site = web_site(sandbox, "ailing")
    site.join(hub.invite("ailing"))
    sandbox.start()
    wait_for_link(site, "hub")
    wait_for_web(site).process.send_signal(signal.SIGSTOP)
    wait_until(lambda: get(site, "/healthz").status == 503, "the check to fail")
    site.process.send_signal(signal.SIGCONT)
    wait_for_web(site)
    relay("revoke", "ailing", site=hub)
    wait_until(lambda: "cannot serve" in get(site, "/healthz").text, "the check to fail again")


def test_an_upgrade_to_http2_is_declined(local):
    assert (
        get(local, "/healthz", {"Connection": "Upgrade", "Upgrade": "h2c", "HTTP2-Settings": ""}).status
        == 200
    )


def test_requests_that_come_together_are_answered_in_turn(local, group):
    path = put(local, group, "x", b"content")
    requests = f"HEAD {path}", f"POST {path}", "HEAD /nothing", f"GET {path}"
    with socket.create_connection(tuple(local.web.split(":")), timeout=20) as connection:
        for request in requests:
            connection.sendall(
                f"{request} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\nxx".encode()
            )
        connection.shutdown(socket.SHUT_WR)
        answers = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [(each[:3], each.partition(b"\r\n\r\n")[2]) for each in answers] == [
        (b"200", b""),
        (b"405", b"Method Not Allowed"),
        (b"404", b""),
        (b"200", b"content"),
    ]


def test_headers_that_are_too_long_are_refused_as_such(local):
    with socket.create_connection(tuple(local.web.split(":")), timeout=20) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nCookie: " + b"x" * 17_000)
        assert connection.makefile("rb").read().endswith(b"The headers are too long.\n")


def test_nonsense_and_crowds_leave_it_serving(local):
    address = tuple(local.web.split(":"))
    upgrade = b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: "
    for nonsense in (
        b"\x16\x03\x01\x00\r\n\r\n",
        b"GET /" + b"x" * 30_000,
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 50,
        upgrade + b"websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAA\r\n\r\n",
    ):
        with socket.create_connection(address, timeout=20) as connection:
            connection.sendall(nonsense)
            connection.shutdown(socket.SHUT_WR)
            assert b" 200 " not in connection.makefile("rb").read(), nonsense
    with ExitStack() as crowd:
        for _ in range(limits.WEB_CONNECTIONS + 5):
            last = crowd.enter_context(socket.create_connection(address, timeout=5))
        wait_until(lambda: local.status()["workers"]["web"].get("refusals", {}).get("full"), "a refusal")
        last.close()
    wait_for_web(local)  # The crowd took every place, so closed connections have freed theirs.
    assert local.status()["workers"]["web"]["restarts"] == 0


@pytest.mark.parametrize(
    "sent",
    [b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", b"GET / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n", b"GET"],
)
async def test_a_caller_that_stalls_loses_its_place(sandbox, nursery, monkeypatch, sent):
    monkeypatch.setattr(limits, "WEB_STALL" if sent.endswith(b"x\r\n\r\n") else "WEB_IDLE", 0.1)
    port = int(sandbox.free_address().partition(":")[2])
    server = Server(Response(bytes(20_000_000)), print, nursery)
    await server.listen(Listener("127.0.0.1", port, None, None))
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.send_all(sent)
        with trio.fail_after(5):
            for connected in True, False:
                while bool(server._lobby) != connected:
                    await trio.lowlevel.checkpoint()
