"""`notifyme`: list what an LDM or a gateway has and gets."""

import time
from typing import NoReturn

from relay import limits
from relay.backoff import Backoff
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.ldm.client import connected, notifications
from relay.gateways.ldm.protocol.messages import ProductClass
from relay.gateways.ldm.tools.logbook import NOTE, log_product
from relay.reports import log

_FIRST_PAUSE = 0.25


def notifyme(host: str, port: int, wanted: ProductClass, *, with_origin: bool) -> NoReturn:
    """Raises RelayError if the host is not there at first, or refuses. One that goes away is waited for."""
    wanted.pack()
    log.log(NOTE, "Starting Up: %s: %s", host, wanted)
    with connected(host, port, limits.LDM_CONNECT_WAIT):
        log.log(NOTE, "OK")
    backoff = Backoff(_FIRST_PAUSE, limits.LDM_REDIAL_WAIT)
    while True:
        try:
            for info in notifications(host, port, wanted):
                log_product(info, with_origin=with_origin)
                wanted = wanted._replace(after=info.signature)
                backoff.reset()
        except RelayError as error:
            if isinstance(error, Refusal) and error.reason != Reason.SILENT:
                raise
            log.error("%s", error)
        time.sleep(backoff.next_pause())
