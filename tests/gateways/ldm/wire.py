"""Gateways to test, and a scripted LDM to put upstream of them."""

import socket
import threading
import time
from contextlib import closing, suppress
from hashlib import md5
from itertools import islice

import relay
from relay.demo.sandbox import wait_until
from relay.gateways.ldm import client
from relay.gateways.ldm.connection import Connection
from relay.gateways.ldm.protocol import xdr
from relay.gateways.ldm.protocol.messages import Code, Info, Procedure, ProductClass, Spec, read_class
from relay.gateways.ldm.protocol.sending import Sender, manner_for
from relay.subscriptions.feedtypes import ANY, parse_feedtype

LOOPBACK = "127.0.0.1"
OPEN = ("ALLOW ANY ^127", "ACCEPT ANY .* ^127")


def made(name, data=None, feed="EXP", sequence=0, created=None):
    """A product's header and data."""
    data = name.encode() if data is None else data
    created = round(time.time() if created is None else created, 6)
    signature = md5(name.encode() + data).digest()
    return Info(
        created, signature, b"src.example", parse_feedtype(feed), sequence, name.encode(), len(data)
    ), data


def wanted(feed="ANY", pattern=".*", **more):
    return ProductClass((Spec(parse_feedtype(feed), pattern),), **more)


class Gateway:
    """A site with an [ldm] table."""

    def __init__(self, sandbox, name, *conf, address=None, ldm=(), **settings):
        listen = address or sandbox.free_address()
        self.port = int(listen.rpartition(":")[2])
        self.conf = sandbox.directory / f"{name}.conf"
        self.write(*conf)
        table = {
            "conf": str(self.conf),
            "listen": listen,
            "home": str(sandbox.directory),
            "hostname": f"{name}.example",
        }
        self.table = table | dict(ldm)
        self.site = sandbox.site(name, ldm=self.table, **settings)

    def write(self, *conf):
        self.conf.write_text("".join(f"{line}\n" for line in conf))

    def reload(self, *conf):
        self.write(*conf)
        self.site.reload()

    def listening(self, times=1):
        wait_until(lambda: self.site.log_file.read_text().count("Listening for LDMs") >= times, "the gateway")
        return self

    def status(self):
        return self.site.status().get("workers", {}).get("ldm", {})

    def peers(self):
        return self.status().get("peers", [])

    def refusal(self, reason, text=""):
        """Waits until the latest of a reason has some text."""

        def latest():
            found = self.status().get("refusals", {}).get(reason)
            return found if found and text in found["detail"] else None

        return wait_until(latest, f"a refusal for {reason}: {text}")

    def push(self, *products):
        with client.delivering(LOOPBACK, self.port, ProductClass((Spec(ANY),))) as delivery:
            return [delivery.send(info, [data]) for info, data in products]

    def pull(self, count, product_class, **options):
        with closing(client.products(LOOPBACK, self.port, product_class, patience=20, **options)) as products:
            return [(info, whole(body)) for info, body in islice(products, count)]

    def held(self, patterns="*"):
        return list(relay.subscribe(patterns, site=self.site.directory, since="all", follow=False))

    def await_names(self, names, patterns="*"):
        wait_until(
            lambda: {each.name for each in self.held(patterns)} >= set(names), f"{len(names)} products"
        )
        return self.held(patterns)


def whole(body):
    if isinstance(body, bytes):
        return body
    with body:
        return body.read()


class Upstream:
    """Feeds its `products` as LDM does, without the pause. It narrows requests to its `grants`."""

    def __init__(self, *products, grants="ANY"):
        self.products = list(products)
        self.requests = []
        """The class and `max_hereis` of every FEEDME."""
        self.sent = []
        self._grants = parse_feedtype(grants)
        self._listener = socket.create_server((LOOPBACK, 0))
        self._connections = []
        self.port = self._listener.getsockname()[1]
        self.address = f"{LOOPBACK}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_connected(self):
        return any(connection.socket.fileno() >= 0 for connection in self._connections)

    def hang_up(self):
        for connection in self._connections:
            connection.interrupt()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._connections.append(Connection(self._listener.accept()[0]))
                threading.Thread(target=self._serve, args=self._connections[-1:], daemon=True).start()

    def _serve(self, connection):
        link, granted = connection.link, []

        def on_call(xid, version, procedure, arguments, is_whole):
            assert (version, procedure) == (6, Procedure.FEEDME)
            asked, max_hereis = read_class(arguments), arguments.word()
            self.requests.append((asked, max_hereis))
            specs = tuple(Spec(spec.feedtype & self._grants, spec.pattern) for spec in asked.specs)
            if specs == asked.specs:
                link.reply(xid, xdr.words(Code.OK, 1))
                granted.append((asked, Sender(link, manner_for(max_hereis))))
            else:
                link.reply(xid, xdr.words(Code.RECLASS) + asked._replace(specs=specs, after=None).pack())

        link.on_call = on_call
        with suppress(OSError), closing(connection):
            connection.converse(until=lambda: granted)
            self._feed(connection, *granted[0])

    def _feed(self, connection, asked, sender):
        signatures = [info.signature for info, _ in self.products]
        done = signatures.index(asked.after) + 1 if asked.after in signatures else 0
        while True:
            news = self.products[done:]
            for info, data in news:
                connection.carry_out(sender, sender.send(info, [data]))
                self.sent.append(info.identifier.decode())
            if news:
                sender.ping()
            done += len(news)
            connection.flush(reading=True)
            if connection.wait(0.01):
                connection.receive()
