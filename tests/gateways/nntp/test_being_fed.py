"""What a site makes of the articles that it is sent."""

import os
import signal
import time
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.nntp_gateway import Article, stream_to
from relay import Publisher
from relay.codec.records import pack
from relay.demo.sandbox import wait_until
from relay.gateways.nntp import articles, letters
from relay.product import content_digest
from tests.cli.harness import relay
from tests.gateways.nntp.news import (
    arrived,
    gateway,
    listening,
    products,
    publish,
    refusal,
    talking,
    unsealed,
)


def letter_of(article):
    return articles.letter_in(articles.parse_article(article.text).body)


def rewritten(article, label, data):
    """An article that is consistent in itself, as a careful forger would make it."""
    letter = letters.Letter(label, pack(label), data)
    message_id = letters.message_id(label, letter.packed)
    head = article.text.partition(b"\r\n\r\n")[0].replace(article.message_id, message_id)
    return Article(message_id, head + b"\r\n\r\n" + articles.body_of(letter))


def forged(article, data):
    label = letter_of(article).label
    digest = content_digest(label.group.encode(), label.name, data)
    return rewritten(article, replace(label, size=len(data), hashes=digest), data)


def test_no_forgery_enters_or_shadows(pair, group):
    first, second = publish(pair.origin, group, {"a": b"Tornado", "b": b"Hail"})
    label, _, data = letter_of(first)
    seal = label.sealing.seal[:5] + bytes([label.sealing.seal[5] ^ 1]) + label.sealing.seal[6:]
    resealed = replace(label, tag=letters.short_hash(seal), sealing=replace(label.sealing, seal=seal))
    with talking(pair.port) as client:
        for article, words in [
            (first._replace(text=first.text.replace(b"|Tornado|", b"|Sunbeam|")), "damaged"),
            (first._replace(text=forged(first, b"Calm").text), "Message-ID"),
            (first._replace(text=unsealed("<x@y>", "notes.x").text), "no label"),
            (forged(first, b"Calm"), "not what its seal lists"),
            (rewritten(first, resealed, data), "is not origin's"),
            (rewritten(first, replace(label, created=5.0), data), "not what its seal lists"),
        ]:
            answer = client.ihave(article)
            assert answer.startswith("437") and words in answer
        assert client.take(forged(second, b"Early, so it cannot be judged yet")) == 239
        assert (
            client.take(rewritten(first, replace(label, sealing=replace(label.sealing, absent=[1])), data))
            == 239
        )
        assert client.take(forged(second, b"Calm")) == 439
        assert [client.ihave(each)[:3] for each in (first, second)] == ["235", "235"]
    assert [(each.data, each.late) for each in arrived(pair.far, group, 2)] == [
        (b"Tornado", False),
        (b"Hail", False),
    ]


@pytest.mark.parametrize(("where", "words"), [("shut.x", "accept"), ("barred", "publish")])
def test_the_gateways_own_patterns_hold(pair, where, words):
    with talking(pair.port) as client:
        answer = client.ihave(publish(pair.origin, where, {"a": b""})[0])
    assert answer.startswith("437") and words in answer


def test_strangers_and_revoked_origins_are_refused(pair):
    guest = pair.sandbox.site("guest")
    guest.configure(nntp={"listen": pair.sandbox.free_address()})
    guest.start()
    [stranger] = publish(guest, "guest.own", {"a": b""})
    guest.join(pair.far.invite("guest", publish="guest.*", may_export=True), peers=[])
    before, after, rest = publish(guest, "guest.x", {"before": b""}, {"after": b"", "rest": b""})
    with talking(pair.port) as client:
        assert "(stranger)" in client.ihave(stranger)
        assert client.take(before) == 239
        arrived(pair.far, "guest.x", 1)
        relay("revoke", "guest", site=pair.far)
        assert "(revoked)" in client.ihave(after)
        assert "(revoked)" in client.ihave(rest)
    guest.stop()


