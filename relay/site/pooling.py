"""The daemon's side of a pool: the calls of the worker that runs the leader's rules, drains, and the view."""

from collections.abc import Mapping
from contextlib import suppress

import trio

from relay import limits
from relay.errors import RelayError
from relay.insight import snapshot
from relay.insight.snapshot import Drain, PoolMember
from relay.local import control
from relay.peer.finished import Finished, Row, tag_of
from relay.peer.node import Node
from relay.peer.pool import Pool
from relay.pqact.setup import LEADER_NAME
from relay.queue.writer import Queue
from relay.reports import log
from relay.site.workers import hold_key


class Pooling:
    network: bytes
    """The one in which the members link to each other."""

    def __init__(self, nodes: Mapping[bytes, Node], queue: Queue) -> None:
        self._nodes, self._queue = nodes, queue
        self._attendant: tuple[object, Pool] | None = None
        self._unattended = trio.Event()
        self._unattended.set()

    @property
    def _node(self) -> Node:
        return self._nodes[self.network]

    def answer(self, caller: object, duty: control.Duty) -> tuple[list[Row], bool]:
        """Some of what other members have finished, and whether the caller is to lead."""
        pool = self._node.pool
        if not self._attendant or self._attendant[0] is not caller:
            self._attendant, self._unattended = (caller, pool), trio.Event()
            pool.unreported.merge(pool.finished)
        if self._attendant[1] is not pool:
            raise RelayError("The pool's network or pass has changed, so its rules start again.")
        pool.finish(duty.finished)
        is_appointed = pool.attend(is_acting=duty.is_acting) if not duty.has_more else duty.is_acting
        if is_appointed and not pool.finished:
            self._finish_the_past(pool)
        return pool.unreported.take_page(), is_appointed

    def _finish_the_past(self, pool: Pool) -> None:
        """What came before the first leader's rules began is nobody's, though a new member may be sent it."""
        hold, past = self._queue.overflow.holds.get(hold_key(LEADER_NAME)), Finished()
        for network, streams in self._queue.index.streams.items():
            for key, stream in streams.items() if hold else ():
                assert hold
                past.add(tag_of(network, key), stream.seen - stream.since(hold.position))
        pool.unreported.merge(past)
        while rows := past.take_page():
            pool.finish(rows)

    def part(self, caller: object) -> None:
        if self._attendant and self._attendant[0] is caller:
            self._attendant[1].resign()
            self._attendant = None
            self._unattended.set()

    async def hand_over(self) -> None:
        """Once the worker has been told to stop, let it say what it finished before the links close."""
        with trio.move_on_after(limits.WORKER_STOP_WAIT):
            await self._unattended.wait()

    def drain(self, *, undo: bool) -> None:
        node = self._node
        is_last = node.dialler.mate_addresses and all(mate.beat.draining for mate in node.pool.mates.values())
        if is_last and not (undo or node.context.draining):
            raise RelayError(
                "No other member of the pool is in service, so there is nowhere to move to. "
                "Start one, or run `relay drain --undo` there."
            )
        has_heir = any(mate.beat.able and not mate.beat.draining for mate in node.pool.mates.values())
        if node.dialler.mate_addresses and node.pool.is_leading and not (undo or has_heir):
            raise RelayError(
                "No other member in service has the leader's rules ready, so none can take them over. "
                "Give one the same leader_files, and see `relay status` there."
            )
        log.info("back in service" if undo else "draining")
        for each in self._nodes.values():
            each.balancer.drain(undo=undo)

    def drain_view(self) -> Drain | None:
        if not self._node.context.draining:
            return None
        nodes, pool = self._nodes.values(), self._node.pool
        return Drain(
            sum(len(node.pool.downstreams) for node in nodes),
            sum(len(node.balancer.owed_groups) for node in nodes),
            pool.is_leading and bool(self._node.dialler.mate_addresses),
        )

    def view(self) -> snapshot.Pool | None:
        context, pool = self._node.context, self._node.pool
        if not context.settings.pool:
            return None
        own = PoolMember(
            name=context.network.own.name,
            address="",
            state="draining" if context.draining else "up",
            is_self=True,
            rank=context.settings.rank,
            leading=pool.is_leading,
            able=pool.is_attended,
            downstreams=len(pool.downstreams),
        )
        return snapshot.Pool([own, *map(self._member_at, self._node.dialler.mate_addresses)])

    def _member_at(self, address: str) -> PoolMember:
        node = self._node
        site = node.dialler.targets[address].site
        name = node.context.name_of(site) if site else None
        with suppress(KeyError):
            beat = node.pool.mates[site].beat
            return PoolMember(
                name=name,
                address=address,
                state="draining" if beat.draining else "up",
                rank=beat.rank,
                leading=beat.leading,
                able=beat.able,
                downstreams=beat.downstreams,
            )
        return PoolMember(
            name=name, address=address, state="silent" if site in node.context.links else "down"
        )
