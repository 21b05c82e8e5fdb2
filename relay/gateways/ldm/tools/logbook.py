"""Log lines in LDM's layout, since scripts pick them apart by column."""

import logging
import time
from functools import lru_cache

from relay.gateways.ldm.protocol.messages import Info
from relay.product import decode_name
from relay.reports import log
from relay.subscriptions.feedtypes import format_feedtype
from relay.words import printable

NOTE = 25

_LEVELS = {NOTE: "NOTE", logging.WARNING: "WARN"}
_feedtype_name = lru_cache(64)(format_feedtype)


class _Layout(logging.Formatter):
    def __init__(self, tool: str) -> None:
        super().__init__()
        self._tool = tool

    def format(self, record: logging.LogRecord) -> str:
        process, place = (
            f"{self._tool}[{record.process}]",
            f"{record.filename}:{record.funcName}:{record.lineno}",
        )
        level = _LEVELS.get(record.levelno, record.levelname)
        moment = _stamp(record.created, "%Y%m%dT%H%M%S")
        return f"{moment}Z {process:27} {place:35} {level:5} {printable(record.getMessage())}"


def open_log(tool: str, destination: str, *, verbose: bool, debug: bool) -> None:
    """`destination` is - for standard error, empty for the system log, or else a file to append to."""
    handler: logging.Handler
    if destination == "-":
        handler = logging.StreamHandler()
    elif destination:
        handler = logging.FileHandler(destination, encoding="utf-8")
    else:
        from logging.handlers import SysLogHandler

        handler = SysLogHandler("/dev/log", SysLogHandler.LOG_LOCAL0)
        handler.priority_map = handler.priority_map | {f"Level {NOTE}": "notice"}  # type: ignore[misc]
    handler.setFormatter(_Layout(tool))
    log.handlers = [handler]
    log.setLevel(logging.DEBUG if debug else logging.INFO if verbose else NOTE)


def is_verbose() -> bool:
    return log.isEnabledFor(logging.INFO)


def log_product(info: Info, *, with_origin: bool = False) -> None:
    if is_verbose():
        origin = f" {decode_name(info.origin)}" if with_origin else ""
        log.info(describe(info, with_signature=log.isEnabledFor(logging.DEBUG)) + origin, stacklevel=2)


def describe(info: Info, *, with_signature: bool) -> str:
    return (
        f"{info.signature.hex() + ' ' if with_signature else ''}{info.size:10} "
        f"{_stamp(info.created, '%Y%m%d%H%M%S')} {_feedtype_name(info.feedtype)} {info.sequence:03}  "
        f"{decode_name(info.identifier)}"
    )


def _stamp(moment: float, layout: str) -> str:
    seconds, microseconds = divmod(round(moment * 1e6), 10**6)
    return f"{time.strftime(layout, time.gmtime(seconds))}.{microseconds:06}"
