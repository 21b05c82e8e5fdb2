"""The text of `relay.toml`, as people type it: in any letter case, and with mistakes to be pointed at."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relay.errors import RelayError
from relay.settings import (
    Mistake,
    Table,
)
from relay.typed import look_alike_in


def parse_toml(text: str, path: Path) -> Table:
    try:
        document: Table = _folded(tomllib.loads(text))
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        typed = text.split("\n")[int(place[1]) - 1] if place else ""
        fix = look_alike_in(typed) or 'Put text in straight quotes, like want = "wx.*".'
        raise RelayError(f"{path} is not valid TOML: {error}. {fix}") from None
    except RecursionError:
        raise RelayError(f"{path} has brackets or dotted keys nested too deeply. Remove them.") from None
    return document


def _folded(value: Any, within: str = "") -> Any:
    if isinstance(value, dict):
        keys = Counter(key.lower() for key in value)
        if twice := next((key for key, count in keys.items() if count > 1), None):
            raise Mistake(twice, f"{twice} is set twice. Remove one.")
        return dict(zip(keys, map(_folded, value.values(), keys, strict=True), strict=True))
    if isinstance(value, str) and "\0" in value:
        raise Mistake(within, f"{within} has a NUL in it. Remove that.")
    if isinstance(value, int) and abs(value) > 2**63:
        raise Mistake(within, f"{within} is too large a number. Correct it.")
    return [_folded(each, within) for each in value] if isinstance(value, list) else value


def line_of(mistake: Mistake, text: str, service: str | None) -> int | None:
    name, index = mistake.within or ("", 0)
    heading = r"\.".join(filter(None, (service, name)))
    starts = [each.start() for each in re.finditer(rf"(?mi)^[ \t]*\[\[?\s*{heading}\s*\]", text)]
    start = starts[index] if index < len(starts) else 0
    line = re.compile(rf"""(?mi)^[ \t\["']*{re.escape(mistake.key)}["']?\s*[=.\]]""").search(text, start)
    return text.count("\n", 0, line.start()) + 1 if line else None


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)
