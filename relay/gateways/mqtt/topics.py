"""Groups and names as topics, and back: `wx.radar` and `a/b` are `PREFIX/wx/radar/a%2Fb`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.product import decode_name, encode_name
from relay.subscriptions.patterns import Patterns
from relay.words import printable

# A broker hangs up on control characters, surrogates and Unicode's noncharacters.
_FORBIDDEN = "\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef" + "".join(
    chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF)
)
_NOT_IN_NAME = f"[%+#/${_FORBIDDEN}]"
_TYPED_LENGTH = 1_000


def topic_of(prefix: str, group: str, name: str) -> str:
    return _stem(prefix, group) + escaped(name)


def escaped(name: str) -> str:
    return re.sub(_NOT_IN_NAME, lambda found: _hex("%", found[0]).upper(), name)


@lru_cache(limits.CACHED_GROUPS)
def _stem(prefix: str, group: str) -> str:
    return f"{prefix}{'/' if prefix else ''}{group.replace('.', '/').replace('+', '%2B')}/"


def _hex(mark: str, text: str) -> str:
    return "".join(f"{mark}{byte:02x}" for byte in encode_name(text))


def place_of(prefix: str, topic: str) -> tuple[str, str] | None:
    """The group and the name, unless the topic is outside the prefix or has no level for a group."""
    stem, _, name = topic.rpartition("/")
    if not (group := _group_of(prefix, stem)):
        return None
    return group, decode_name(unquote_to_bytes(name)) if "%" in name else name


@lru_cache(limits.CACHED_GROUPS)
def _group_of(prefix: str, stem: str) -> str | None:
    start = f"{prefix}/" if prefix else ""
    if not stem or not stem.startswith(start):
        return None
    return ".".join(
        "+".join(map(_spelled, level.split("%2B"))) or "+" for level in stem[len(start) :].split("/")
    )


def word_of(level: str) -> str:
    """A level as a word of a group. Only levels that differ in nothing but case share one."""
    return _spelled(level) or "+"


def _spelled(text: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", lambda found: _hex("+", found[0]), text).lower()


def check_place(group: str, name: str) -> None:
    if len(group) > limits.GROUP_LENGTH:
        raise Refusal(Reason.OVER_LIMIT, f"its group would be longer than {limits.GROUP_LENGTH} characters")
    if len(name) > limits.NAME_BYTES // 4 and len(encode_name(name)) > limits.NAME_BYTES:
        raise Refusal(Reason.OVER_LIMIT, f"its name is longer than {limits.NAME_BYTES} bytes")


def filters_for(prefix: str, groups: Patterns) -> list[str]:
    """Filters that cover the groups. They hold only words that a topic spells as the group does."""
    filters = []
    for pattern in groups.patterns:
        if pattern.wanted:
            plain = re.match(r"(?:[a-z0-9_-]+(?:\.|$))*", pattern.glob)
            words = plain[0].rstrip(".") if plain else ""
            filters.append("/".join(filter(None, (prefix, words.replace(".", "/"), "#"))))
    return filters


def without_overlaps(filters: Iterable[str]) -> list[str]:
    """A broker may send a message once for each filter that it matches."""
    distinct = list(dict.fromkeys(filters))
    return [each for each in distinct if not any(matches(other, each) for other in distinct if other != each)]


def matches(topic_filter: str, topic: str) -> bool:
    """Whether a filter takes a topic, or all that another filter takes."""
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if topic.startswith("$") and wanted[0] in ("+", "#"):
        return False
    for index, level in enumerate(wanted):
        if level == "#":
            return True
        if index == len(levels) or levels[index] == "#" or level not in ("+", levels[index]):
            return False
    return len(wanted) == len(levels)


def checked(topic: str) -> str:
    if not 0 < len(topic) <= _TYPED_LENGTH or re.search(f"^[$]|[+#{_FORBIDDEN}]", topic):
        raise RelayError(f"'{printable(topic[:200])}' cannot be part of a topic. Leave out + # and $.")
    return topic


def checked_level(level: str) -> str:
    if "/" in checked(level):
        raise RelayError(f"{level!r} has more than one level. Leave out the /.")
    return level


def checked_filter(topic_filter: str) -> str:
    try:
        checked(re.sub(r"(?<![^/])(?:\+(?![^/])|#\Z)", "x", topic_filter))
    except RelayError:
        raise RelayError(
            f"'{printable(topic_filter[:200])}' is not a topic filter. "
            "Use + for one whole level, and # only as the last level."
        ) from None
    return topic_filter
