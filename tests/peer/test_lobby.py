from functools import partial

from relay.peer.lobby import Lobby


def test_the_address_with_the_most_connections_loses_its_stalest():
    lobby, ended, guests = Lobby(4), [], {}
    for host in ("192.0.2.1", "2001:db8::1", "2001:db8::2", "2001:db8::3"):
        guests[host] = partial(ended.append, host)
        lobby.enter(guests[host], host)
    lobby.refresh(guests["2001:db8::1"])
    assert lobby.is_full_of("2001:db8::9") and not lobby.is_full_of("::ffff:192.0.2.1")
    for host in ("192.0.2.2", "192.0.2.3", "192.0.2.4"):
        lobby.enter(partial(ended.append, host), host)
    assert (ended, len(lobby)) == (["2001:db8::2", "2001:db8::3", "192.0.2.1"], 4)
