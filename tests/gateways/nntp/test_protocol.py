"""The logic that does no I/O."""

from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.nntp import articles
from relay.gateways.nntp.offering import Offering, Outcome
from relay.gateways.nntp.session import Arrival, Session
from relay.gateways.nntp.setup import parse
from relay.site.config import parse_config


def peer(**settings):
    return parse({"peers": [{"address": "news.test", "send": "*", "trust": "*"} | settings]}, Path()).peers[0]


def session():
    host = SimpleNamespace(peers=[peer()], is_full=False, is_known=lambda *_: False, read=lambda *_: None)
    return Session(host, lambda *_: None)


def steps(stream, cuts=()):
    bounds, server = [0, *sorted(cuts), len(stream)], session()
    found = [step for start, end in pairwise(bounds) for step in server.receive(stream[start:end])]
    return [str(step.text) if isinstance(step, Arrival) else step for step in found]


FRAGMENTS = [
    b"TAKETHIS <a@b>\r\n",
    b"ihave <a@b>\r\n",
    b"CHECK <a@b>\r\n",
    b"mode stream\n",
    b"\r\n",
    b".",
    b".\r\n",
]
FRAGMENTS += [b"..x\r\n", b"\n", b"y" * 30, b"QUIT\r\n"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map(b"".join), st.sets(st.integers(0, 300)))
def test_a_server_gives_the_same_steps_however_the_stream_is_cut(stream, cuts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "NNTP_ARTICLE_BYTES", 40)
        patch.setattr(limits, "NNTP_LINE_BYTES", 64)
        assert steps(stream) == steps(stream, cuts) == steps(stream, range(len(stream)))


def test_dots_are_undone_and_an_article_is_never_taken_for_commands():
    assert steps(b"TAKETHIS <a@b>\r\n..\r\nQUIT\r\n..x\r\n.\r\n") == [str(b".\r\nQUIT\r\n.x\r\n")]
    assert steps(b"TAKETHIS nonsense\r\nCHECK <a@b>\r\n") == [b"501 Syntax error\r\n"]


@pytest.mark.parametrize("line", [b"x" * 3000, b"POST / HTTP/1.1\r\nCHECK <a@b>\r\n"])
def test_a_long_line_or_a_browser_ends_the_session(line):
    assert [step[:3] for step in steps(line)] == [b"400"]


def test_a_passing_fault_is_never_answered_as_a_refusal():
    full = Refusal(Reason.DISK, "full")
    codes = [
        session().answer(Arrival(peer(), b"<a@b>", streamed, b""), full)[:3] for streamed in (True, False)
    ]
    assert codes == [b"400", b"436"]


def offer(name):
    return SimpleNamespace(message_id=b"<%b@x>" % name, head=lambda: b"H: h\r\n", body=lambda: name + b"\r\n")


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_a_client_streams_and_retries_however_the_answers_are_cut(step):
    fates = []
    client = Offering(peer(password="pw"), lambda each, outcome, _: fates.append((each.message_id, outcome)))
    client.unoffered.extend(map(offer, [b"a", b"b", b"c"]))
    for now, answers, expected in [
        (0, b"200 hi\r\n", b"AUTHINFO USER relay\r\n"),
        (0, b"381 more\r\n", b"AUTHINFO PASS pw\r\n"),
        (0, b"281 ok\r\n", b"MODE STREAM\r\n"),
        (0, b"203 ok\r\n", b"CHECK <a@x>\r\nCHECK <b@x>\r\nCHECK <c@x>\r\n"),
        (0, b"238 <a@x>\r\n431 <b@x>\r\n438 <c@x>\r\n", b"TAKETHIS <a@x>\r\nH: h\r\n\r\na\r\n.\r\n"),
        (5, b"439 <a@x>\r\n", b"CHECK <b@x>\r\n"),
    ]:
        for start in range(0, len(answers), step):
            client.receive(answers[start : start + step], now)
        assert client.take(now) == expected
    assert fates == [(b"<c@x>", Outcome.KNOWN), (b"<a@x>", Outcome.REFUSED)]
    with pytest.raises(Refusal):
        client.receive(b"438 <other@x>\r\n", 5)
    assert len(fates) == 2


