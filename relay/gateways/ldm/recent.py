"""Remembering the signatures that were seen last."""

import threading
import time

from relay import limits
from relay.gateways.ldm.headers import is_made_up, made_up_signature
from relay.queue.entries import Entry
from relay.queue.log import Log
from relay.queue.records import Kind


class Recent:
    """At least the last `LDM_RECENT_SIGNATURES`, and at most twice as many."""

    def __init__(self) -> None:
        self._new: set[bytes] = set()
        self._old: set[bytes] = set()

    def add(self, signature: bytes) -> None:
        if len(self._new) >= limits.LDM_RECENT_SIGNATURES:
            self._old, self._new = self._new, set()
        self._new.add(signature)

    def __contains__(self, signature: bytes) -> bool:
        return signature in self._new or signature in self._old


class Echoes:
    """Recognises a product of the site's own queue that has gone out through any gateway and come back.

    A product that came from an LDM needs none of this: its signature is its key.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._position: int | None = None
        self._known = Recent()
        self._lock = threading.Lock()

    def __contains__(self, signature: bytes) -> bool:
        if not is_made_up(signature):
            return False
        with self._lock:
            if self._position is None:
                self._position = self._log.position_at(time.time() - limits.LDM_BACKLOG)
            for record in self._log.records(self._position, self._log.ring.head):
                if signature in self._known:
                    break
                if record.kind == Kind.ENTRY:
                    self._learn(Entry.load(record))
                self._position = record.end
            return signature in self._known

    def _learn(self, entry: Entry) -> None:
        bundle = entry.bundle
        for index in () if bundle.columns.scope else bundle.present:
            self._known.add(made_up_signature(bundle.group, bundle.id(index)))
