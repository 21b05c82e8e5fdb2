"""What a host that has connected may ask for or offer, and the answers that it gets."""

from collections.abc import Callable
from typing import NamedTuple

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.ldm.access import Access, Grant
from relay.gateways.ldm.protocol import xdr
from relay.gateways.ldm.protocol.messages import (
    EVERYTHING,
    PRIMARY,
    Code,
    Procedure,
    ProductClass,
    Selection,
    Spec,
    read_class,
)
from relay.gateways.ldm.protocol.receiving import Receiver
from relay.gateways.ldm.protocol.rpc import Link, Sequel, Status
from relay.gateways.ldm.protocol.sending import Manner, manner_for

_VERSIONS = (5, 6)
_BRINGING = (Procedure.HEREIS, Procedure.COMINGSOON, Procedure.BLKDATA)


class Order(NamedTuple):
    """A request that has been granted."""

    wanted: ProductClass
    manner: Manner
    grants: tuple[Grant, ...]
    """One for each spec, as are the `selections`."""
    selections: tuple[Selection, ...]

    def admits(self, feedtype: int, identifier: bytes) -> bool:
        for grant, selection in zip(self.grants, self.selections, strict=True):
            if selection.matches(feedtype, identifier) and grant.admits(feedtype, identifier):
                return True
        return False


def grants_for(access: Access, wanted: ProductClass) -> tuple[Grant, ...]:
    return tuple(access.grant(spec.feedtype) for spec in wanted.specs)


class Server:
    """Answers until there is an `order` to carry out, or an `offer` whose products go to the receiver.

    A refusal is put in the link's output before it is raised.
    """

    def __init__(
        self, link: Link, access: Access, receiver: Receiver, number: int, is_alive: Callable[[int], bool]
    ) -> None:
        """`number` stands for this connection where LDM gives a process id."""
        self.order: Order | None = None
        self.offer: ProductClass | None = None
        self._link = link
        self._access = access
        self._receiver = receiver
        self._number = number
        self._is_alive = is_alive
        self._after: bytes | None = None
        link.on_call = self._on_call

    def greet(self) -> None:
        if not self._access.is_known:
            self._link.deny(0)
            raise Refusal(Reason.STRANGER, "no ALLOW or ACCEPT entry matches it. Add one, if it is welcome")

    def _on_call(
        self, xid: int, version: int, procedure: int, arguments: xdr.Reader, whole: bool
    ) -> Sequel | None:
        link = self._link
        if version not in _VERSIONS:
            link.reply(xid, xdr.words(*_VERSIONS), status=Status.PROGRAM_MISMATCH)
        elif procedure == Procedure.NULL:
            link.reply(xid)
        elif procedure in (Procedure.FEEDME, Procedure.NOTIFYME):
            wanted, manner = self._read_request(xid, version, procedure, arguments)
            self._request(xid, version, wanted, manner)
        elif version == 6 and procedure == Procedure.HIYA:
            self._hiya(xid, self._read_class(xid, arguments))
        elif version == 6 and procedure == Procedure.IS_ALIVE:
            link.reply(xid, xdr.words(self._is_alive(arguments.word())))
            link.is_finished = True
        elif procedure in _BRINGING:
            link.deny(xid)
            raise Refusal(Reason.NO_RIGHT, "it sent a product without saying HIYA")
        else:
            link.decline(xid)
        return None

    def _read_class(self, xid: int, arguments: xdr.Reader) -> ProductClass:
        try:
            return read_class(arguments)
        except Refusal:
            self._link.reply(xid, status=Status.GARBAGE_ARGUMENTS)
            raise

    def _read_request(
        self, xid: int, version: int, procedure: int, arguments: xdr.Reader
    ) -> tuple[ProductClass, Manner]:
        wanted = self._read_class(xid, arguments)
        # After a RECLASS, LDM asks again without its signature.
        self._after = wanted.after or self._after
        wanted = wanted._replace(after=self._after)
        if procedure == Procedure.NOTIFYME:
            return wanted, Manner.NOTICES
        return wanted, manner_for(arguments.word()) if version == 6 else Manner.OFFERED

    def _request(self, xid: int, version: int, wanted: ProductClass, manner: Manner) -> None:
        link, grants = self._link, grants_for(self._access, wanted)
        allowed = tuple(
            Spec(grant.feedtypes, spec.pattern)
            for spec, grant in zip(wanted.specs, grants, strict=True)
            if grant.feedtypes
        )
        if not allowed:
            link.deny(xid)
            raise Refusal(Reason.NO_RIGHT, f"no ALLOW entry grants it any of {wanted}")
        try:
            selections = tuple(Selection.of_peer((spec,)) for spec in allowed)
        except Refusal:
            link.reply(xid, xdr.words(Code.BADPATTERN))
            raise
        if allowed != wanted.specs:
            link.reply(xid, xdr.words(Code.RECLASS) + wanted._replace(specs=allowed, after=None).pack())
            return
        link.reply(xid, xdr.words(Code.OK, self._number) if version == 6 else xdr.words(Code.OK))
        link.version, link.on_call = version, link.decline
        self.order = Order(wanted, manner, grants, selections)

    def _hiya(self, xid: int, offered: ProductClass) -> None:
        link, entries = self._link, self._access.acceptable(offered.feedtype)
        accepted = offered._replace(
            specs=tuple(dict.fromkeys(Spec(each.feedtypes, each.pattern) for each in entries)), after=None
        )
        if not entries:
            link.deny(xid)
            raise Refusal(Reason.NO_RIGHT, f"no ACCEPT entry lets it send any of {offered}")
        if len(accepted.specs) > limits.LDM_SPECS:
            accepted = accepted._replace(specs=(Spec(accepted.feedtype),))
        if accepted.specs in (offered.specs, (Spec(offered.feedtype, EVERYTHING),)):
            link.reply(xid, xdr.words(Code.OK, PRIMARY))
        else:
            link.reply(xid, xdr.words(Code.RECLASS) + accepted.pack() + xdr.words(PRIMARY))
        link.on_call = self._receiver.on_call
        self.offer = accepted
