"""A newsreader's commands (RFC 3977). Each answer is worked out as it is sent, so none need fit in memory."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from relay.errors import Refusal, RelayError
from relay.gateways.nntp import articles
from relay.gateways.nntp.library import Library
from relay.gateways.nntp.numbers import Group
from relay.gateways.nntp.outgoing import Draft
from relay.gateways.nntp.wire import END, reply
from relay.subscriptions.patterns import Patterns, split_patterns

Answer = Iterable[bytes]
_Numbered = tuple[int, Draft]

_HIGHEST = 10**16
_RANGE = re.compile(rb"(\d{1,16})(-(\d{1,16})?)?")
_OVERVIEW = [b"Subject:", b"From:", b"Date:", b"Message-ID:", b"References:", b":bytes", b":lines"]
_PARTS = {b"ARTICLE": 220, b"HEAD": 221, b"BODY": 222, b"STAT": 223}
_GROUP_LINES: dict[bytes, Callable[[Group], str]] = {
    b"ACTIVE": lambda group: f"{group.name} {group.high} {group.low} n",
    b"COUNTS": lambda group: f"{group.name} {group.high} {group.low} {group.high + 1 - group.low} n",
    b"NEWSGROUPS": lambda group: f"{group.name}\tProducts from a relay site",
}


class _No(Exception):
    """Has the code and the words of a failure."""


_BAD_SYNTAX = 501, b"Syntax error"


class Reading:
    def __init__(self, library: Library, may_see: Callable[[str], bool]) -> None:
        self._library = library
        self._may_see = may_see
        self._group = ""
        self._current = self._last_read = 0
        self._is_reading_on = False
        self._ready: dict[bytes, bytes] = {}
        """The body of the article that is likely to be asked for next, by its Message-ID."""
        self._commands: dict[bytes, Callable[[list[bytes]], Answer]] = {
            **{name: partial(self._article, code) for name, code in _PARTS.items()},
            b"GROUP": lambda arguments: [self._select(_only(arguments))],
            b"LISTGROUP": self._list_group,
            b"LIST": self._list,
            b"NEWGROUPS": self._new_groups,
            b"NEXT": partial(self._step, True),
            b"LAST": partial(self._step, False),
            b"OVER": self._overview,
            b"XOVER": self._overview,
            b"HDR": partial(self._headers, 225),
            b"XHDR": partial(self._headers, 221),
            b"DATE": lambda _: [reply(111, time.strftime("%Y%m%d%H%M%S", time.gmtime()).encode())],
            b"HELP": lambda _: _block(100, b"Commands", sorted(self._commands)),
            b"POST": lambda _: [reply(440, b"Posting is not allowed; use relay insert")],
        }

    def answer(self, command: bytes, arguments: list[bytes]) -> Answer | None:
        handler = self._commands.get(command)
        return _answered(handler, arguments) if handler else None

    def look_ahead(self) -> None:
        """Encode the next article while the newsreader is busy with the last."""
        if self._is_reading_on:
            self._is_reading_on, number = False, self._last_read + 1
            with suppress(Refusal):
                following = self._library.between(self._group, number, number)
                self._ready = {draft.message_id: draft.body() for _, draft in following}

    def _groups(self, name: str | None = None) -> Iterator[Group]:
        return (group for group in self._library.groups(name) if self._may_see(group.name))

    def _select(self, name: bytes) -> bytes:
        if not (group := next(self._groups(name.decode(errors="replace").lower()), None)):
            raise _No(411, b"No such group")
        self._group, self._current = group.name, group.low if group.low <= group.high else 0
        return reply(211, f"{group.high + 1 - group.low} {group.low} {group.high} {group.name}".encode())

    def _selected(self) -> str:
        if not self._group or not self._may_see(self._group):
            raise _No(412, b"No group is selected")
        return self._group

    def _list_group(self, arguments: list[bytes]) -> Answer:
        low, high = _range(_only(arguments[1:])) if arguments[1:] else (1, _HIGHEST)
        status = self._select(arguments[0] if arguments else self._selected().encode())
        numbers = (b"%d\r\n" % number for number, _ in self._library.between(self._group, low, high))
        return chain([status], numbers, [END])

    def _list(self, arguments: list[bytes]) -> Answer:
        keyword = arguments[0].upper() if arguments else b"ACTIVE"
        if keyword in (b"OVERVIEW.FMT", b"HEADERS"):
            return _block(
                215, b"Fields", _OVERVIEW if keyword == b"OVERVIEW.FMT" else [b":", *_OVERVIEW[-2:]]
            )
        if not (line_of := _GROUP_LINES.get(keyword)):
            raise _No(503, b"No such list is kept")
        try:
            wanted = Patterns(split_patterns((_only(arguments[1:]) if arguments[1:] else b"*").decode()))
        except RelayError, UnicodeError:
            raise _No(*_BAD_SYNTAX) from None
        return _block(
            215, b"Groups", (line_of(each).encode() for each in self._groups() if each.name in wanted)
        )

    def _new_groups(self, arguments: list[bytes]) -> Answer:
        try:
            day, hour = (word.decode() for word in arguments[:2])
            since = datetime.strptime(day + hour, f"%{'Y' if len(day) == 8 else 'y'}%m%d%H%M%S").replace(
                tzinfo=UTC
            )
        except ValueError:
            raise _No(*_BAD_SYNTAX) from None
        new = (each for each in self._groups() if each.created >= since.timestamp())
        return _block(231, b"New groups", (_GROUP_LINES[b"ACTIVE"](each).encode() for each in new))

    def _chosen(self, arguments: list[bytes], *, ranged: bool) -> Iterator[_Numbered]:
        """The articles that a command is about. There is at least one."""
        word = _only(arguments) if arguments else b""
        if word.startswith(b"<"):
            draft = self._library.find(word)
            if not draft or not self._may_see(draft.label.group):
                raise _No(430, b"No such article")
            return iter([(0, draft)])
        if word and not (ranged or word.isdigit()):
            raise _No(*_BAD_SYNTAX)
        found = self._library.between(self._selected(), *(_range(word) if word else (self._current,) * 2))
        if not (first := next(found, None)):
            raise _No(423, b"No such article number") if word else _No(420, b"No article is selected")
        return chain([first], found)

    def _article(self, code: int, arguments: list[bytes]) -> Answer:
        number, draft = next(self._chosen(arguments, ranged=False))
        head = [draft.head()] if code in (220, 221) else []
        body = [self._body(number, draft)] if code in (220, 222) else []
        self._current = number or self._current
        status = reply(code, b"%d %b" % (number, draft.message_id))
        return [status, *head, *[b"\r\n"] * (code == 220), *body, *[END] * (code != 223)]

    def _body(self, number: int, draft: Draft) -> bytes:
        self._is_reading_on, self._last_read = number == self._last_read + 1, number
        try:
            return self._ready.pop(draft.message_id, None) or draft.body()
        except Refusal:
            raise _No(423 if number else 430, b"The article has expired") from None

    def _step(self, forwards: bool, _: list[bytes]) -> Answer:
        group, library = self._selected(), self._library
        if not self._current:
            raise _No(420, b"No article is selected")
        if forwards:
            found = next(library.between(group, self._current + 1, _HIGHEST), None)
        else:
            found = library.before(group, self._current)
        if not found:
            raise _No(421 if forwards else 422, b"There is no article that way")
        self._current = found[0]
        return [reply(223, b"%d %b" % (found[0], found[1].message_id))]

    def _overview(self, arguments: list[bytes]) -> Answer:
        lines = (
            b"%d\t%b\t%b\t%b\t%b\t\t%b\t%b"
            % (number, each.subject, articles.SENDER, each.date, each.message_id, *_measures(each))
            for number, each in self._chosen(arguments, ranged=True)
        )
        return _block(224, b"Overview", lines)

    def _headers(self, code: int, arguments: list[bytes]) -> Answer:
        name, chosen = _only(arguments[:1]).lower(), self._chosen(arguments[1:], ranged=True)
        # XHDR names an article as it was asked for.
        lines = (
            b"%b %b" % (b"%d" % number if number or code == 225 else each.message_id, _field(each, name))
            for number, each in chosen
        )
        return _block(code, b"Headers", lines)


def _answered(handler: Callable[[list[bytes]], Answer], arguments: list[bytes]) -> Iterator[bytes]:
    try:
        yield from handler(arguments)
    except _No as failure:
        yield reply(*failure.args)


def _block(code: int, words: bytes, lines: Iterable[bytes]) -> Answer:
    return chain([reply(code, words)], (line + b"\r\n" for line in lines), [END])


def _only(arguments: list[bytes]) -> bytes:
    if len(arguments) != 1:
        raise _No(*_BAD_SYNTAX)
    return arguments[0]


def _range(word: bytes) -> tuple[int, int]:
    if not (match := _RANGE.fullmatch(word)):
        raise _No(*_BAD_SYNTAX)
    return int(match[1]), int(match[3] or (_HIGHEST if match[2] else match[1]))


def _measures(draft: Draft) -> tuple[bytes, bytes]:
    """Bytes and lines. To count them exactly, the body would have to be read and encoded."""
    return b"%d" % draft.estimate, b"%d" % (draft.estimate // 997 + 4)


def _field(draft: Draft, name: bytes) -> bytes:
    if name == b"message-id":
        return draft.message_id
    measures = dict(zip(_OVERVIEW[-2:], _measures(draft), strict=True))
    return measures.get(name) or articles.parse_article(draft.head()).headers.get(name, b"")
