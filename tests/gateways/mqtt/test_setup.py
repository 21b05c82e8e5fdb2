import sqlite3
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.errors import RelayError
from relay.gateways.mqtt import topics
from relay.gateways.mqtt.state import State
from relay.product import decode_name, parse_group
from relay.site.config import parse_config
from relay.subscriptions.patterns import parse_patterns

BROKER = '[[mqtt.brokers]]\nurl = "mqtt://127.0.0.1"\n'
FEED = '[[mqtt.brokers.wis2_receive]]\ntopic = "a/#"\ngroup = "g"\n'
GROUPS = st.lists(st.text("ab2_+-", min_size=1, max_size=4), min_size=1, max_size=4).map(".".join)


def parse(text, directory):
    return parse_config(text, directory / "relay.toml").setups["mqtt"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[mqtt]\nurl = "mqtt://x"', ":2: url applies to one broker"),
        ("[mqtt]", ":1: The MQTT bridge has 0 brokers"),
        ('[[mqtt.brokers]]\nsend = "*"', "missing required field `url`"),
        (BROKER, ":2: Nothing crosses"),
        (f'{BROKER}send = "*"\n{BROKER}send = "*"', ":5: Two brokers are called 127.0.0.1-1883"),
        (
            f'{BROKER}send = "*"\n{BROKER}recieve = "*"',
            ":6: 'recieve' is not a setting. Did you mean receive?",
        ),
        ('[[mqtt.brokers]]\nurl = "tcp://me:hush@x"', ":2: url: This is not a broker's address"),
        ('[[mqtt.brokers]]\nurl = "mqtt://me:hush#1@x"', ":2: url: This is not a broker's address"),
        (f'{BROKER}password = "hush"', "Add username"),
        (f'{BROKER}password_file = "hush"', ":3: password_file: Cannot read the password's file"),
        (f'{BROKER}ca_file = "{__file__}"', ":3: ca_file is for TLS"),
        (f'{BROKER}send = "*"\nprefix = "a/#"', ":4: prefix:"),
        (f'{BROKER}send = "*"\nmax_size = "1GB"', ":4: max_size: An MQTT message holds up to"),
        (f'{BROKER}{FEED}hosts = []\n{FEED}hosts = ["https://me:hush@x"]', ":10: hosts: One of these"),
        (f'{BROKER}{FEED}hosts = ["*"]', ":6: hosts: One of these"),
        (f"{BROKER}{FEED.replace('#', '#/b')}hosts = []", ":4: topic: 'a/#/b' is not a topic filter"),
    ],
)
def test_a_mistake_gets_its_line_and_no_password_is_repeated(tmp_path, text, message):
    with pytest.raises(RelayError) as caught:
        parse(text, tmp_path)
    assert message in str(caught.value)
    assert "hush" not in str(caught.value)


def test_tables_may_be_typed_in_any_case(tmp_path):
    text = f'{BROKER}receive = "wx.*"\n{FEED}hosts = ["*.example.org", "[::1]:8080"]\n'
    shouted = text.upper().replace("A/#", "a/#").replace("\n", "\r\n\r\n")
    [broker] = parse(shouted, tmp_path)
    assert (broker,) == parse(text, tmp_path)
    below, local = broker.feeds[0].hosts
    assert below.admits("https", "a.example.org", 443) and local.admits("http", "::1", 8080)
    assert not below.admits("https", "badexample.org", 443) and not below.admits("https", "a.example.org", 22)


def test_without_the_extra_a_site_is_told_what_to_install():
    script = (
        "import sys; sys.modules['paho'] = None; from relay.gateways.mqtt import setup; setup.parse({}, None)"
    )
    assert (
        "pip install '.[mqtt]'"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_newer_state_is_refused(tmp_path):
    State(tmp_path / "b.db").close()
    with sqlite3.connect(tmp_path / "b.db") as database:
        database.execute(
            "insert into _sqlite_migrations (migration_set, name, applied_at) values ('mqtt', 'x', '')"
        )
    with pytest.raises(RelayError, match="newer relay"):
        State(tmp_path / "b.db")


@given(st.sampled_from(["", "relay", "a/B"]), GROUPS, st.binary().map(decode_name) | st.text())
def test_any_name_is_one_level_and_comes_back(prefix, group, name):
    topic = topics.topic_of(prefix, group, name)
    assert topics.checked(topic[:1000])
    assert topic.count("/") == len(prefix.split("/")) * bool(prefix) + group.count(".") + 1
    assert topics.place_of(prefix, topic) == (group, name)
    for pattern in (group, f"{group}*", f"*{group[1:]}"):
        [topic_filter] = topics.filters_for(prefix, parse_patterns(pattern))
        assert topics.matches(topic_filter, topic)


@given(st.text("aB2_ .é%", max_size=5), st.text("aB2_ .é%", max_size=5))
def test_levels_that_differ_give_words_that_differ(one, other):
    assert parse_group(topics.word_of(one)) == topics.word_of(one)
    assert (topics.word_of(one) == topics.word_of(other)) == (one == other)
