"""What leaves a site: to a peer that it feeds, and to newsreaders."""

import os
import resource
import signal
import socket
import sqlite3
from contextlib import ExitStack, closing
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.nntp_gateway import Sink, stream_to
from relay import Publisher
from relay.demo.sandbox import wait_until
from relay.gateways.nntp.listener import Listener, _Connection
from relay.gateways.nntp.setup import parse
from relay.gateways.nntp.wire import END
from relay.words import parse_address
from tests.gateways.nntp.news import (
    also_feeding,
    arrived,
    gateway,
    listening,
    products,
    publish,
    refusal,
    talking,
)
from tests.gateways.nntp.test_being_fed import letter_of
from tests.users import connect_as_nobody


class Peer:
    """One connection from a feeding site, answered by hand."""

    def __init__(self, port):
        self.socket = port.accept()[0]
        self.socket.settimeout(20)
        self.file = self.socket.makefile("rb")
        self.socket.sendall(b"200 hello\r\n")
        assert self.file.readline() == b"MODE STREAM\r\n"
        self.socket.sendall(b"203 go\r\n")

    def offered(self):
        command, message_id = self.file.readline().split()
        assert command == b"CHECK"
        return message_id

    def close(self):
        self.file.close()
        self.socket.close()


def test_the_cursor_moves_only_on_answers_and_numbers_last(sandbox):
    site, address = sandbox.site("site", queue_size="4MB", spool_size="4MB"), sandbox.free_address()
    table = {"listen": sandbox.free_address(), "read": "wx.*", "peers": [{"address": address, "send": "*"}]}
    port = socket.create_server(parse_address(address))
    port.settimeout(20)
    site.configure(nntp=table)
    site.start()
    with Publisher(site.directory) as publisher:
        publisher.publish("private", "not read by the gateway", b"")
    sent = publish(site, "wx.a", {"1": b""}, {"2": b""}, {"3": b""})
    ids = [each.message_id for each in sent]
    with port:
        with closing(Peer(port)) as peer:
            assert [peer.offered() for _ in ids] == ids
            peer.socket.sendall(b"438 %b\r\n238 %b\r\n" % (ids[0], ids[1]))
            assert peer.file.readline() == b"TAKETHIS %b\r\n" % ids[1]
            assert b"".join(iter(peer.file.readline, END)) == sent[1].text
        with closing(Peer(port)) as peer:
            assert peer.offered() == ids[1]
            site.stop()
        site.start()
        with closing(Peer(port)) as peer:
            assert [peer.offered(), peer.offered()] == ids[1:]
            site.configure(nntp=table | {"newsreaders": "wx.*"})
            [*_, fourth] = publish(site, "wx.a", {"4": b""})
            assert peer.offered() == fourth.message_id

    site.configure(nntp=table | {"peers": []})
    with talking(listening(site)) as reader:
        assert reader.articles("wx.a") == [*sent, fourth]
        assert reader.say("GROUP private").startswith("411")
        with Publisher(site.directory) as publisher:
            publisher.publish("wx.b", "1", bytes(3_000_000))
            publisher.publish("wx.b", "2", bytes(3_000_000))
        assert reader.say("GROUP wx.a") == "211 0 5 4 wx.a"
        assert reader.say(b"STAT " + ids[0]).startswith("430")
        publish(site, "wx.a", {"5": b""})
        assert reader.say("GROUP wx.a") == "211 1 5 5 wx.a"
    with Publisher(site.directory) as publisher:
        for number in range(60):
            publisher.send("wx.c", str(number), bytes(200_000))
    with socket.create_server(parse_address(address)) as port:
        port.settimeout(20)
        site.configure(nntp=table)
        with closing(Peer(port)):
            refusal(site, "gap", "feeding 127.0.0.1")
    site.stop(signal.SIGTERM)

    with closing(sqlite3.connect(site.directory / "nntp/numbers.db")) as database, database:
        database.execute(
            "insert into _sqlite_migrations (migration_set, name) values ('nntp-numbers', 'later')"
        )
    site.start()
    assert "newer relay" in wait_until(lambda: gateway(site)["problem"], "the gateway to refuse the file")
    site.stop()


