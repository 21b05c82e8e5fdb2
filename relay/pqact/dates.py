"""The dates in arguments, which all come from a product's creation time in UTC."""

import time
from datetime import date, timedelta
from functools import lru_cache

from relay import limits

DAY_CODES = ("yyyy", "yy", "mm", "mmm", "dd", "ddd", "hh")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FORMATS = {"yyyy": "%Y", "yy": "%y", "mm": "%m", "dd": "%d", "ddd": "%j"}
_LAST_SECOND = 253_370_764_799  # Of the year 9998.


def creation_second(created: float) -> int:
    """An origin's clock can say anything, and must not be able to stop the rules."""
    return int(created) if 0 <= created <= _LAST_SECOND else 0


@lru_cache(limits.CACHED_DATES)
def format_times(formats: tuple[str, ...], second: int) -> tuple[str, ...]:
    moment = time.gmtime(second)
    # The C library's %s depends on the local time zone.
    return tuple(str(second) if each == "%s" else time.strftime(each, moment) for each in formats)


@lru_cache(limits.CACHED_DATES)
def format_day(day: str, codes: tuple[str, ...], hour: int) -> tuple[str, ...]:
    """The text of `(day:code)` for each code, for a product made in this hour since 1970."""
    if not (len(day) == 2 and day.isascii() and day.isdigit()):
        return tuple(f"({day}:{code})" for code in codes)
    if int(day) > 31:
        return tuple(code.lower() for code in codes)
    meant = _recent(int(day), date(1970, 1, 1) + timedelta(hour // 24))
    texts = {code: meant.strftime(layout) for code, layout in _FORMATS.items()}
    texts |= {"mmm": _MONTHS[meant.month - 1], "hh": f"{hour % 24:02}"}
    return tuple(texts.get(code.lower(), "") for code in codes)


def _recent(day: int, today: date) -> date:
    """That day of next month, this month or last month: the first that is no later than tomorrow."""
    if day == 0:
        return today
    for shift in (1, 0, -1):
        year, month = divmod(today.year * 12 + today.month - 1 + shift, 12)
        candidate = date(year, month + 1, 1) + timedelta(day - 1)
        if (candidate - today).days <= 1:
            break
    return candidate
