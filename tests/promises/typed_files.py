"""Every kind of file that people type: a clean sample, and what relay makes of one."""

from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

from relay.gateways.ldm import setup as ldm
from relay.gateways.ldm.conf.home import load_registry
from relay.gateways.ldm.sorting import load_table
from relay.gateways.mqtt import setup as mqtt
from relay.local.directory import Site
from relay.pqact.expiry import load_scour
from relay.pqact.ruleset import RuleSet
from relay.product import Product
from relay.site.config import load_config
from relay.site.watching.rules import Rules, load_rules
from relay.subscriptions.parsing import load_subscription, parse_subscription
from relay.trust.invitations import load_invitation
from tests.promises.fuzzing.samples import INVITATION


class Format(NamedTuple):
    file: str
    clean: str
    meaning: Callable
    """Takes the path, and gives something to compare. It raises RelayError for a file that is refused."""
    any_case: tuple[str, ...] = ()
    """Words of the sample whose letter case means nothing."""


def config(path):
    with patch("socket.getfqdn", return_value="here.test"):
        loaded = load_config(Site(path.parent))
    networks = [(each.subscription.groups, each.peers) for each in (loaded.own, *loaded.joined.values())]
    return loaded.listen, loaded.queue_bytes, loaded.rate_caps, loaded.pool, networks, loaded.setups


def _described(subscription):
    terms = filter(None, map(subscription.terms, ("wx.warn.tor", "wx.text.afd", "wx.model.gfs")))
    names = b"TOR 1", b"AFD OUN", b"AFD OUN.tmp"
    options = [
        (each.urgent, each.max_age, each.on_demand_above, *map(each.takes_name, names)) for each in terms
    ]
    return subscription.groups, options


def subscription(path):
    loaded = load_subscription(str(path))
    assert _described(parse_subscription(loaded.text)) == _described(loaded), "a peer would read it otherwise"
    return _described(loaded)


def rules(path):
    names = "SAUS70 KWBC 021200 /pMETAR", "SAUS70 ../.. 991200", "caf\udce9\n", ""
    products = [Product("", "idd.ids", name, 0, 18e8, 18e8, "", (), {}, 0, 0, tuple) for name in names]
    firings = RuleSet.load(path).firings_of(products)
    return [[(each.action, each.options, each.args) for each in fired] for fired in firings]


def ldmd(path):
    setup = ldm.parse({"conf": path.name, "home": "."}, path.parent)
    assert all(each.message.isprintable() for each in setup.problems() if each.line)
    setup.check()
    return setup.conf.requests, setup.conf.allows, setup.conf.accepts, setup.execs.pqacts, setup.execs.rtstats


def included(path):
    (outer := path.with_name("outer.conf")).write_text(f"INCLUDE {path.name}\n")
    return ldmd(outer)


def watch_rules(path):
    loaded = Rules(load_rules(path), "other", wmo=False)
    return list(map(loaded.target, ("radar/ktlx/a.nc", "text/b c.txt", "x.log", "caf\udce9\n")))


def password(path):
    broker = {"url": "mqtt://127.0.0.1", "send": "*", "username": "me", "password_file": path.name}
    return mqtt.parse({"brokers": [broker]}, path.parent)[0].login.password


_LDMD = r"""# Upstreams
REQUEST IDS|DDPLUS "^S[AP] (.*)" idd.test:388
ALLOW ANY ^ldm\.test$ .* secret
ACCEPT EXP ".*" ^127\.
"""
_LDMD_WORDS = "REQUEST", "ALLOW", "ACCEPT", "IDS|DDPLUS", "ANY", "EXP"

