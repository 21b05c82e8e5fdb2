"""The one log: a line for each event, readable or JSON, with repeats folded."""

import json
import logging
import time
from collections import Counter

from relay.words import format_time, printable

_PERIOD = 60.0
_UNFOLDED = 3
_REMEMBERED = 10_000


class Readable(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        repeats = f" (and {record.repeats:,} more times)" if hasattr(record, "repeats") else ""
        return f"{format_time(record.created)} {record.levelname:7} {printable(record.message)}{repeats}"


class Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": record.created, "level": record.levelname.lower(), "message": record.getMessage()}
        line |= {key: value for key in ("reason", "worker", "repeats") if (value := vars(record).get(key))}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class Folding(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes the same line only a few times a minute, and then says how often it came again."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[tuple[int, str]] = Counter()
        self._folded: dict[tuple[int, str], logging.LogRecord] = {}
        self._period_start = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.maintain()
        key = record.levelno, record.getMessage()
        self._counts[key] += 1
        if self._counts[key] <= _UNFOLDED:
            super().emit(record)
        else:
            self._folded[key] = record

    def maintain(self) -> None:
        if time.monotonic() > self._period_start + _PERIOD or len(self._counts) >= _REMEMBERED:
            self._unfold()

    def _unfold(self) -> None:
        counts, folded = self._counts, self._folded
        self._counts, self._folded, self._period_start = Counter(), {}, time.monotonic()
        for key, record in folded.items():
            record.repeats = counts[key] - _UNFOLDED
            super().emit(record)

    def close(self) -> None:
        self._unfold()
        super().close()


def start_log(*, as_json: bool) -> None:
    handler = Folding()
    handler.setFormatter(Json() if as_json else Readable())
    logging.basicConfig(handlers=[handler], level=logging.INFO)


def maintain_log() -> None:
    """Call this now and then, or a count waits for the next line."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler, Folding):
            handler.maintain()
