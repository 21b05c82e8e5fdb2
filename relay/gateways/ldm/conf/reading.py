"""Reading an `ldmd.conf`, and saying what is wrong with it."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.gateways.ldm.conf.entries import Accept, Allow, Conf, Exec, Place, Request
from relay.gateways.ldm.conf.words import KEYWORDS, Word, entries, is_keyword
from relay.gateways.ldm.protocol.messages import Spec
from relay.pqact.problems import read_text
from relay.subscriptions.feedtypes import ANY, format_feedtype, parse_feedtype
from relay.subscriptions.glibc import Regex, ldm_pattern
from relay.typed import refuse_curly_quotes
from relay.words import parse_address


def load_conf(path: Path, default_port: int = limits.LDM_PORT) -> Conf:
    """Everything that can be understood. The rest is in `problems`."""
    reader = _Reader(default_port)
    whole = Place(str(path), 1)
    try:
        reader.read(path)
    except RelayError as error:
        reader.conf.problems.append(whole.error(str(error)))
    if reader.conf == Conf():
        reader.conf.problems.append(whole.error("It has no entries. Add a REQUEST, ALLOW, ACCEPT or EXEC."))
    return reader.conf


def _product_regex(pattern: str) -> Regex:
    if not pattern:
        raise RelayError('The pattern is empty. Write ".*" for everything.')
    return Spec(ANY, pattern).regex()


def parse_host(text: str, default_port: int = limits.LDM_PORT) -> tuple[str, int]:
    """`host[:port]`, with the port in C's notation."""
    match = re.fullmatch(
        r"(\[.*\]|[^:]+)(?::(?:(0x[0-9a-f]{1,4})|(0[0-7]{1,6})|([1-9]\d{0,4})))?", text, re.I
    )
    if match:
        host, hexadecimal, octal, decimal = match.groups()
        port = (
            int(hexadecimal, 16) if hexadecimal else int(octal, 8) if octal else int(decimal or default_port)
        )
        try:
            parse_address(f"{host}:{port}")
            return host.strip("[]"), port
        except RelayError:
            pass
    raise RelayError(f"{text!r} is not a host. Write it like idd.example.edu or idd.example.edu:388.")


class _Form(NamedTuple):
    fewest: int
    most: int
    example: str
    take: Callable[..., None]


