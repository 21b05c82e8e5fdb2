"""Ceilings on what users publish and type."""

import zipfile

from relay.errors import RelayError
from relay.gateways.ldm.conf import reading as conf
from relay.local.directory import Site
from relay.pqact.ruleset import RuleSet
from relay.site.backup import back_up, restore
from relay.site.config import load_config, parse_config
from relay.site.publisher import Publisher
from relay.site.watching.rules import load_rules
from relay.subscriptions import parsing
from relay.subscriptions.feedtypes import EXP, parse_feedtype
from relay.subscriptions.glibc import Regex
from tests.promises.limits.rows import ceiling, padded
from tests.promises.limits.small_site import new_site, stored

# Products


def publish_among_others(directory, group="wx", name="offered", data=b"x", **details):
    """Whether or not it is refused, its neighbours are kept."""
    site, expected = new_site(directory), [("wx", "before", {}), ("wx", "after", {})]
    try:
        with Publisher(site.directory) as publisher:
            publisher.send("wx", "before", b"x")
            try:
                publisher.publish(group, name, data, **details)
                expected.insert(1, (group, name, details.get("attributes", {})))
            finally:
                publisher.send("wx", "after", b"x")
    finally:
        assert [(each.group, each.name, each.attributes) for each in stored(site)] == expected


@ceiling("GROUP_LENGTH", "is not a group")
def group(size, directory):
    publish_among_others(directory, group="g" * size)


@ceiling("NAME_BYTES", "name")
def name(size, directory):
    publish_among_others(directory, name="é" * (size // 2) + "n" * (size % 2))


@ceiling("ATTRIBUTES", "attributes")
def attributes(size, directory):
    publish_among_others(directory, attributes={str(key): key for key in range(size)})


@ceiling("ATTRIBUTE_LENGTH", "attributes")
def attribute(size, directory):
    publish_among_others(directory, attributes={"key": "v" * size})


@ceiling("PRODUCT_BYTES", "product", lowered=300_000, far=10**6)
def product_from_a_file(size, directory):
    publish_among_others(directory, data=padded(directory / "product", "", size))


@ceiling("PRODUCT_BYTES", "product", lowered=300_000, far=10**6)
def product_from_a_stream(size, directory):
    with padded(directory / "product", "", size).open("rb") as stream:
        publish_among_others(directory, data=stream)


# Files that users type


@ceiling("SUBSCRIPTION_BYTES", "many.sub", far=15)
def subscription(size, directory):
    (directory / "many.sub").write_text(f"wx,{'':{size - 7}}sat\n")
    assert parsing.load_subscription("many.sub", directory).terms("wx")


@ceiling("SUBSCRIPTION_FILTERS", "filters", far=5)
def filters(size, _):
    terms = parsing.parse_subscription("wx" + " name=^a$" * (size - 1) + " name=^last").terms("wx")
    assert terms.takes_name(b"last") and not terms.takes_name(b"other")


@ceiling("RULE_FILE_BYTES", "pqact.conf", lowered=100_000, far=10**5)
def rule_file(size, directory):
    assert RuleSet.load(padded(directory / "pqact.conf", "ANY\t.\tNOOP", size)).rules


@ceiling("RULE_LENGTH", "rule")
def rule(size, _):
    assert RuleSet.parse("ANY\t.\tEXEC\ttrue ".ljust(size, "x")).rules


@ceiling("CONFIG_BYTES", "relay.toml", far=10**4)
def config_file(size, directory):
    padded(directory / "relay.toml", "shadow = true", size)
    assert load_config(Site(directory)).shadow


@ceiling("WATCH_RULES_BYTES", "watch.rules", far=10**5)
def watch_rules(size, directory):
    assert load_rules(padded(directory / "watch.rules", "*.nc wx", size))


@ceiling("REGEX_BYTES", "pattern")
def regex(size, _):
    assert Regex("a" * size).search(b"a" * size)


@ceiling("FEEDTYPE_LENGTH", "feedtype")
def feedtype(size, _):
    assert parse_feedtype("EXP|" * (size // 4 - 1) + "EXP".ljust(size % 4 + 4)) == EXP


def load_includes(directory, includes):
    for number, included in enumerate(includes):
        (directory / str(number)).write_text("".join(f"INCLUDE {each}\n" for each in included) or "EXEC a")
    if problems := conf.load_conf(directory / "0").problems:
        raise RelayError(problems[0].message)


@ceiling("LDM_CONF_FILES", "included", lowered=30, far=10)
def included_files(size, directory):
    load_includes(directory, [[1] * (size - 1), []])


@ceiling("LDM_CONF_DEPTH", "deep", far=10)
def include_depth(size, directory):
    load_includes(directory, [*([level] for level in range(1, size)), []])


def configure(directory, text):
    return parse_config(text, directory / "relay.toml")


@ceiling("SMALLEST_QUEUE", "queue", far=0.001)
def queue_size(size, directory):
    assert configure(directory, f"queue_size = {size}").queue_bytes == size


@ceiling("SMALLEST_ARCHIVE", "archive", far=0.001)
def archive_size(size, directory):
    assert configure(directory, f"[archive]\nmax_size = {size}").setups["archive"].max_bytes == size


@ceiling("POOL_MEMBERS", "members")
def pool(size, directory):
    members = [f"127.0.0.1:{port + 1}" for port in range(size)]
    assert configure(directory, f"[pool]\nmembers = {members}").pool.members == members


@ceiling("NNTP_SMALLEST_ARTICLE", "max_article", far=0.1)
def article_size(size, directory):
    configure(directory, f'[[nntp.peers]]\naddress = "127.0.0.1:119"\nsend = "*"\nmax_article = "{size}"')


@ceiling("NNTP_REORDER_WAIT", "reorder_wait")
def reorder_wait(size, directory):
    configure(directory, f'[nntp]\nreorder_wait = "{size}s"')


def broker(port=1883):
    return f'[[mqtt.brokers]]\nurl = "mqtt://127.0.0.1:{port}"\nsend = "*"\n'


@ceiling("MQTT_BROKERS", "brokers")
def brokers(size, directory):
    assert len(configure(directory, "".join(map(broker, range(1, size + 1)))).setups["mqtt"]) == size


@ceiling("MQTT_PACKET_BYTES", "max_size")
def mqtt_size(size, directory):
    configure(directory, f"{broker()}max_size = {size}")


def wis2_broker(directory, host="127.0.0.1", size="1MB"):
    feed = f'topic = "a"\ngroup = "g"\nhosts = ["{host}"]\nmax_size = "{size}"'
    return configure(directory, f"{broker()}[[mqtt.brokers.wis2_receive]]\n{feed}").setups["mqtt"][0]


@ceiling("PRODUCT_BYTES", "max_size")
def download_size(size, directory):
    assert wis2_broker(directory, size=size).feeds[0].max_bytes == size


@ceiling("BACKUP_FILES", "files", lowered=10)
def backup(size, directory):
    back_up(new_site(directory), file := directory / "backup.zip")
    with zipfile.ZipFile(file, "a") as archive:
        for number in range(size + 1 - len(archive.namelist())):
            archive.writestr(f"site/{number}", "")
    restore(Site(directory / "restored"), file)
