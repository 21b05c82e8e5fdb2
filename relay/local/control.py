"""What commands and programs say to their site's daemon, and their end of the connection."""

import socket
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, get_args

from relay import limits
from relay.codec.bundle import Columns
from relay.codec.frames import FrameReader, frame_start
from relay.codec.records import Count, Id, Record, pack, unpacker
from relay.errors import Reason, RelayError
from relay.local.directory import Site
from relay.product import Buffer


class Publish(Record, tag="publish-1"):
    """Its body is the products. A large one follows instead, as one Upload for each chunk."""

    batch: Id
    network: str | None
    columns: Columns
    relayed: bool = False
    """Its source still has it, so it is not kept for an absent peer, and a full spool does not refuse it."""


class Upload(Record, tag="upload"):
    pass


class Published(Record, tag="published"):
    """It is on disk."""

    ids: bytes
    duplicates: list[int]
    networks: list[str]


class Sealed(Record, tag="sealed-1"):
    """A bundle that some site sealed, brought by a gateway. Its body is the products that are not absent."""

    chain: list[bytes]
    """The pass of its origin."""
    seal: bytes
    absent: list[Count]
    path: bytes
    patience: float | None
    """How long it may wait for earlier products. With None, it has no body, and is only asked about."""


class SealedChunk(Record, tag="sealed-chunk"):
    """Its body is a chunk of the large product that the last `Sealed` was about."""

    number: Count


class Fate(Record, tag="fate"):
    """What has become of a `Sealed`. Until it is stored, the gateway must keep it, and ask again."""

    stored: bool
    """All that is not absent is on disk."""
    complete: bool
    """So is the rest."""
    waiting: bool
    chunks: list[int]
    """Some of the chunks that must be sent before it is."""
    following: int
    """The number that comes next in its stream, or 0 if that is not known."""


class Refused(Record, tag="refused"):
    reason: Reason
    detail: str


class PassOf(Record, tag="pass-of"):
    """The answer is the chain of a pass, or None if it is unknown or revoked."""

    network: bytes
    id: bytes


class Revocations(Record, tag="revocations"):
    """The answer is some of those that the site knows, in the order in which it learned them."""

    network: bytes
    first: Count


class Revoke(Record, tag="revoke"):
    """A signed revocation that a gateway brought."""

    signed: bytes


class Follow(Record, tag="follow"):
    """Keep the queue from `needed` on. If `read` is given, answer once the queue has grown past it."""

    name: str | None
    needed: Count
    read: Count | None


class Fetch(Record, tag="fetch"):
    id: bytes
    group: str
    name: bytes
    time: float


class Status(Record, tag="status"):
    pass


class View(Record, tag="view"):
    """Something that only the daemon knows, by name."""

    name: str
    arguments: dict[str, Any]


class Reload(Record, tag="reload"):
    pass


class Drain(Record, tag="drain"):
    undo: bool


class Checkpoint(Record, tag="checkpoint"):
    """Bring the state on disk up to date. The answer is the position that it then describes."""


class Duty(Record, tag="duty-1"):
    """From the worker for a pool's rules. The answer is what others have finished, and whether to lead."""

    finished: list[tuple[bytes, list[int]]]
    is_acting: bool
    has_more: bool


class Done(Record, tag="done"):
    result: Any = None


class Failed(Record, tag="failed"):
    message: str
    reason: Reason | None = None

    @property
    def detail(self) -> str:
        return self.message.removesuffix(f" ({self.reason}).")

    @property
    def final_reason(self) -> Reason | None:
        """Why products were refused, if waiting would not help."""
        return self.reason if self.reason in (Reason.NO_RIGHT, Reason.TOO_BIG) else None


Command = Fetch | Status | View | Reload | Drain | Checkpoint
FromGateway = Sealed | SealedChunk | PassOf | Revocations | Revoke
Request = Publish | Upload | FromGateway | Follow | Duty | Command
Reply = Published | Fate | Refused | Done | Failed


unpack_request: Callable[[Buffer], Request] = unpacker(*get_args(Request))
_unpack_reply: Callable[[Buffer], Reply] = unpacker(*get_args(Reply))


class Client:
    """Raises ConnectionError if the daemon stops."""

    def __init__(self, connection: socket.socket, timeout: float | None = limits.WRITER_WAIT) -> None:
        self.socket = connection
        connection.settimeout(timeout)
        self._reader = FrameReader(limits.REPLY_BYTES)
        self._replies: deque[Reply] = deque()

    def send(self, request: Request, body: Buffer = b"") -> None:
        self.send_many([(request, body)])

    def send_many(self, requests: Iterable[tuple[Request, Buffer]]) -> int:
        """Small ones go together, so that the daemon is woken less often. Says how many there were."""
        gathered, count = b"", 0
        for request, body in requests:
            gathered, count = gathered + frame_start(pack(request), len(body)), count + 1
            if len(gathered) + len(body) < 16 * limits.KIB:
                gathered += body
            else:
                self._write(gathered, body)
                gathered = b""
        self._write(gathered)
        return count

    def _write(self, *pieces: Buffer) -> None:
        try:
            for piece in filter(None, pieces):
                self.socket.sendall(piece, socket.MSG_NOSIGNAL)
        except TimeoutError:
            raise _unresponsive() from None

    def receive(self) -> Reply:
        while not self._replies:
            try:
                count = self.socket.recv_into(self._reader.space)
            except TimeoutError:
                raise _unresponsive() from None
            if not count:
                raise ConnectionResetError
            self._replies.extend(_unpack_reply(head) for head, _ in self._reader.filled(count))
        return self._replies.popleft()

    def ask(self, request: Request) -> Done:
        self.send(request)
        if isinstance(reply := self.receive(), Failed):
            raise RelayError(reply.message)
        assert isinstance(reply, Done)
        return reply

    def close(self) -> None:
        self.socket.close()


def _unresponsive() -> RelayError:
    return RelayError(f"relayd has not answered for {limits.WRITER_WAIT:.0f} s. See its log, or restart it.")


def ask(site: Site, request: Request, timeout: float | None = limits.WRITER_WAIT) -> Done | None:
    """The daemon's answer, or None if it is not running."""
    if not (connection := site.connect()):
        return None
    with closing(Client(connection, timeout)) as client:
        try:
            return client.ask(request)
        except ConnectionError:
            return None


def reload(site: Site) -> bool:
    """Have the daemon read its files again. Say whether it is running."""
    return ask(site, Reload()) is not None
