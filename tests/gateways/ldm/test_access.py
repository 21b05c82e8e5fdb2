"""What ALLOW and ACCEPT entries grant."""

import pytest

from relay.gateways.ldm.access import Access
from relay.gateways.ldm.conf.reading import load_conf
from relay.subscriptions.feedtypes import ANY, EXP, parse_feedtype

HDS, NGRID = parse_feedtype("HDS"), parse_feedtype("NGRID")


@pytest.fixture
def conf(tmp_path):
    (tmp_path / "ldmd.conf").write_text(r"""
ALLOW EXP ^down\.example$ ^public secret
ALLOW NGRID|EXP \.example$
ALLOW ANY-EXP ^192\.0\.2\.1$
ACCEPT EXP ^tower/ ^push\.test$
ACCEPT EXP|HDS ^mast/ ^192\.0\.2\.9$
""")
    return load_conf(tmp_path / "ldmd.conf")


def test_a_host_is_known_by_its_address_or_any_name_in_any_case(conf):
    assert Access(conf, "192.0.2.1").grant(ANY).feedtypes == ANY & ~EXP
    assert Access(conf, "::ffff:192.0.2.1").is_known
    assert Access(conf, "192.0.2.5", ["alias.test", "DOWN.Example"]).grant(ANY).feedtypes == EXP
    for stranger in Access(conf, "192.0.2.10"), Access(conf, "192.0.2.5", ["down.example.test"]):
        assert not stranger.is_known
        assert not stranger.grant(ANY).admits(EXP, b"public")


def test_the_first_entry_that_shares_a_feedtype_decides_alone(conf):
    access = Access(conf, "192.0.2.5", ["down.example"])
    assert [access.grant(each).feedtypes for each in (ANY, NGRID | HDS, HDS)] == [EXP, NGRID, 0]
    grant = access.grant(ANY)
    names = b"public 1", b"public secret", b"PUBLIC", b"other"
    assert [name for name in names if grant.admits(EXP, name)] == [b"public 1"]
    assert not grant.admits(NGRID, b"public 1")


def test_accept_entries_add_up_and_grant_no_reading(conf):
    access = Access(conf, "192.0.2.9", ["push.test"])
    assert [(each.feedtypes, each.pattern) for each in access.acceptable(EXP)] == [
        (EXP, "^tower/"),
        (EXP, "^mast/"),
    ]
    assert access.acceptable(NGRID) == []
    assert access.may_send(EXP, b"tower/1") and access.may_send(HDS, b"mast/1")
    assert not access.may_send(HDS, b"tower/1") and not access.may_send(EXP, b"TOWER/1")
    assert not access.grant(ANY).feedtypes
    assert not Access(conf, "192.0.2.1").may_send(EXP, b"tower/1")
