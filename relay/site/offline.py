"""Publishing with the daemon stopped: the publisher becomes the queue's writer for a while."""

from collections import deque
from typing import BinaryIO

from relay.local import control
from relay.local.directory import Site
from relay.product import Buffer
from relay.reports import Tally
from relay.site.config import load_config
from relay.site.credentials import load_credentials
from relay.site.intake import Intake, Submissions


class OfflineClient:
    """Answers like the daemon's control socket."""

    def __init__(self, site: Site, lock: BinaryIO) -> None:
        self._lock = lock
        try:
            self._intake = Intake(site, load_config(site), load_credentials(site), Tally().report)
        except BaseException:
            lock.close()
            raise
        self._submissions = Submissions(self._intake, lambda *_: None)
        self._replies: deque[control.Reply] = deque()
        self._synced = 0

    def send(self, request: control.Publish | control.Upload, body: Buffer = b"") -> None:
        if reply := self._submissions.take(request, body):
            self._replies.append(reply)
        self._intake.queue.maintain()

    def receive(self) -> control.Reply:
        if not self._synced:
            self._intake.queue.ring.sync()
            self._synced = len(self._replies)
        self._synced -= 1
        return self._replies.popleft()

    def close(self) -> None:
        with self._lock:
            self._intake.queue.close()