def test_nothing_is_spooled_or_reported_lost_for_the_sake_of_numbers(sandbox):
    site = sandbox.site("site", queue_size="4MB", spool_size="1MB")
    site.configure(nntp={"listen": sandbox.free_address()})
    site.start()
    publish(site, "wx.a", {"early": b""})
    os.kill(pid := gateway(site)["pid"], signal.SIGSTOP)
    try:
        with Publisher(site.directory) as publisher:
            for number in range(40):
                publisher.send("wx.b", str(number), bytes(200_000))
    finally:
        os.kill(pid, signal.SIGCONT)
    assert len(publish(site, "wx.a", {"late": b""})) == 1
    assert not list(site.directory.glob("spool/*/*"))
    site.stop()
    assert "WARNING" not in site.log_file.read_text()


def test_nothing_leaves_without_the_right_to_export(pair):
    with Publisher(pair.far.directory) as publisher:
        publisher.publish("notes.kept", "name", b"data")
    wait_until(lambda: products(pair.leaf, "notes.kept"), "the product to reach the leaf")
    address = pair.sandbox.free_address()
    with socket.create_server(parse_address(address)) as port:
        pair.leaf.configure(
            nntp={"listen": pair.sandbox.free_address(), "peers": [{"address": address, "send": "*"}]}
        )
        with Publisher(pair.leaf.directory, network="leaf") as publisher:
            own = publisher.publish("own", "name", b"data")
        with closing(Peer(port)) as peer, talking(listening(pair.leaf)) as reader:
            assert own.id.encode() in peer.offered()
            assert reader.block("LIST") == b"own 1 1 n\r\n"
    refusal(pair.leaf, "no-right", "--may-export")


def test_a_peer_that_hangs_up_on_every_article_is_not_called_up_again_and_again(pair, group):
    address = pair.sandbox.free_address()
    publish(pair.origin, group, {"a": b""})
    port = socket.create_server(parse_address(address))
    port.settimeout(20)
    with port, also_feeding(pair.origin, address=address, path_name="moody.test", send=group):
        for _ in range(2):
            with closing(Peer(port)) as peer:
                peer.offered()
                peer.socket.sendall(b"400 throttled\r\n")
        with closing(Peer(port)) as peer:
            peer.socket.sendall(b"438 %b\r\n" % peer.offered())
            wait_until(lambda: gateway(pair.origin)["peers"][0]["state"] == "up", "the peer to be up")
            wait_until(lambda: pair.origin.log_file.read_text().count(": feeding moody") > 1, "the log")
            assert pair.origin.log_file.read_text().count("feeding moody.test") == 3


def test_on_a_full_disk_peers_are_told_to_wait_and_feeding_goes_on(pair, group):
    [article], sink = publish(pair.origin, group, {"a": b"1"}), Sink(address := pair.sandbox.free_address())
    with also_feeding(pair.far, address=address, send=f"notes.{group}"):
        wait_until(lambda: gateway(pair.far)["peers"][0]["state"] == "up", "the sink to be dialled")
        pid = gateway(pair.far)["pid"]
        usual = resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        with talking(pair.port) as client, Publisher(pair.far.directory, network="origin") as publisher:
            assert (client.ihave(article)[:3], client.take(article)) == ("436", 400)
            publisher.publish(f"notes.{group}", "first", b"")
            sink.released.set()
            wait_until(lambda: "cannot save the place" in pair.far.log_file.read_text(), "the report")
            publisher.publish(f"notes.{group}", "second", b"")
            sink.seconds_for(2)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
        assert stream_to(pair.port, [article]) == [239]
        assert [each.data for each in arrived(pair.far, group, 1)] == [b"1"]
        with talking(pair.port) as reader:
            assert reader.say(f"GROUP notes.{group}").startswith("211 2 1 2")
        assert gateway(pair.far)["pid"] == pid


