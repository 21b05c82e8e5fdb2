"""Publishing from any process at a site, whether or not its daemon is running."""

from relay.local.courier import Writer
from relay.local.inlet import Inlet


class Publisher(Inlet):
    """Publishes products at a site. Use it in a `with` block, which ends once all of them are on disk."""

    def _become_writer(self) -> Writer | None:
        if not (lock := self._site.lock("writer")):
            return None
        from relay.site.offline import OfflineClient

        return OfflineClient(self._site, lock)
