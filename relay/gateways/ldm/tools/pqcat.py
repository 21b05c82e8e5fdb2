"""`pqcat`: write out the products of the queue."""

import hashlib
import signal
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import BinaryIO, NamedTuple

from relay.consumer import Products
from relay.errors import RelayError
from relay.gateways.ldm.headers import info_of
from relay.gateways.ldm.tools.logbook import NOTE, is_verbose, log_product
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.product import Product, encode_name
from relay.queue.log import Log
from relay.reports import log
from relay.subscriptions.feedtypes import (
    ANY,
    SIGNATURE_KEY,
    signature_of,
)
from relay.subscriptions.glibc import Regex
from relay.subscriptions.parsing import load_subscription


class Choice(NamedTuple):
    feedtypes: int
    regex: Regex
    offset: float | None
    follow: bool


def pqcat(site: Site, choice: Choice, output: BinaryIO | None, *, with_origin: bool, checks_md5: bool) -> int:
    """With no `output` the products are only read, which checks them against the queue's checksums."""
    log.log(NOTE, "Starting Up: %s", site.directory)
    count = unreadable = 0
    verbose = is_verbose()
    for product in _chosen(site, choice):
        if verbose:
            log_product(info_of(product), with_origin=with_origin)
        try:
            _write(product, output, checks_md5)
            count += 1
        except RelayError as error:
            log.error("%s: %s", product.name, error)
            unreadable += 1
        if choice.follow and output:
            output.flush()
    if output:
        output.flush()
    elif not unreadable:
        log.log(NOTE, "pqcat queueSanityCheck: Number of products tallied consistent with value in queue")
    log.log(NOTE, "Exiting")
    log.log(NOTE, "Number of products %d", count)
    return int(unreadable > 0)


def _chosen(site: Site, choice: Choice) -> Iterator[Product]:
    """Only an offset reaches back into the archive. As in LDM, it applies to arrival and creation alike."""
    made_since = 0.0 if choice.offset is None else time.time() - choice.offset
    with closing(Log(site.directory)) as queue:
        first = queue.ring.tail if choice.offset is None else None
    everything = load_subscription("*")
    cursor = Cursor(
        site, everything, made_since, with_bodies=False, follow=choice.follow, first_position=first
    )
    feedtypes, search = choice.feedtypes, None if choice.regex.pattern == ".*" else choice.regex.search
    with Products(cursor, follow=choice.follow) as products:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, partial(_stop, products))
        for product in products:
            if (
                product.created >= made_since
                and not product.on_demand
                and (feedtypes == ANY or info_of(product).feedtype & feedtypes)
                and (search is None or search(encode_name(product.name)))
            ):
                yield product


def _stop(products: Products, number: int, _: object) -> None:
    """The product in hand is finished first. A second signal does not wait for that."""
    signal.signal(number, signal.SIG_DFL)
    products.stop()


def _write(product: Product, output: BinaryIO | None, checks_md5: bool) -> None:
    hasher = hashlib.md5(usedforsecurity=False) if checks_md5 else None
    for chunk in product.chunks():
        if hasher:
            hasher.update(chunk)
        if output:
            output.write(chunk)
    if hasher and SIGNATURE_KEY in product.attributes and hasher.digest() != signature_of(product):
        log.error("signature mismatch: %s != %s", signature_of(product).hex(), hasher.hexdigest())