def test_what_was_put_off_is_offered_again_in_its_order():
    client = Offering(peer(), None)
    client.unoffered.extend(map(offer, [b"a", b"b"]))
    client.receive(b"200 hi\r\n203 ok\r\n", 0)
    offers = client.take(0).removeprefix(b"MODE STREAM\r\n")
    client.receive(b"431 <a@x>\r\n431 <b@x>\r\n", 0)
    assert client.take(5) == offers == b"CHECK <a@x>\r\nCHECK <b@x>\r\n"


@pytest.mark.parametrize(("streaming", "answer"), [(True, b"203 ok\r\n"), (False, b"500 what?\r\n")])
def test_an_idle_feed_is_kept_alive_and_must_answer(streaming, answer):
    client = Offering(peer(streaming=streaming), None)
    client.receive(b"200 hi\r\n" + answer * streaming, 0)
    client.take(0)
    for now in (100, 200):
        assert (client.take(now - 90), client.awaits_answer) == (b"", False)
        assert (client.take(now), client.awaits_answer) == (b"MODE STREAM\r\n", True)
        client.unoffered.extend([offer(b"a")] * (now == 200))
        assert client.take(now) == b""
        client.receive(answer, now)
    assert client.take(200).endswith(b" <a@x>\r\n")


def test_ihave_passes_over_what_cannot_be_read():
    def gone():
        raise Refusal(Reason.GAP, "it has left the queue")

    fates = []
    client = Offering(peer(streaming=False), lambda _, outcome, __: fates.append(outcome))
    client.unoffered.extend(map(offer, [b"a", b"b"]))
    client.unoffered[0].body = gone
    client.receive(b"200 hi\r\n", 0)
    assert (client.take(0), fates) == (b"IHAVE <b@x>\r\n", [Outcome.UNREADABLE])
    client.receive(b"335 go\r\n", 0)
    assert client.take(0) == b"H: h\r\n\r\nb\r\n.\r\n"


def test_a_password_that_is_echoed_is_not_repeated():
    with pytest.raises(Refusal) as caught:
        Offering(peer(password="hunter2"), None).receive(b"502 hunter2 is wrong\r\n", 0)
    assert "hunter2" not in str(caught.value) + repr(peer(password="hunter2"))


def test_a_path_is_read_as_servers_write_it():
    article = articles.parse_article(b"PATH: A.test!!b.test!.POSTED.x!\r\n\tc.test!not-for-mail\r\n\r\n")
    assert article.path == "a.test!b.test!c.test"


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('listen = "a b"', ":2: listen"),
        ('read = "!wx.*"', "selects nothing"),
        ('path_name = "a!b"', "Path"),
        ('reorder_wait = "1h"', "at most"),
        ('[[nntp.peers]]\naddress = "x.test"', "does nothing"),
        ('[[nntp.peers]]\naddress = "x.test"\nsend = "*"\nmax_article = "1KB"', ":5: max_article"),
        ('[[nntp.peers]]\naddress = "x.test"\nsend = "*"\npassword = "a\\nsecret"', ":5: password"),
        ('[[nntp.peers]]\naddress = "x.test"\nacept = "*"', "Did you mean accept?"),
        ('listen = "none"\n[[nntp.peers]]\naddress = "x.test"\naccept = "*"', "does not listen"),
        ('[[nntp.peers]]\naddress = "x.test"\nsend = "*"\n' * 2, "Two peers"),
    ],
)
def test_a_mistake_names_its_line_and_fix(lines, words):
    with pytest.raises(RelayError) as caught:
        parse_config(f"[nntp]\n{lines}", Path("relay.toml"))
    assert words in str(caught.value) and "secret" not in str(caught.value)


def test_the_defaults_stay_on_this_machine():
    setup = parse({}, Path())
    assert (setup.listen[0], setup.newsreaders.text, setup.peers) == ("127.0.0.1", "", ())