class _Reader:
    def __init__(self, default_port: int) -> None:
        self.conf = Conf()
        self._default_port = default_port
        self._open: list[Path] = []
        self._files = 0
        self._requested: dict[tuple[str, int, str], int] = {}
        request = _Form(3, 4, 'REQUEST IDS|DDPLUS ".*" idd.example.edu', self._request)
        multicast = _Form(0, 7, "MULTICAST EXP 224.0.0.1:38800", self._multicast)
        self._forms = {
            "REQUEST": request,
            "POLL": request,
            "ALLOW": _Form(2, 4, r"ALLOW ANY ^ldm\.example\.edu$", self._allow),
            "ACCEPT": _Form(3, 3, r'ACCEPT EXP ".*" ^ldm\.example\.edu$', self._accept),
            "EXEC": _Form(1, 1, 'EXEC "pqact -f NGRID etc/pqact.conf"', self._exec),
            "INCLUDE": _Form(1, 1, "INCLUDE requests.conf", self._include),
            "MULTICAST": multicast,
            "RECEIVE": multicast,
        }

    def read(self, path: Path) -> None:
        text = read_text(path)
        if (real := path.resolve()) in self._open:
            raise RelayError(f"{path} is already being read, so this would never end. Remove this INCLUDE.")
        self._files += 1
        if self._files > limits.LDM_CONF_FILES or len(self._open) >= limits.LDM_CONF_DEPTH:
            raise RelayError(
                f"At most {limits.LDM_CONF_FILES:,} files can be included, {limits.LDM_CONF_DEPTH} deep. "
                "Merge some."
            )
        self._open.append(real)
        for words in entries(text):
            self._entry(str(path), words)
        self._open.pop()

    def _entry(self, file: str, words: list[Word]) -> None:
        own = self._own_words(file, words) if is_keyword(words[0]) else 0
        if own:
            place = Place(file, words[0].line)
            try:
                self._take(place, words[0].text.upper(), words[1:own])
            except RelayError as error:
                self.conf.problems.append(place.error(str(error)))
        for word in words[own:]:
            if word.starts_line:
                self.conf.problems.append(Place(file, word.line).error(_no_keyword(word, words)))

    def _own_words(self, file: str, words: list[Word]) -> int:
        """An entry may run over lines, so a misspelt keyword shows only as a line that does not fit in."""
        form = self._forms[words[0].text.upper()]
        starts = [index for index, word in enumerate(words) if word.starts_line and index]
        for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
            if start > form.fewest and end > form.most + 1:
                return start
            if start > form.fewest and (meant := _near_keyword(words[start])):
                self.conf.problems.append(
                    Place(file, words[start].line).warning(
                        f"This line is read as part of the entry above. Did you mean {meant}?"
                    )
                )
        return len(words)

    def _take(self, place: Place, keyword: str, words: list[Word]) -> None:
        form, texts = self._forms[keyword], [word.text for word in words]
        if any(word.kind == "unclosed" for word in words):
            raise RelayError('A quote is opened and never closed. Add the ".')
        refuse_curly_quotes(*(word.text for word in words if word.kind == "bare"))
        if keyword != "EXEC" and texts[1:] and (texts[0].endswith(("|", ",")) or texts[1][:1] == "|"):
            # LDM takes the | of `ALLOW IDS | DDS host` for a host pattern, which lets everybody in.
            raise RelayError("The feedtype has a space in it. Write it as one word, like IDS|DDPLUS.")
        if not form.fewest <= len(texts) <= form.most:
            cause = "too few words" if len(texts) < form.fewest else "too many words, or lacks quotes"
            raise RelayError(f"This {keyword} has {cause}. Write it like {form.example}")
        form.take(place, *texts)

    def _request(self, place: Place, feed: str, pattern: str, address: str, extra: str = "primary") -> None:
        feedtypes, regex = parse_feedtype(feed), _product_regex(pattern)
        host, port = parse_host(address, self._default_port)
        if extra.lower() not in ("primary", "alternate", "secondary"):
            self._warn(
                place, f"{extra!r} is ignored. Give each host a line, and quote a pattern with spaces."
            )
        earlier = self._requested.get(key := (host.lower(), port, pattern), 0)
        self._requested[key] = earlier | feedtypes
        if again := feedtypes & earlier:
            self._warn(place, f"{format_feedtype(again)} is already requested from {host}. Remove it here.")
        if feedtypes & ~earlier:
            self.conf.requests.append(Request(place, feedtypes & ~earlier, pattern, host, port, regex))
        elif not feedtypes:
            self._warn(place, f"{feed} is no feed at all, so this asks for nothing. Correct or remove it.")

    def _allow(
        self, place: Place, feed: str, hosts: str, wanted: str = ".*", unwanted: str | None = None
    ) -> None:
        must = None if wanted == ".*" else Regex(ldm_pattern(wanted))
        must_not = None if unwanted is None else Regex(ldm_pattern(unwanted))
        self.conf.allows.append(Allow(place, parse_feedtype(feed), _host_regex(hosts), must, must_not))

    def _accept(self, place: Place, feed: str, pattern: str, hosts: str) -> None:
        feedtypes, regex = parse_feedtype(feed), _product_regex(pattern)
        self.conf.accepts.append(Accept(place, feedtypes, pattern, _host_regex(hosts), regex))

    def _exec(self, place: Place, command: str) -> None:
        if command.count('"') % 2:
            raise RelayError('A quote inside the command is never closed. Add the \\".')
        words = tuple(word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|[^"\s])+', command))
        if not words or not words[0] or words[0].startswith("#"):
            raise RelayError("There is no command. Give one, or put a # before the EXEC.")
        self.conf.execs.append(Exec(place, words))

    def _include(self, place: Place, path: str) -> None:
        self.read(Path(place.file).parent / path)

    def _multicast(self, place: Place, *_: str) -> None:
        self._warn(place, "Multicast (LDM 7) is not supported, so this does nothing. Use REQUEST or ALLOW.")

    def _warn(self, place: Place, message: str) -> None:
        self.conf.problems.append(place.warning(message))


def _host_regex(pattern: str) -> Regex:
    if not pattern:
        raise RelayError(r"The host pattern is empty. Write it like ^ldm\.example\.edu$.")
    return Regex(ldm_pattern(pattern), ignore_case=True)


def _near_keyword(word: Word) -> str | None:
    guesses = get_close_matches(word.text.upper(), KEYWORDS, 1, cutoff=0.7) if word.kind == "bare" else []
    return guesses[0] if guesses else None


def _no_keyword(first: Word, words: list[Word]) -> str:
    if later := [word.text.upper() for word in words if word.line == first.line and is_keyword(word)]:
        return f"{later[0]} must be the first word of its line. Move it there, or make the line a comment."
    meant = _near_keyword(first)
    fix = f"Did you mean {meant}?" if meant else "Start it with REQUEST, ALLOW, ACCEPT, EXEC, INCLUDE or #."
    return f"{first.text[:80]!r} does not start an entry. {fix}"
