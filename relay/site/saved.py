"""What a command can learn from the state that the daemon last saved."""

import sqlite3
import time
from contextlib import closing, suppress
from typing import Any

from relay.codec import cbor
from relay.local import control
from relay.local.directory import Site
from relay.queue.holds import Hold, owed_from
from relay.queue.log import RING_FILE, STATE_FILE
from relay.queue.ring import Ring
from relay.queue.streams import Stream
from relay.site.credentials import load_credentials

_LOOK_INTERVAL = 0.5


def saved_facts(site: Site, kind: str) -> dict[bytes, Any]:
    """Empty if the daemon has yet to make its state or to rebuild it."""
    address = f"{(site.directory / STATE_FILE).as_uri()}?mode=ro"
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(address, uri=True)) as database:
        rows = database.execute("select key, value from facts where kind = ?", [kind])
        return {key: cbor.loads(value) for key, value in rows}
    return {}


def unconfirmed_groups(site: Site, patience: float) -> list[str]:
    """Those in which something published before now is still owed, after waiting while a peer is linked."""
    with closing(Ring(site.directory / RING_FILE)) as ring:
        head = ring.head
    own, deadline = load_credentials(site).own.site, time.monotonic() + patience
    while True:
        control.ask(site, control.Checkpoint())
        holds = [Hold.load(each, time.time()) for each in saved_facts(site, "hold").values()]
        networks = {hold.network for hold in holds if hold.is_site}
        owed = [
            stream.key[1]
            for stream in map(Stream.load, saved_facts(site, "stream").values())
            if stream.key[0] == own
            if any(owed_from(holds, each, stream.key[1]) <= min(stream.last, head - 1) for each in networks)
        ]
        if not owed or time.monotonic() > deadline or not _is_linked(site):
            return owed
        time.sleep(_LOOK_INTERVAL)


def _is_linked(site: Site) -> bool:
    status = control.ask(site, control.Status())
    return bool(status and any(peer["state"] in ("up", "catching-up") for peer in status.result["peers"]))
