"""What `relayd` does when a command asks it to, over the control socket."""

from collections.abc import Callable, Mapping
from typing import Any

import trio

from relay.errors import RelayError
from relay.local import control
from relay.peer.fetching import Match
from relay.peer.node import Node
from relay.queue.entries import Query
from relay.settings import Table
from relay.site.intake import Intake
from relay.site.pooling import Pooling
from relay.site.status import Observer


class Commands:
    def __init__(
        self,
        intake: Intake,
        nodes: Mapping[bytes, Node],
        pooling: Pooling,
        observer: Observer,
        overrides: dict[str, Table],
        reload: Callable[[], None],
        read_clock: Callable[[], None],
    ) -> None:
        self._intake, self._nodes, self._pooling, self._observer = intake, nodes, pooling, observer
        self._overrides, self._reload, self._read_clock = overrides, reload, read_clock

    async def run(self, command: control.Command) -> Any:
        if isinstance(command, control.Reload):
            return self._reload()
        if isinstance(command, control.Drain):
            return self._pooling.drain(undo=command.undo)
        if isinstance(command, control.Checkpoint):
            return self._checkpoint()
        if isinstance(command, control.Status):
            return self._observer.snapshot()
        if isinstance(command, control.View):
            if command.name == "overrides":
                return self._overrides
            return self._observer.view(command.name, command.arguments)
        return await self._fetch(Query(command.id, command.group, command.name, command.time))

    def _checkpoint(self) -> int:
        try:
            self._intake.queue.checkpoint()
        except OSError as error:
            raise RelayError(f"The site cannot save its state: {error}. Check its disk.") from None
        return self._intake.queue.ring.head

    async def _fetch(self, query: Query) -> bytes | None:
        sender, receiver = trio.open_memory_channel[Match | RelayError | None](1)
        refusal = None
        for node in [self._nodes[own.network] for own in self._intake.credentials.active]:
            self._read_clock()
            node.fetcher.fetch(query, sender.send_nowait)
            if isinstance(answer := await receiver.receive(), Match):
                return answer.entry.bundle.id(answer.place)
            refusal = refusal or answer
        if refusal:
            raise refusal
        return None
