"""The parcels of one stream that cannot be committed yet: they are early, or lack bodies or chunks."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Protocol

from relay import limits
from relay.codec.bundle import Bundle
from relay.peer.asking import Asking
from relay.peer.assembly import Assembler, Assembly
from relay.peer.parcel import Parcel
from relay.ranges import Ranges


class Keeper(Protocol):
    assembler: Assembler
    waiting_bytes: int

    def assemble(self, parcel: Parcel) -> Assembly: ...


class Waiting:
    def __init__(self, keeper: Keeper, asking: Asking, on_progress: Callable[[], None]) -> None:
        """`on_progress` is called when a large product is whole, or one of its holders has failed."""
        self.parcels: list[Parcel] = []
        self.numbers = Ranges()
        """Those that the parcels account for."""
        self.weight = 0
        self._keeper, self._asking, self._on_progress = keeper, asking, on_progress

    @property
    def end(self) -> int:
        return self.parcels[-1].bundle.end if self.parcels else 0

    def holds(self, bundle: Bundle) -> bool:
        """Whether a parcel has all the bodies of this copy."""
        return bool((twin := self._twin_of(bundle)) and twin.bundle.absent <= bundle.absent)

    def _place_of(self, bundle: Bundle) -> int:
        return bisect_left(self.parcels, bundle.end, key=lambda each: each.bundle.end)

    def _twin_of(self, bundle: Bundle) -> Parcel | None:
        if bundle.end > self.end:
            return None
        parcel = self.parcels[self._place_of(bundle)]
        return parcel if parcel.bundle.seal == bundle.seal else None

    def add(self, parcel: Parcel) -> None:
        if twin := self._twin_of(parcel.bundle):
            self.remove(twin)
            parcel.bundle = parcel.bundle.merged(twin.bundle)
        self.parcels.insert(self._place_of(parcel.bundle), parcel)
        self._weigh(parcel, parcel.weight)
        self._account_for(parcel)

    def _account_for(self, parcel: Parcel) -> None:
        self.numbers |= Ranges.span(parcel.bundle.start, parcel.bundle.end) - parcel.missing()

    def remove(self, parcel: Parcel) -> None:
        self.parcels.remove(parcel)
        self._weigh(parcel, -parcel.weight)
        self.numbers.remove(parcel.bundle.start, parcel.bundle.end)
        self._release(parcel)

    def _weigh(self, parcel: Parcel, change: int) -> None:
        if parcel.source:
            parcel.source.waiting_bytes += change
        self.weight += change
        self._keeper.waiting_bytes += change

    def _release(self, parcel: Parcel) -> None:
        """Parcels share an assembly when large content returns to its name."""
        assembly, parcel.assembly = parcel.assembly, None
        if assembly and not any(other.assembly is assembly for other in self.parcels):
            self._keeper.assembler.release(assembly, self._on_progress)

    def attend(self, *, newest_first: bool) -> bool:
        """See that the foremost large products are being pulled. Say whether any parcel lacked bodies."""
        count, has_lacked = limits.STREAM_ASSEMBLIES, False
        for parcel in self.parcels[-count:] if newest_first else self.parcels[:count]:
            bundle = parcel.bundle
            if bundle.absent and not self.numbers.covers(bundle.first, bundle.end):
                self._account_for(parcel)  # Another origin's copy may have come meanwhile.
                has_lacked = True
            elif bundle.large and (parcel.assembly or parcel.needs_chunks()):
                self._find_holders(parcel)
        return has_lacked

    def _find_holders(self, parcel: Parcel) -> None:
        number = parcel.bundle.first
        if not (assembly := parcel.assembly):
            assembly = parcel.assembly = self._keeper.assemble(parcel)
            assembly.claims[self._on_progress] = None
        holders = [source for source, offer in self._asking.offers.items() if number in offer]
        for source in holders:
            if source in assembly.refusers:
                self._asking.withdraw(source, Ranges.span(number, number + 1))
            elif assembly.holders.get(source) != assembly.all:
                self._keeper.assembler.add_holder(assembly, source, assembly.all)
        if assembly.refusers.issuperset(holders) and not assembly.is_whole:
            self._release(parcel)
            parcel.bundle = parcel.bundle.without([0])
            self.numbers.remove(number, number + 1)

    def is_whole(self, parcel: Parcel) -> bool:
        if parcel.assembly:
            return self._keeper.assembler.confirm_whole(parcel.assembly)
        return not parcel.needs_chunks()