def test_ipv6(pair, group):
    if (
        not Path("/proc/net/if_inet6").exists()
        or "0" * 31 + "1" not in Path("/proc/net/if_inet6").read_text()
    ):
        pytest.skip("there is no IPv6 here")
    address = pair.sandbox.free_address().replace("127.0.0.1", "[::1]")
    pair.leaf.configure(nntp={"listen": address, "peers": [{"address": "[::1]", "accept": group}]})
    with also_feeding(pair.origin, address=address, send=group):
        publish(pair.origin, group, {"a": b"1"})
        assert [each.path for each in arrived(pair.leaf, group, 1)] == [("origin", "leaf")]


def test_newsreaders_elsewhere_see_only_what_is_granted():
    def seen_from(address, is_own_user=False, **table):
        listener = Listener(parse(table, Path()), None, SimpleNamespace(is_known=None), None, None)
        connection = _Connection(listener, None, ip_address(address))
        connection.is_own_user = is_own_user
        return not listener._objection(connection) and [g for g in ("a", "b", "c") if connection._may_see(g)]

    assert seen_from("192.0.2.1") is False
    assert seen_from("192.0.2.1", read="a,b", newsreaders="b,c") == ["b"]
    assert seen_from("192.0.2.1", peers=[{"address": "192.0.2.1", "accept": "*"}]) == []
    assert seen_from("::1", is_own_user=True, read="a,b") == ["a", "b"]


def test_another_user_of_the_machine_is_no_newsreader(pair):
    with connect_as_nobody(listening(pair.origin)) as connection:
        assert connection.recv(3) == b"502"


def test_a_newsreaders_commands(pair, group):
    sent = publish(pair.origin, group, {"a": b"1", "b": b"2"}, {"c": b"3"})
    first, second, third = (each.message_id.decode() for each in sent)
    with talking(listening(pair.origin)) as reader:
        for command, expected in [
            ("NEXT", "412"),
            (f"group {group.upper()}", f"211 3 1 3 {group}"),
            ("LAST", "422"),
            ("NEXT", f"223 2 {second}"),
            ("NEXT", f"223 3 {third}"),
            ("NEXT", "421"),
            ("LAST", f"223 2 {second}"),
            (f"STAT {first}", f"223 0 {first}"),
            ("STAT", f"223 2 {second}"),
            ("ARTICLE 4", "423"),
            ("ARTICLE 1-2", "501"),
            ("OVER 9999999999999999999999", "501"),
            ("LIST ACTIVE [", "501"),
            ("LIST MOTD", "503"),
            ("POST", "440"),
            ("IHAVE <a@b>", "502"),
            ("XYZZY", "500"),
        ]:
            assert reader.say(command).startswith(expected), command
        assert reader.block("HEAD 1") + b"\r\n" + reader.block("BODY") == sent[0].text
        assert reader.block("XHDR subject 2-") == b'2 "b"\r\n3 "c"\r\n'
        assert reader.block(f"HDR Newsgroups {third}") == f"0 {group}\r\n".encode()
        assert reader.block(f"LIST COUNTS {group}") == f"{group} 3 1 3 n\r\n".encode()
        assert group.encode() in reader.block("NEWGROUPS 20200101 000000 GMT")
        assert b"READER" in reader.block("CAPABILITIES")


def test_connections_are_bounded(pair):
    with ExitStack() as stack:
        port = listening(pair.origin)
        greetings = [stack.enter_context(talking(port, "127.0.0.9")).greeting[:3] for _ in range(33)]
    assert greetings == [b"201"] * 32 + [b"400"]


def test_a_duplicate_leaves_as_a_bare_seal_so_that_its_number_is_no_gap(pair):
    with Publisher(pair.far.directory, network="origin") as publisher:
        publisher.publish("notes.twice", "name", b"data")
    stream_to(pair.port, publish(pair.origin, "notes.twice", {"name": b"data"}))
    sink = Sink(address := pair.sandbox.free_address())
    with also_feeding(pair.far, address=address, send="notes.twice"):
        sink.seconds_for(2)
    labels = [letter_of(each).label for each in sink.articles]
    assert [(bool(each.hashes), each.sealing.absent) for each in labels] == [(True, []), (False, [0])]
    assert b"!origin.test!not-for-mail" in sink.articles[1].text
    assert stream_to(pair.port, sink.articles) == [239, 239]
    assert len(products(pair.far, "notes.twice")) == 1
