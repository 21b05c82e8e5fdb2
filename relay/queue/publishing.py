"""Turning what a publisher hands in into a numbered, sealed entry, less its duplicates."""

from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from relay.codec.bundle import Columns, id_at, ids_at
from relay.product import Buffer, repeat_id
from relay.queue.ids import Seen
from relay.queue.names import Last
from relay.queue.shelf import Shelf
from relay.queue.streams import first_number


class Verdict(NamedTuple):
    ids: bytes
    duplicates: list[int]


def judge(shelf: Shelf, columns: Columns, *, trial: bool = False) -> Verdict:
    """Find the duplicates, and give a new id to content that returns to its name after other content.

    Unless it is a trial, the duplicates count from now on as having been published here.
    """
    history, network, group, space = shelf.queue.ids, shelf.network, columns.group, columns.id_space
    sightings = history.find(Seen.PRODUCT, network, space, columns.all_ids)
    if not sightings and len(set(array("Q", columns.all_ids)[::2])) == len(columns.names):
        return Verdict(columns.all_ids, [])
    echoed = history.find(Seen.ECHOED, network, space, columns.all_ids)
    ids, duplicates = [], []
    taken: set[bytes] = set()
    lasts: dict[bytes, Last] = {}
    for index, name in enumerate(columns.names):
        product_id, digest = id_at(columns.all_ids, index), id_at(columns.digests, index)
        earlier = sightings.get(index)
        ours = product_id in taken or index in echoed or (earlier and earlier.own)
        taken.add(product_id)
        last = lasts.get(name) or shelf.queue.names.last(network, group, name)
        if ours and product_id == digest and last and last.digest != digest:
            product_id = repeat_id(group.encode(), digest, last.id)
        elif ours or earlier:
            duplicates.append(index)
            if earlier and not (ours or trial):
                history.add_keys(Seen.ECHOED, network, space, product_id, earlier)
            ids.append(last.id if last and last.digest == digest == product_id else product_id)
            continue
        ids.append(product_id)
        lasts[name] = Last(digest, product_id)
    return Verdict(b"".join(ids), duplicates)


def without_duplicates(columns: Columns, bodies: Buffer, verdict: Verdict) -> tuple[Columns, Buffer]:
    if not verdict.duplicates and verdict.ids == columns.all_ids:
        return columns, bodies
    kept: Sequence[int] = sorted(set(range(len(columns.names))).difference(verdict.duplicates))
    offsets = list(accumulate(columns.sizes, initial=0))
    digests, ids = ids_at(columns.digests, kept), ids_at(verdict.ids, kept)
    rest = Columns(
        columns.group,
        [columns.names[index] for index in kept],
        [columns.sizes[index] for index in kept],
        [columns.created[index] for index in kept],
        digests,
        b"" if ids == digests else ids,
        {key: [column[index] for index in kept] for key, column in columns.attributes.items()},
        columns.chunks,
        columns.scope,
    )
    return rest, b"".join(bodies[offsets[index] : offsets[index + 1]] for index in kept)


def next_numbers(shelf: Shelf, group: str) -> tuple[int, int]:
    """The first number for this site's next bundle in a group, and how many numbers that skips."""
    following = shelf.stream((shelf.queue.site, group)).next
    first = first_number(following, shelf.queue.current.epoch)
    return first, first - following if following else 0


def was_published(shelf: Shelf, group: str, batch: bytes) -> bool:
    return shelf.queue.ids.position(Seen.BATCH, shelf.network, group, batch) is not None
