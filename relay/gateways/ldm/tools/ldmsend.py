"""`ldmsend`: hand files to an LDM or a gateway that ACCEPTs them."""

import time
from contextlib import nullcontext

from relay.errors import RelayError
from relay.gateways.ldm.client import delivering
from relay.gateways.ldm.protocol.messages import ProductClass, Spec
from relay.gateways.ldm.tools.files import BAD_FILE, Files, pieces
from relay.product import decode_name
from relay.reports import log

_NOT_SENT = 5


def ldmsend(host: str, port: int, feedtype: int, files: Files) -> int:
    try:
        with delivering(host, port, ProductClass((Spec(feedtype),), int(time.time()))) as delivery:
            for info, body in files:
                name = decode_name(info.identifier)
                with nullcontext() if isinstance(body, bytes) else body:
                    wanted = delivery.send(info, pieces(body))
                if wanted:
                    log.info("Sending %s, %d bytes", name, info.size)
                else:
                    log.warning("%s doesn't want %s", host, name)
    except RelayError as error:
        log.error("%s", error)
        return _NOT_SENT
    return BAD_FILE if files.failed else 0
