"""The server's side of one connection. Bytes go in, and what to answer or to judge comes out, in order."""

from collections.abc import Callable, Iterable, Sequence
from hmac import compare_digest
from typing import NamedTuple, Protocol

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.nntp import letters
from relay.gateways.nntp.revoking import is_notice
from relay.gateways.nntp.setup import Peer
from relay.gateways.nntp.wire import END, Splitter, reply
from relay.reports import Report
from relay.words import printable

GREETING = reply(201, b"relay news gateway, posting not allowed")
PASSING = {Reason.DISK, Reason.FULL, Reason.SPOOL_FULL, Reason.LEAVING}
"""The refusals after which an article is worth sending again."""

_LONGEST_ID = 250
_UNKNOWN = reply(500, b"Unknown command")
_BAD_SYNTAX = reply(501, b"Syntax error")


class Arrival(NamedTuple):
    peer: Peer
    message_id: bytes
    streamed: bool
    text: bytes | Refusal


type Step = bytes | Iterable[bytes] | Arrival
"""An answer, one that is worked out as it is sent, or an article to be judged and answered."""


class Host(Protocol):
    @property
    def peers(self) -> Sequence[Peer]:
        """Those that may feed this site from the connection's address."""

    @property
    def is_full(self) -> bool: ...

    def is_known(self, tag: bytes, mark: bytes) -> bool: ...

    def read(self, command: bytes, arguments: list[bytes]) -> Iterable[bytes] | None:
        """The answer to a newsreader's command, or None if it is not one."""


