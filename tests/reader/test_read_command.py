import os
import resource
import signal
import threading
import time
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from unittest.mock import patch

import pytest

from relay import Publisher, limits, subscribe
from relay.api import reader_for
from relay.consumer import Products
from relay.errors import Reason, Refusal
from relay.queue.state import State
from relay.reader import reader as reader_module
from relay.reader.inbox import Inbox
from relay.subscriptions.parsing import load_subscription
from tests.cli.harness import chain, files_in, insert, relay, rows, start_reader


def publish(site, group, contents):
    with Publisher(site.directory) as publisher:
        for name, data in contents.items():
            publisher.send(group, name, data)


def read_once(invitation, *options):
    return [row["name"] for row in rows("read", str(invitation), *options, "--once")]


def test_once_resumes_where_it_stopped(hub, group, tmp_path):
    arguments = (hub.invite("reader"), group, "--to", tmp_path / "data")
    assert read_once(*arguments) == []
    contents = {"small": b"1", "empty": b"", "large": os.urandom(900_000)}
    publish(hub, group, contents)
    assert read_once(*arguments) == list(contents)
    assert files_in(tmp_path / "data") == {f"{group}/{name}": data for name, data in contents.items()}

    (tmp_path / "data" / group / "small").unlink()
    publish(hub, group, {"new": b"2"})
    assert read_once(*arguments) == ["new"]
    assert read_once(*arguments) == []


def test_since(hub, group, tmp_path):
    invitation = hub.invite("reader")
    publish(hub, group, {"earlier": b"1"})
    assert read_once(invitation, group, "--since", "now", "--to", tmp_path / "data") == []
    publish(hub, group, {"later": b"2"})
    assert read_once(invitation, group, "--since", "now", "--to", tmp_path / "data") == ["later"]
    assert read_once(invitation, group, "--since", "all", "--to", tmp_path / "data") == ["earlier"]
    assert read_once(invitation, group, "--since", "10m") == ["earlier", "later"]


def test_a_wider_subscription_in_the_same_directory(hub, group, tmp_path):
    invitation = hub.invite("reader")
    for part in "ab":
        publish(hub, f"{group}.{part}", {part: b""})
    assert read_once(invitation, f"{group}.a", "--to", tmp_path / "data") == ["a"]
    assert read_once(invitation, f"{group}.*", "--to", tmp_path / "data") == ["b"]


def test_awkward_names_stay_in_the_directory_and_off_the_terminal(hub, group, tmp_path):
    names = [
        "../../up",
        str(tmp_path / "absolute"),
        "a\0b",
        "\udcff",
        "x" * 5000,
        "a",
        "a/b",
        "\x1b[2J\n",
        "",
    ]
    publish(hub, group, {name: bytes([number]) for number, name in enumerate(names)})
    output = relay("read", str(hub.invite("reader")), group, "--once", "--to", tmp_path / "in/data").stdout
    assert (output.count(b"\n"), output.count(b"\x1b")) == (len(names), 0)
    assert sorted(files_in(tmp_path / "in/data").values()) == [bytes([each]) for each in range(len(names))]
    assert os.listdir(tmp_path) == ["in"]


def test_ctrl_c_and_sigterm_mid_stream_repeat_nothing(hub, group, sandbox):
    contents = {f"{number:04}": b"%d" % number for number in range(4000)}
    publish(hub, group, contents)
    reader = start_reader(sandbox, hub.invite("reader"), group)
    listed = 0
    for how in signal.SIGINT, signal.SIGTERM:
        reader.wait_for(listed + 1)
        assert reader.stop(how) == 0
        listed = len(reader.rows())
        # However far it got, the next run has something to show that it is under way.
        contents[how.name] = b""
        publish(hub, group, {how.name: b""})
        reader.start()
    reader.wait_for(len(contents))
    assert reader.names() == list(contents)


