"""`pqinsert`: publish files as LDM products."""

from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path

from relay.gateways.ldm.messages import Info
from relay.gateways.ldm.setup import Setup
from relay.gateways.ldm.tools.files import BAD_FILE, Files
from relay.gateways.ldm.tools.logbook import describe, log_product
from relay.local.inlet import Inlet, Receipt
from relay.product import Attributes, decode_name
from relay.reports import log
from relay.subscriptions.feedtypes import FEEDTYPE_KEY, ORIGIN_KEY, SEQUENCE_KEY, SIGNATURE_KEY

_DUPLICATE = 4


def pqinsert(files: Files, setup: Setup, open_inlet: Callable[..., Inlet]) -> int:
    """Returns once all is on disk. A file that was left out outweighs a duplicate, which scripts excuse."""
    waiting: defaultdict[str, deque[Info]] = defaultdict(deque)

    def acknowledged(receipt: Receipt) -> None:
        info = waiting[receipt.group].popleft()
        if receipt.duplicate:
            log.error("Product already in queue: %s", describe(info, with_signature=True))
        else:
            log_product(info)

    sorter = setup.sorter
    with open_inlet(network=setup.network, on_receipt=acknowledged) as inlet:
        for info, body in files:
            group = sorter.group(info.feedtype, info.identifier)
            waiting[group].append(info)
            content = body if isinstance(body, bytes) else Path(f"/proc/self/fd/{body.fileno()}")
            attributes: Attributes = {
                FEEDTYPE_KEY: info.feedtype,
                SEQUENCE_KEY: info.sequence,
                SIGNATURE_KEY: info.signature.hex(),
                ORIGIN_KEY: decode_name(info.origin),
            }
            inlet.send(
                group,
                decode_name(info.identifier),
                content,
                created=info.created,
                key=info.signature,
                attributes=attributes,
            )
    return BAD_FILE if files.failed else _DUPLICATE if inlet.duplicates else 0