class Session:
    def __init__(self, host: Host, report: Report) -> None:
        self.is_over = False
        self.feeding: Peer | None = None
        self._host = host
        self._report = report
        self._splitter = Splitter()
        self._coming: tuple[Peer, bytes, bool] | None = None
        self._user: bytes | None = None
        self._login = b"", b""
        self._failed_logins = 0
        self._commands: dict[bytes, Callable[[list[bytes]], bytes]] = {
            b"CAPABILITIES": self._capabilities,
            b"MODE": self._mode,
            b"AUTHINFO": self._authenticate,
            b"QUIT": lambda _: self._end(205, b"Goodbye"),
        }

    @property
    def peer(self) -> Peer | None:
        """It is looked up anew each time, so that a reload takes hold on open connections."""
        peers, (user, password) = self._host.peers, self._login
        for peer in peers if password else ():
            if peer.user.encode() == user and compare_digest(peer.password.encode(), password):
                return peer
        return next((peer for peer in peers if not peer.password), None)

    def receive(self, data: bytes) -> list[Step]:
        self._splitter.add(data)
        steps: list[Step] = []
        try:
            while not self.is_over and (step := self._next()) is not None:
                steps += [step] if step else []
        except Refusal as refusal:
            self._report(refusal.reason, refusal.detail, 1)
            steps.append(self._end(400, refusal.detail.encode()))
        return steps

    def _next(self) -> Step | None:
        if self._coming:
            if (text := self._splitter.block()) is None:
                return None
            arrival, self._coming = Arrival(*self._coming, text), None
            return arrival
        if (line := self._splitter.line()) is None:
            return None
        command, *arguments = line.split() or [b""]
        if (command := command.upper()) in (b"CHECK", b"TAKETHIS", b"IHAVE"):
            return self._on_offer(command, arguments)
        if command == b"AUTHINFO":
            arguments = line.split(None, 2)[1:]
        elif arguments and arguments[-1].startswith(b"HTTP/"):
            # A web page could otherwise make a browser send commands from a peer's address.
            raise Refusal(Reason.MALFORMED, "this is a news server, not a web server")
        if handler := self._commands.get(command):
            return handler(arguments)
        return self._host.read(command, arguments) or _UNKNOWN

    def _end(self, code: int, text: bytes) -> bytes:
        self.is_over = True
        return reply(code, text)

    def _capabilities(self, _: list[bytes]) -> bytes:
        lines = [b"VERSION 2", b"IMPLEMENTATION relay", b"READER", b"OVER MSGID", b"HDR"]
        lines.append(b"LIST ACTIVE COUNTS HEADERS NEWSGROUPS OVERVIEW.FMT")
        lines += [b"IHAVE", b"STREAMING"] * bool(self.peer)
        lines += [b"AUTHINFO USER"] * (not self._login[1] and any(peer.password for peer in self._host.peers))
        return reply(101, b"Capabilities") + b"\r\n".join([*lines, END])

    def _mode(self, arguments: list[bytes]) -> bytes:
        match [word.upper() for word in arguments]:
            case [b"READER"]:
                return GREETING
            case [b"STREAM"]:
                self.feeding = self.peer
                return reply(203, b"Streaming permitted") if self.feeding else self._turn_away()
        return _BAD_SYNTAX

    def _turn_away(self) -> bytes:
        if self._host.peers:
            self._report(Reason.STRANGER, "it tried to feed this site without its password", 1)
            return reply(480, b"Give the password first")
        self._report(
            Reason.STRANGER, "it tried to feed this site, and no peer with accept or trust is there", 1
        )
        return reply(502, b"Your address may not feed this site")

    def _authenticate(self, arguments: list[bytes]) -> bytes:
        if len(arguments) != 2 or arguments[0].upper() not in (b"USER", b"PASS"):
            return _BAD_SYNTAX
        if arguments[0].upper() == b"USER":
            self._user = arguments[1]
            return reply(381, b"Password required")
        if self._user is None:
            return reply(482, b"Give the user first")
        self._login, self._user = (self._user, arguments[1]), None
        if self.peer:
            return reply(281, b"Accepted")
        self._login, self._failed_logins = (b"", b""), self._failed_logins + 1
        self._report(Reason.IMPOSTOR, "it gave a wrong user or password", 1)
        self.is_over = self._failed_logins >= limits.NNTP_PASSWORD_TRIES
        return reply(481, b"Wrong user or password")

    def _on_offer(self, command: bytes, arguments: list[bytes]) -> bytes:
        peer, offered = self.peer, arguments[0] if len(arguments) == 1 else b""
        well_formed = offered[:1] + offered[-1:] == b"<>" and len(offered) <= _LONGEST_ID
        if not peer or not well_formed:
            self.is_over = command == b"TAKETHIS"  # Its article must not be taken for commands.
            return _BAD_SYNTAX if peer else self._turn_away()
        self.feeding = peer
        if command == b"TAKETHIS":
            self._coming = peer, offered, True
            return b""
        unwanted, later, wanted = (438, 431, 238) if command == b"CHECK" else (435, 436, 335)
        if not self._wants(peer, offered):
            return reply(unwanted, offered)
        if self._host.is_full:
            return reply(later, offered)
        self._coming = (peer, offered, False) if command == b"IHAVE" else None
        return reply(wanted, offered)

    def _wants(self, peer: Peer, offered: bytes) -> bool:
        if sealed := letters.tag_and_mark(offered):
            return not self._host.is_known(*sealed)
        if is_notice(offered):
            return True
        if not peer.trust.text:
            self._report(Reason.NO_RIGHT, "it offered an article that has no seal, and is not trusted", 1)
        return bool(peer.trust.text)

    def answer(self, arrival: Arrival, refusal: Refusal | None) -> bytes:
        """After a 400, send nothing more."""
        if not refusal:
            return reply(239 if arrival.streamed else 235, arrival.message_id)
        shown = arrival.message_id.decode(errors="replace")
        self._report(refusal.reason, f"refused {shown}: {refusal.detail}", 1)
        if refusal.reason not in PASSING:
            words = printable(str(refusal))[:400].encode(errors="replace")
            return reply(439, arrival.message_id) if arrival.streamed else reply(437, words)
        # A stream has no way to say "later" of an article that has been sent.
        return self._end(400, b"Try again later") if arrival.streamed else reply(436, b"Try again later")