def test_two_readers_cannot_share_a_directory(hub, group, sandbox):
    invitation = hub.invite("reader")
    reader = start_reader(sandbox, invitation, group)
    reader.wait_until_it_says("linked to hub")
    assert "Another reader" in relay("read", str(invitation), "--to", reader.folder, ok=False).said


def test_damaged_state_names_the_fix(hub, group, tmp_path):
    (tmp_path / ".relay").mkdir()
    (tmp_path / ".relay/state.db").write_bytes(b"rubbish" * 1000)
    assert "Delete" in relay("read", str(hub.invite("reader")), group, "--to", tmp_path, ok=False).said


def test_a_full_disk_stops_it_with_a_sentence_and_loses_nothing(hub, group, tmp_path):
    def limit_file_sizes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    arguments = (str(hub.invite("reader")), group, "--to", tmp_path / "data")
    assert read_once(*arguments) == []
    publish(hub, group, {"large": bytes(2_000_000)})
    assert "Make room" in relay("read", *arguments, preexec_fn=limit_file_sizes, ok=False).said
    assert read_once(*arguments) == ["large"]


def test_it_has_not_caught_up_while_its_link_keeps_breaking_in_mid_product(hub, group, monkeypatch):
    put_chunk, heals_at = Inbox.put_chunk, time.monotonic() + 2 * limits.SLOW_SUPPLIER

    def break_the_link(inbox, columns, number, chunk):
        if number == 2 and time.monotonic() < heals_at:
            raise Refusal(Reason.LEAVING, "the link breaks")
        put_chunk(inbox, columns, number, chunk)

    monkeypatch.setattr(Inbox, "put_chunk", break_the_link)
    publish(hub, group, {"large": bytes(1_000_000)})
    products = subscribe(group, invitation=str(hub.invite("reader")), follow=False)
    assert [product.name for product in products] == ["large"]


@pytest.fixture
def relays(sandbox):
    """Two linked relays, and a reader that was invited by the first and has read a product there."""
    second, first = chain(sandbox, "second", "first")
    invitation = first.invite("reader")
    reader = start_reader(sandbox, invitation)
    insert(second, "wx", "one", b"1")
    reader.wait_for(1)
    assert reader.rows()[0]["path"] == ["second", "first", "reader"]
    return first, second, invitation, reader


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_failing_over_to_another_relay(relays, how):
    first, second, _, reader = relays
    first.process.send_signal(how)
    insert(second, "wx", "two", b"2")
    reader.wait_for(2)
    assert reader.names() == ["one", "two"]


@pytest.mark.parametrize("away", [0, limits.DAY])
def test_a_restart_while_the_first_relay_is_down(relays, away):
    first, second, invitation, reader = relays
    reader.stop(signal.SIGTERM)
    first.stop(signal.SIGKILL)
    with closing(State(reader.folder / ".relay/state.db")) as state:
        network = invitation.ticket.network
        for site, (signed, heard) in state.recall(network, "presence").items():
            state.remember(network, "presence", site, (signed, heard - away))
        state.checkpoint(lambda: None).result()

    insert(second, "wx", "two", b"2")
    assert read_once(invitation, "--to", reader.folder) == ["two"]


def test_an_interrupted_close_still_saves_its_place(hub, group, tmp_path, monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    def closing_state(state, close=State.close):
        closing.set()
        close(state)

    publish(hub, group, {"only": b""})
    monkeypatch.setattr(reader_module, "_CHECKPOINT_INTERVAL", 100)
    reader = reader_for(str(hub.invite("reader")), load_subscription(group), 0.0, latest=False, patient=False)
    start = partial(reader, directory=tmp_path)
    closing = threading.Event()
    with patch.object(State, "close", closing_state):
        products = Products(start(sync=closing.wait), follow=True)
        assert next(products).name == "only"
        monkeypatch.setattr(Future, "result", interrupt)
        with pytest.raises(KeyboardInterrupt):
            products.close()
    assert list(Products(start(), follow=False)) == []
