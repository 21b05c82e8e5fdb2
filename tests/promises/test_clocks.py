"""Clocks that are set by hours, at the moments when something is decided by time."""

import os
import signal

import pytest

from relay import Publisher, limits
from relay.demo.sandbox import wait_until
from relay.trust.invitations import Invitation
from tests.promises.internet import internet

pytestmark = [pytest.mark.long, pytest.mark.timeout(300)]


@pytest.fixture
def net(tmp_path):
    with internet(tmp_path) as net:
        yield net


def publish(site, group, *names, size=10):
    with Publisher(site.directory) as publisher:
        for name in names:
            publisher.publish(group, name, os.urandom(size), created=site.host.time())


def step(member, hours, *, restart):
    if restart:
        member.stop()
    member.host.step(hours)
    if restart:
        member.start()


@pytest.mark.parametrize("hours", [5, -5])
@pytest.mark.parametrize("restart", [False, True])
def test_a_new_reader_that_fails_over_misses_nothing(net, hours, restart):
    """The second relay must go by time to know what the reader has missed."""
    first, second = net.site("first"), net.site("second")
    second.join(first.invite("second", publish="*"))
    net.sandbox.start()
    ticket = first.invite("reader")
    reader = net.reader("reader", Invitation(ticket.ticket, ticket.key, (first.address, second.address)))
    net.partition([reader], [second])
    reader.start()
    publish(first, "wx.steady", "before")
    reader.wait_for("before")
    first.stop(signal.SIGKILL)
    publish(second, "wx.rare", "meanwhile")
    step(second, hours, restart=restart)
    step(reader, -hours, restart=restart)
    publish(second, "wx.rare", "after")
    net.heal()
    reader.wait_for("after")
    assert reader.names() == ["before", "meanwhile", "after"]


@pytest.mark.parametrize("restart", [False, True])
def test_the_spool_is_kept_for_an_absent_reader_when_the_clock_is_set_forward(net, restart):
    site = net.site("site", queue_size=limits.SMALLEST_QUEUE)
    site.start()
    reader = net.reader("reader", site.invite("reader")).start()
    publish(site, "wx.a", "first")
    reader.wait_for("first")
    reader.stop()
    wait_until(lambda: not site.linked(), "the reader to be missed")
    step(site, 5, restart=restart)
    publish(site, "wx.a", *(names := [f"p{number}" for number in range(60)]), size=100_000)
    reader.start().wait_for(names[-1])
    assert reader.names() == ["first", *names]
