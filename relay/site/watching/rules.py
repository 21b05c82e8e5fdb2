"""Which group a file goes to, by its path."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import re2

from relay import limits
from relay.errors import RelayError
from relay.product import encode_name, parse_group
from relay.typed import read_typed, refuse_curly_quotes

_TEMPORARY = re.compile(
    r"\..*|\#.*\#|~\$.*|.*~|4913|sed(?=.*[A-Z])[A-Za-z0-9]{6}|.*\.(?:"
    r"(?i:tmp|temp|part|partial|filepart|crdownload|download|opdownload|swp|swx|lock|aria2|!qb)"
    r"|___jb_(?:tmp|old)___|_COPYING_)",
    re.DOTALL,
)
_FIELD = re.compile(r"\{([A-Za-z]\w*)\}", re.ASCII)
_PIECE = re.compile(r"\*\*/?|\{[A-Za-z]\w*\}|\[!?[^]/]+\]|.", re.ASCII)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_SHAPE = "Write a path pattern, a group and perhaps `wmo`, like `radar/*.nc wx.radar`"


class Target(NamedTuple):
    group: str
    wmo: bool


class Rule(NamedTuple):
    pattern: Any
    """For RE2, so that no file's name can make a search take long."""
    target: Target | None
    takes_temporary: bool


class Rules:
    def __init__(self, rules: Sequence[Rule], group: str | None, wmo: bool) -> None:
        self._rules = rules[::-1]
        self._default = Target(parse_group(group), wmo) if group is not None else None
        self._wmo = wmo

    def target(self, path: str) -> Target | None:
        """None if the file is to be left alone. The last rule that matches decides."""
        temporary = _TEMPORARY.fullmatch(path.rpartition("/")[2])
        text = encode_name(path).decode(errors="replace")
        for pattern, target, takes_temporary in self._rules:
            if (takes_temporary or not temporary) and (match := pattern.fullmatch(text)):
                return target and Target(_filled(target.group, match), target.wmo or self._wmo)
        if temporary:
            return None
        if not self._default:
            raise RelayError("no rule matches it. Add one, leave it out with a ! rule, or give -g GROUP")
        return self._default


def _filled(group: str, match: Any) -> str:
    if "{" not in group:
        return group
    return parse_group(_FIELD.sub(lambda field: re.sub(r"[^A-Za-z0-9_+-]", "_", match[field[1]]), group))


def load_rules(file: Path) -> list[Rule]:
    rules = []
    for number, line in enumerate(read_typed(file, limits.WATCH_RULES_BYTES).split("\n"), 1):
        try:
            if words := _words(line):
                rules.append(_rule(*words))
        except RelayError as error:
            raise RelayError(f"{file}:{number}: {error}") from None
    if not rules:
        raise RelayError(f"{file} has no rules. {_SHAPE}.")
    return rules


def _words(line: str) -> list[str]:
    code = re.split(r"(?:^|\s)#", line)[0]
    if "\\" in code:
        raise RelayError("A rule has no backslashes. Join directories with /, and quote a path with spaces.")
    try:
        return shlex.split(re.sub(r"\s", " ", code))
    except ValueError:
        raise RelayError("A quotation mark is not closed. Add the other one.") from None


def _rule(glob: str, *rest: str) -> Rule:
    refuse_curly_quotes(glob.removeprefix("!"))
    if glob.startswith("!"):
        if rest or glob == "!":
            raise RelayError("A rule that leaves files out is one word, with no group. Write it like !*.log.")
        return Rule(_compiled(glob[1:]), None, takes_temporary=True)
    if not rest or [word.lower() for word in rest[1:]] not in ([], ["wmo"]):
        raise RelayError(f"{' '.join((glob, *rest))!r} is not a rule. {_SHAPE}.")
    pattern, group = _compiled(glob), rest[0]
    for field in _FIELD.findall(group):
        if field not in pattern.groupindex:
            raise RelayError(f"The group uses {{{field}}}, which is not in {glob!r}. Spell them alike.")
    plain = parse_group(_FIELD.sub("x", group))
    target = Target(group if "{" in group else plain, wmo=len(rest) > 1)
    return Rule(pattern, target, takes_temporary=bool(_TEMPORARY.fullmatch(glob.rpartition("/")[2])))


def _compiled(glob: str) -> Any:
    if glob.startswith(("/", "../", "~/")):
        raise RelayError(f"{glob!r} starts outside the watched directory. Give the path below it.")
    whole = glob.removeprefix("./") if "/" in glob else f"**/{glob}"
    whole += "**" * whole.endswith("/")
    options, fields = re2.Options(), _FIELD.findall(whole)
    options.dot_nl, options.log_errors = True, False
    if len(set(fields)) == len(fields):
        with suppress(re2.error):
            return re2.compile("".join(map(_translated, _PIECE.findall(whole))), options)
    raise RelayError(f"{glob!r} is not a path pattern. Use each {{field}} once, and write ranges like [0-9].")


def _translated(piece: str) -> str:
    if piece in ("{", "}"):
        raise RelayError("Braces name a part of the path, like {site}. For alternatives, write a rule each.")
    if piece in _WILDCARDS or len(piece) == 1:
        return _WILDCARDS.get(piece) or re.escape(piece)
    if piece[0] == "{":
        return f"(?P<{piece[1:-1]}>[^/]+?)"
    members = re.escape(piece[1:-1].removeprefix("!")).replace(r"\-", "-")
    return f"[^/{members}]" if piece[1] == "!" else f"[{members}]"
