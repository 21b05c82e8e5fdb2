"""`pqinsert`: publish files as LDM products."""

from collections import defaultdict, deque

from relay.gateways.ldm.headers import attributes_of
from relay.gateways.ldm.protocol.messages import Info
from relay.gateways.ldm.setup import Setup
from relay.gateways.ldm.sorting import scope_of
from relay.gateways.ldm.tools.files import BAD_FILE, Files
from relay.gateways.ldm.tools.logbook import describe, log_product
from relay.local.inlet import Inlet, Receipt
from relay.product import decode_name
from relay.reports import log
from relay.subscriptions.feedtypes import ORIGIN_KEY

_DUPLICATE = 4


class Inserter(Inlet):
    """Its products have the ids that they would get from an LDM, so the two collapse into one."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(network=setup.network, on_receipt=self._log_receipt)
        self._sorter = setup.sorter
        self._unacknowledged: defaultdict[str, deque[Info]] = defaultdict(deque)

    def insert(self, files: Files) -> int:
        """The exit status, once all is on disk. A bad file outweighs a duplicate, which scripts excuse."""
        with self:
            for info, body in files:
                group = self._sorter.group(info.feedtype, info.identifier)
                self._unacknowledged[group].append(info)
                attributes = {**attributes_of(info, b""), ORIGIN_KEY: decode_name(info.origin)}
                details = info.created, info.signature, attributes
                self._add(group, decode_name(info.identifier), body, details)
        return BAD_FILE if files.failed else _DUPLICATE if self.duplicates else 0

    def _scope_of(self, group: str) -> str:
        return scope_of(group)

    def _log_receipt(self, receipt: Receipt) -> None:
        info = self._unacknowledged[receipt.group].popleft()
        if receipt.duplicate:
            log.error("Product already in queue: %s", describe(info, with_signature=True))
        else:
            log_product(info)
