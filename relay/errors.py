"""Errors, sorted by whose fault they are, and the names of all refusals and drops."""

from enum import StrEnum


class Reason(StrEnum):
    """Why something was refused or dropped. The log and the status use these words."""

    STRANGER = "stranger"
    REVOKED = "revoked"
    EXPIRED = "expired"
    IMPOSTOR = "impostor"
    NO_RIGHT = "no-right"
    TAMPERED = "tampered"
    MALFORMED = "malformed"
    VERSION = "version"
    TOO_BIG = "too-big"
    TOO_OLD = "too-old"
    OVER_LIMIT = "over-limit"
    FULL = "full"
    REDUNDANT = "redundant"
    SILENT = "silent"
    LEAVING = "leaving"
    BROKEN_PROMISE = "broken-promise"
    GAP = "gap"
    DECLINED = "declined"
    DAMAGED = "damaged"
    DISK = "disk"
    SPOOL_FULL = "spool-full"
    ACTION = "action"


class RelayError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class DamagedError(RelayError):
    """Stored or encoded data fails its own checks."""


class Refusal(RelayError):
    """The other side sent something that is not accepted."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(f"{detail} ({reason})")
        self.reason = reason
        self.detail = detail


class Excusable(Refusal):
    """The fault may be another member's, passed on in good faith. The link that brought it goes on."""


def innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