def test_unsealed_articles_need_trust(pair):
    notice = unsealed("<1@far.test>", "other,Notes.Campus", "=?utf-8?q?caf=C3=A9?=", b"one\r\n..two\r\n")
    with talking(pair.port) as client:
        assert [client.take(notice), client.take(notice)] == [239, 239]
        assert "not trusted" in client.ihave(unsealed("<2@far.test>", "other"))
        assert "control" in client.ihave(
            unsealed("<3@far.test>", "notes.campus", extra="Control: cancel <1@x>\r\n")
        )
        assert client.take(unsealed("<4@far.test>", "notes.campus", body=b"x" * 9_000_000 + b"\r\n")) == 439
    [product] = arrived(pair.leaf, "notes.campus", 1)
    assert (product.group, product.name, product.data) == ("notes.campus", "café", b"one\n.two\n")
    assert (product.origin, product.created) == ("far", 1735689600)
    assert product.attributes["news-path"] == "open.test!far.test"
    assert len(products(pair.far, "notes.campus,other")) == 1


def test_an_article_for_too_many_groups_is_refused_whole(pair, group):
    groups = [f"notes.{group}.g{number}" for number in range(17)]
    with talking(pair.port) as client:
        assert "the limit is 16" in client.ihave(unsealed("<1@far.test>", ",".join(groups)))
        assert products(pair.far, f"notes.{group}.*") == []
        assert client.take(unsealed("<2@far.test>", ",".join(groups[:16]))) == 239
    assert [each.group for each in products(pair.far, f"notes.{group}.*")] == groups[:16]


def trusting_site(sandbox, **settings):
    site, peers = sandbox.site("trusting"), [{"address": "localhost", "trust": "*"}]
    site.join(sandbox.site("origin").invite("trusting", publish="notes"), peers=[])
    site.configure(nntp={"listen": sandbox.free_address(), "peers": peers}, **settings)
    site.start()
    return site


def test_a_group_without_the_right_is_refused_for_good_and_the_others_are_served(sandbox):
    with talking(listening(site := trusting_site(sandbox))) as client:
        answer = client.ihave(unsealed("<1@far.test>", "other,notes"))
    assert answer.startswith("437") and answer.count("no-right") == 1
    assert [product.group for product in products(site, "notes,other")] == ["notes"]


def test_a_shadow_takes_unsealed_articles(sandbox):
    shadow = trusting_site(sandbox, shadow=True)
    assert stream_to(listening(shadow), [unsealed("<1@far.test>", "notes", "kept")]) == [239]
    assert [product.name for product in products(shadow, "notes")] == ["kept"]


@pytest.mark.parametrize("subject", ["=?é?q?x?=", "=?a\0b?q?x?=", "=?hex?q?zz?=", "=?utf-8?b?x?=", ""])
def test_no_subject_or_date_does_harm(pair, group, subject):
    article = unsealed("<1@far.test>", f"notes.{group}", subject, extra="Date: 1 Jan 2999 00:00 +0000\r\n")
    assert stream_to(pair.port, [article]) == [239]
    [product] = products(pair.far, f"notes.{group}")
    assert product.name == subject and product.created <= time.time()


def test_peers_are_known_by_address_and_password(pair, group):
    [article] = publish(pair.origin, group, {"a": b""})
    with talking(pair.port, "127.0.0.3") as stranger:
        assert stranger.say("MODE STREAM").startswith("502")
        assert stranger.take(article) == 502
        assert stranger.file.readline() == b""
    with talking(pair.port, "127.0.0.2") as client:
        assert client.ihave(article).startswith("480")
        client.say("AUTHINFO USER relay")
        assert client.say("AUTHINFO PASS open barley").startswith("481")
        client.say("authinfo user relay")
        assert client.say("authinfo pass open sesame").startswith("281")
        assert client.say("CHECK <unsealed@far.test>").startswith("438")
        assert client.ihave(article).startswith("235")
    refusal(pair.far, "impostor", "127.0.0.2")
    assert "barley" not in pair.far.log_file.read_text()


def test_what_was_answered_survives_a_kill(pair, group):
    data = Random(2).randbytes(2_500_000)
    with Publisher(pair.origin.directory) as publisher:
        publisher.publish(group, "large", data)
    sent = publish(pair.origin, group, {"a": b"1", "b": b"2"})
    assert stream_to(pair.port, [*sent[:2], sent[-1]]) == [239] * 3
    os.kill(gateway(pair.far)["pid"], signal.SIGKILL)
    pair.far.stop(signal.SIGKILL)
    pair.far.start()
    listening(pair.far)
    stream_to(pair.port, sent[2:-1])
    assert [each.data for each in arrived(pair.far, group, 3)] == [data, b"1", b"2"]
    wait_until(lambda: "leaf" in pair.far.linked(), "the leaf to come back")
