"""One server of any system."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from signal import Signals

from psutil import Process

from benchmarks import usage
from benchmarks.namespaces import Host
from benchmarks.sites import Testbed
from benchmarks.workloads import GROUP, Copy, check
from relay.demo.workload import Arrival

type Action = Callable[[], object]

_PROBE = Arrival(0, GROUP, "probe", 16)


@dataclass(eq=False)
class Node(ABC):
    """It is made stopped, with a store that has been written all over, as it is in service."""

    bed: Testbed
    room: Sequence[Arrival]
    """What its store must be able to hold."""
    upstreams: Sequence[Node] = ()
    _: KW_ONLY
    host: Host | None = None
    names: str = ""
    """A regular expression for the names that it asks for."""
    wrapped: bool = True
    has_failed: bool = field(default=False, init=False)
    _awaited: list[Sequence[Arrival]] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._create()

    @abstractmethod
    def _create(self) -> None: ...

    @abstractmethod
    def launch(self) -> None: ...

    def await_start(self) -> None:  # noqa: B027
        """For a system whose `launch` does not wait."""

    def await_links(self) -> None:  # noqa: B027
        """For a system whose spare links may be made long after the first."""

    @property
    @abstractmethod
    def pid(self) -> int: ...

    @abstractmethod
    def burst(self, arrivals: Sequence[Arrival]) -> Action:
        """A call that publishes them as fast as the system can. What can be made beforehand has been."""

    @abstractmethod
    def _singly(self, arrivals: Sequence[Arrival]) -> Iterator[Action]:
        """For each, a call that publishes it and waits for the answer."""

    @abstractmethod
    def _await(self, count: int, last: Arrival) -> None:
        """Until so many have come since it was made, of which that is the last."""

    @abstractmethod
    def _copies(self) -> Iterable[Copy]: ...

    def play(self, arrivals: Sequence[Arrival], speed: float = 1.0) -> list[float]:
        """Publish each product at its time, and give the moments at which that began."""
        departures, start = [], time.monotonic()
        for publish, arrival in zip(self._singly(arrivals), arrivals, strict=True):
            time.sleep(max(0, start + arrival.time / speed - time.monotonic()))
            departures.append(time.time())
            publish()
        return departures

    def await_products(self, arrivals: Sequence[Arrival]) -> None:
        self._awaited.append(arrivals)
        self._await(sum(map(len, self._awaited)), arrivals[-1])

    def arrival_times(self) -> list[float]:
        """When each of the products that were last awaited came, after checking that all are intact."""
        *before, arrivals = self._awaited
        earlier = {arrival.name for batch in before for arrival in batch}
        return check(arrivals, (copy for copy in self._copies() if copy.name not in earlier))

    def delays(self, departures: Sequence[float]) -> list[float]:
        return [came - left for left, came in zip(departures, self.arrival_times(), strict=True)]

    def processes(self) -> list[Process]:
        return usage.family(self.pid)

    def fail(self, how: Signals) -> None:
        self.has_failed = True
        self.bed.cleanup.callback(usage.send_signal, processes := self.processes(), Signals.SIGKILL)
        usage.send_signal(processes, how)


type System = type[Node]


def start(*nodes: Node) -> None:
    for node in nodes:
        node.launch()
    for node in nodes:
        node.await_start()


def connect(origin: Node, *others: Node) -> None:
    """Start them, most upstream first, and see one product reach each."""
    start(origin)
    start(*others)
    origin.play([_PROBE])
    for node in others:
        node.await_products([_PROBE])
        node.await_links()
