"""Reading the files that people type, however their editors save them."""

import re
from os import PathLike

from relay.errors import RelayError
from relay.words import format_size

_CURLY = "\u2018\u2019\u201c\u201d\u201e"
_NOT_UTF8 = "[\udc80-\udcff]"
_LOOK_ALIKES = {
    "\xa0": "It has a no-break space, as text copied from a web page does. Type a plain one.",
    f"[{_CURLY}]": 'It has curly quotes. Type straight ones: ".',
    _NOT_UTF8: "It is not UTF-8 text. Save it as UTF-8.",
}


def read_typed(path: str | PathLike[str], most: int, *, called: str = "", any_bytes: bool = False) -> str:
    """Its lines end in a newline alone. Errors say `called`, if that is given, in place of the path."""
    called = called or str(path)
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            text = file.read(most + 1)
    except OSError as error:
        raise RelayError(f"Cannot read {called}: {error.strerror}. Check the path and its rights.") from None
    if "\0" in text:
        raise RelayError(f"Cannot read {called}: it is binary or UTF-16. Save it as UTF-8 text.")
    if not any_bytes and (odd := re.search(_NOT_UTF8, text)):
        line = text.count("\n", 0, odd.start()) + 1
        raise RelayError(f"Cannot read {called}: line {line} is not UTF-8 text. Save it as UTF-8.")
    if len(text) > most:
        raise RelayError(f"Cannot read {called}: it is over {format_size(most)}. Make it shorter.")
    # Files that were joined together have a byte-order mark wherever one of them began.
    return re.sub("(?m)^\ufeff+", "", text)


def as_it_looks(text: str) -> str:
    """Of rules, in which a no-break space from a web page would keep a pattern from ever matching."""
    return text.replace("\xa0", " ")


def look_alike_in(text: str) -> str | None:
    """Of text that was refused, a cause that cannot be seen by looking at it."""
    return next((cause for pattern, cause in _LOOK_ALIKES.items() if re.search(pattern, text)), None)


def refuse_curly_quotes(*words: str) -> None:
    if any(word.startswith(tuple(_CURLY)) for word in words):
        raise RelayError('These quotes are curly. Type straight ones: ".')
