import pytest

from relay import limits
from relay.insight.snapshot import Disk, Group, LastRefusal, Network, Peer, Queue, Snapshot
from relay.insight.verdict import judge

NOW = 1_800_000_000.0


def verdict(**parts):
    usual = {"queue": Queue(10**9, 0, 0, None, 0), "disk": Disk(10**12, 10**11), "started": NOW - limits.DAY}
    return judge(Snapshot(name="site", directory="/site", time=NOW, **usual | parts))


def peer(name="up", **details):
    return Peer(
        **{"name": name, "address": "host:1", "state": "up", "network": "net", "dialled": True} | details
    )


def network(days_left=200, **details):
    return Network("net", "", "site", NOW + days_left * limits.DAY, issued=NOW - 300 * limits.DAY, **details)


def worker(**status):
    return {"pid": 1, "restarts": 0, "problem": None} | status


CASES = {
    "well": ({"peers": [peer(clock_offset=0.2, lag=3.0)], "networks": [network(15)]}, "ok", ""),
    "expiring": ({"networks": [network(13)]}, "warning", "expires in 13 d"),
    "revoked": ({"networks": [network(revoked=True)]}, "critical", "was revoked"),
    "forbidden": ({"networks": [network(forbidden=True)]}, "warning", "none of the groups"),
    "unfed": (
        {"networks": [network(unfed=True)], "peers": [peer(since=NOW - 700)]},
        "warning",
        "has ever come",
    ),
    "unfed so far": ({"networks": [network(unfed=True)], "peers": [peer(since=NOW - 60)]}, "ok", ""),
    "one of two down": ({"peers": [peer(), peer(None, state="down")]}, "warning", "No link to host:1"),
    "only a reader": ({"peers": [peer(role="reader"), peer(None, state="down")]}, "critical", "No link"),
    "gateway": ({"peers": [peer(state="down", protocol="ldm", problem="no")]}, "warning", "ldmd.conf"),
    "lag": ({"peers": [peer(lag=400.0)]}, "warning", "behind"),
    "own clock": ({"peers": [peer(each, clock_offset=-600.0) for each in "ab"]}, "warning", "ahead of those"),
    "a downstream's clock": (
        {"peers": [peer(clock_offset=0.1), peer(clock_offset=99.0, dialled=False)]},
        "ok",
        "",
    ),
    "nearly full": ({"disk": Disk(10**11, 10**9)}, "warning", "nearly full"),
    "short queue": ({"queue": Queue(100, 99, 5, NOW - 60, 0, 60.0)}, "warning", "holds only 1 min"),
    "spool": ({"queue": Queue(100, 0, 0, None, 90, spool_size=100)}, "warning", "spool_size"),
    "gap": ({"last_refusals": {"gap": LastRefusal(NOW - 5, "7 lost")}}, "warning", "7 lost"),
    "old gap": ({"last_refusals": {"gap": LastRefusal(NOW - 700, "7 lost")}}, "ok", ""),
    "a stranger's call": ({"last_refusals": {"stranger": LastRefusal(NOW, "who")}}, "ok", ""),
    "quiet": (
        {"groups": [Group("wx.a", quiet=True, last=NOW - 900)], "quiet_count": 3},
        "warning",
        "2 other",
    ),
    "service down": ({"workers": {"nntp": worker(problem="Port taken.")}}, "critical", "Port taken"),
    "service": (
        {"workers": {"ldm": worker(problems=[{"cause": "Odd.", "fix": "Even."}])}},
        "warning",
        "Even",
    ),
}


@pytest.mark.parametrize(("parts", "level", "words"), CASES.values(), ids=list(CASES))
def test_the_verdict(parts, level, words):
    found = verdict(**parts)
    assert found.level == level
    assert [words in f"{each.cause} {each.fix}" for each in found.problems] == [True] * (level != "ok")


def test_the_worst_comes_first_and_a_flood_of_problems_is_thinned():
    found = verdict(peers=[peer(str(each), lag=999.0) for each in range(50)], disk=Disk(10**9, 0))
    assert found.words == "The disk is short of room and a link is falling behind."
    assert [each.kind for each in found.problems] == ["disk", *["throughput"] * 5]
