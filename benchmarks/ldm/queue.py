"""LDM's queue, through its library. Its tools can neither insert at a pace nor show insertion times."""

import ctypes
import functools
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.ldm.home import LdmError, installed
from relay.subscriptions.feedtypes import EXP

ORIGIN = "ldm.invalid"

_PQ_END = -1


class _Timestamp(ctypes.Structure):
    _fields_ = (("seconds", ctypes.c_long), ("microseconds", ctypes.c_long))


class _Product(ctypes.Structure):
    """`product` in ldm.h, and the leading members of `prod_par_t` in pq.h."""

    _fields_ = (
        ("created", _Timestamp),
        ("signature", ctypes.c_ubyte * 16),
        ("origin", ctypes.c_char_p),
        ("feedtype", ctypes.c_uint),
        ("sequence", ctypes.c_uint),
        ("identifier", ctypes.c_char_p),
        ("size", ctypes.c_uint),
        ("data", ctypes.c_char_p),
    )


_Visitor = ctypes.CFUNCTYPE(None, ctypes.POINTER(_Product), ctypes.POINTER(_Timestamp), ctypes.c_void_p)


@functools.cache
def _library() -> ctypes.CDLL:
    # Without deep binding, glibc's XDR routines would stand in for LDM's own of the same names.
    library = ctypes.CDLL(str(installed("lib/libldm.so")), mode=os.RTLD_DEEPBIND)
    library.log_init(b"benchmark")
    library.log_set_destination(b"-")
    return library


def _check(status: int, function: str) -> None:
    if status != 0:
        raise LdmError(f"{function} failed with status {status}")


class Entry(NamedTuple):
    sequence: int
    size: int
    inserted: float
    feedtype: int
    identifier: bytes
    signature: bytes
    data: bytes


class Queue:
    def __init__(self, path: Path) -> None:
        self._handle = ctypes.c_void_p()
        _check(_library().pq_open(bytes(path), 0, ctypes.byref(self._handle)), "pq_open")

    def close(self) -> None:
        _check(_library().pq_close(self._handle), "pq_close")

    def inserter(
        self,
        sequence: int,
        data: bytes,
        *,
        feedtype: int = EXP,
        identifier: bytes = b"",
        signature: bytes = b"",
        created: float | None = None,
    ) -> Callable[[], None]:
        """A call that adds the product and wakes nobody. To LDM, a random signature is a digest."""
        product = _Product(
            created=_Timestamp(*divmod(round((created or time.time()) * 1e6), 1_000_000)),
            signature=(ctypes.c_ubyte * 16).from_buffer_copy(signature or random.randbytes(16)),
            origin=ORIGIN.encode(),
            feedtype=feedtype,
            sequence=sequence,
            identifier=identifier or b"benchmark/%010d" % sequence,
            size=len(data),
            data=data,
        )
        insert, reference = _library().pq_insertNoSig, ctypes.byref(product)
        return lambda: _check(insert(self._handle, reference), "pq_insert")

    def insert(self, sequence: int, data: bytes, *, feedtype: int = EXP, identifier: bytes = b"") -> None:
        self.inserter(sequence, data, feedtype=feedtype, identifier=identifier)()

    def is_full(self) -> bool:
        """Whether a product has ever been deleted to make room."""
        full = ctypes.c_int()
        _check(_library().pq_isFull(self._handle, ctypes.byref(full)), "pq_isFull")
        return bool(full)

    def newest_first(self, *, with_data: bool = False) -> Iterator[Entry]:
        found: list[Entry] = []

        def visit(
            product: ctypes._Pointer[_Product], inserted: ctypes._Pointer[_Timestamp], _: object
        ) -> None:
            header, stamp = product.contents, inserted.contents
            start = ctypes.c_void_p.from_buffer(header, _Product.data.offset)
            found.append(
                Entry(
                    header.sequence,
                    header.size,
                    stamp.seconds + stamp.microseconds / 1e6,
                    header.feedtype,
                    header.identifier,
                    bytes(header.signature),
                    ctypes.string_at(start, header.size) if with_data else b"",
                )
            )

        library, visitor = _library(), _Visitor(visit)
        every_product = ctypes.byref(ctypes.c_char.in_dll(library, "_clss_all"))
        library.pq_cset(self._handle, ctypes.byref(_Timestamp.in_dll(library, "TS_ENDT")))
        while (status := library.pq_next(self._handle, True, every_product, visitor, False, None)) != _PQ_END:
            _check(status, "pq_next")
            yield found.pop()
