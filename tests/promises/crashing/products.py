"""Products that can be checked from their names alone, so that no ledger has to remember them."""

from random import Random
from typing import NamedTuple
from zlib import crc32

_PERIOD = 1_000_003  # A prime, so that no two chunks of a product are alike.
_NOISE = memoryview(Random(0).randbytes(_PERIOD) * 2)


class Label(NamedTuple):
    group: str
    number: int
    filling: int

    @classmethod
    def of(cls, name):
        group, number, filling = name.partition("~")[0].split("_")
        return cls(group, int(number), int(filling))

    @property
    def name(self):
        return f"{self.group}_{self.number:08}_{self.filling}"

    @property
    def content(self):
        """Its name on a line, and then noise."""
        line = f"{self.name}\n".encode()
        noise = _NOISE[crc32(line) % _PERIOD :][:_PERIOD]
        repeats, rest = divmod(self.filling, _PERIOD)
        return b"".join([line, *[noise] * repeats, noise[:rest]])


def note(product, file):
    """A PYTHON rule calls this."""
    with open(file, "a") as notes:
        notes.write(f"{product.name} {product.data == Label.of(product.name).content}\n")