FORMATS = {
    "relay.toml": Format(
        "relay.toml",
        """# A site
listen = "127.0.0.1:7388"
queue_size = "2GB"
want = "wx.*,!wx.radar.*"
rate_caps = { "ou-metlab" = "2MB/s" }
[[networks]]
id = "0123456789abcdef01234567"
peers = ["relay.test:7388"]
[pool]
members = ["a.test", "[::1]:7388"]
[archive]
max_age = "30d"
[actions]
pqact = ["a.conf", { file = "b.conf", feedtypes = "NGRID", pattern = "^S" }]
leader_files = "a.conf"
[ldm]
listen = "127.0.0.1:388"
home = "."
[web]
public = "wx.*"
[[nntp.peers]]
address = "news.test"
connects_from = ["127.0.0.0/8"]
send = "wx.*"
[[mqtt.brokers]]
url = "mqtt://me:secret@broker.test:1883"
receive = "plant.*"
[[mqtt.brokers.wis2_receive]]
topic = "cache/+/#"
group = "wis2"
hosts = ["*.cache.test:8443"]
""",
        config,
        ("queue_size", "2GB", "wx.*", "archive", "30d", "NGRID", "relay.test", "mqtt", "abcdef", "url"),
    ),
    "subscription": Format(
        "wanted.sub",
        """# What we take
wx.*, !wx.radar.[k-p]*
wx.warn.* urgent max-age=1h
wx.text.* name="^AFD OUN" not-name='\\.tmp$'  # Discussions
wx.model.* on-demand>10MB
""",
        subscription,
        ("wx.", "urgent", "max-age=1h", "name", "on-demand>10MB"),
    ),
    "pqact.conf": Format(
        "pqact.conf",
        """# Observations
IDS|DDPLUS\t^SA(....) (....) ([0-3][0-9])
\tFILE\t-close\tsao/(\\3:yyyy)(\\3:mm)/%H/\\2_(seq).wmo
groups=idd.*\t/p(.*)\texcept=TEST\texpire=7d\tSTDIOFILE\t-overwrite\ttext/\\1
ANY\t^_ELSE_$\tPIPE\t-strip\tsh -c "cat >&"
""",
        rules,
        ("IDS|DDPLUS", "STDIOFILE", "PIPE", "ANY", "groups=idd", "except", "expire=7d"),
    ),
    "ldmd.conf": Format(
        "ldmd.conf",
        _LDMD + 'EXEC "pqact -f NGRID etc/pqact.conf"\nEXEC "rtstats -h stats.test"\nEXEC "decode -v"\n',
        ldmd,
        (*_LDMD_WORDS, "EXEC"),
    ),
    "included": Format("requests.conf", _LDMD, included, _LDMD_WORDS),
    "registry.xml": Format(
        "etc/registry.xml",
        """<?xml version="1.0"?>
<registry>
<hostname>ldm.test</hostname>
<server><port>3880</port><max-latency>60</max-latency></server>
<pqact><datadir-path>data</datadir-path></pqact>
</registry>
""",
        lambda path: load_registry(path.parent.parent),
        ("registry", "hostname", "server", "port", "max-latency", "datadir-path"),
    ),
    "scour.conf": Format("scour.conf", "# Days\ndata/nws 2 *.txt\n~/data/radar 0-06:30\n", load_scour),
    "watch rules": Format(
        "watch.rules",
        '# Paths\nradar/{site}/*.n[c4] wx.radar.{site}\n"text/**" wx.text wmo\n!*.log\n',
        watch_rules,
        ("wx.", "wmo"),
    ),
    "sorting table": Format(
        "site.groups",
        '# Ours\nEXP campus.\\1 "^tower (.*)$"\nNEXRAD3 - .*\n',
        lambda path: load_table(path)[:2],
        ("EXP", "campus", "NEXRAD3"),
    ),
    "invitation": Format(
        "invitation.txt", f"{INVITATION}\n", lambda path: str(load_invitation(str(path))), ("relay1-",)
    ),
    "password": Format("broker.password", "open-sesame\n", password),
}


def meaning(form, content, directory):
    (path := directory / form.file).parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return form.meaning(path)
