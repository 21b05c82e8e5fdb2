"""A scripted news client, and the articles that a site would send."""

import socket
from contextlib import contextmanager

from benchmarks.nntp_gateway import Article
from relay import Publisher, subscribe
from relay.demo.sandbox import wait_until
from relay.gateways.nntp.wire import END
from relay.site.config import load_config
from relay.words import parse_address


class Client:
    def __init__(self, address, source="127.0.0.1"):
        self.socket = socket.create_connection(parse_address(address), 20, (source, 0))
        self.file = self.socket.makefile("rb")
        self.greeting = self.file.readline()

    def say(self, command, text=None):
        command = command if isinstance(command, bytes) else command.encode()
        self.socket.sendall(command + b"\r\n" + (b"" if text is None else text + END))
        return self.file.readline().rstrip().decode()

    def block(self, command):
        assert self.say(command)[0] in "12"
        return b"".join(iter(self.file.readline, END))

    def take(self, article):
        return int(self.say(b"TAKETHIS " + article.message_id, article.text)[:3])

    def ihave(self, article):
        answer = self.say(b"IHAVE " + article.message_id)
        return self.say(article.text + b".") if answer.startswith("335") else answer

    def articles(self, group):
        """All that a newsreader finds in a group."""
        numbers = self.block(f"LISTGROUP {group}").split()
        return [
            Article(self.say(b"STAT " + each).split()[2].encode(), self.block(b"ARTICLE " + each))
            for each in numbers
        ]

    def close(self):
        self.file.close()
        self.socket.close()


@contextmanager
def talking(address, source="127.0.0.1"):
    client = Client(address, source)
    try:
        yield client
    finally:
        client.close()


def gateway(site):
    return site.status()["workers"]["nntp"]


def listening(site):
    return wait_until(lambda: gateway(site).get("listen"), f"the gateway of {site.name} to listen")


@contextmanager
def also_feeding(site, **peer):
    table = load_config(site.site).tables["nntp"]
    site.configure(nntp=table | {"peers": [*table.get("peers", []), peer]})
    try:
        yield
    finally:
        site.configure(nntp=table)


def refusal(site, reason, words):
    def found():
        return words in gateway(site).get("refusals", {}).get(reason, {}).get("detail", "")

    wait_until(found, f"{site.name} to report {reason}: {words}", 10)


def publish(site, group, *bundles):
    """Each argument is the products of one bundle, by name. Returns all the group's articles."""
    with Publisher(site.directory) as publisher:
        for products in bundles:
            for name, data in products.items():
                publisher._add(group, name, data, (None, None, None))  # `send` lets the first go alone.
            publisher.flush()
    with talking(listening(site)) as client:
        return client.articles(group)


def products(site, patterns):
    with subscribe(patterns, site=site.directory, since="all", follow=False) as found:
        return list(found)


def arrived(site, group, count):
    wait_until(
        lambda: len(products(site, group)) >= count, f"{count} products at {site.name}", 15, interval=0.05
    )
    return products(site, group)


def unsealed(message_id, groups, subject="A notice", body=b"Hello\r\n", extra=""):
    head = (
        f"Path: far.test!not-for-mail\r\nFrom: someone@far.test\r\nNewsgroups: {groups}\r\n"
        f"Subject: {subject}\r\nDate: Wed, 01 Jan 2025 00:00:00 +0000\r\n"
        f"Message-ID: {message_id}\r\n{extra}\r\n"
    )
    return Article(message_id.encode(), head.encode() + body)
