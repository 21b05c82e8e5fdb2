"""The options at the start of a rule's arguments."""

from collections.abc import Callable

from relay.pqact.rules import Action, Options

_WRITING = ("close", "flush", "strip", "removewmo")
_EFFECTIVE = {
    Action.FILE: (*_WRITING, "overwrite", "log", "metadata", "edex"),
    Action.STDIOFILE: (*_WRITING, "overwrite", "log"),
    Action.PIPE: (*_WRITING, "metadata", "nodata", "transient"),
    Action.SPIPE: ("close", "flush"),
    Action.XPIPE: ("close", "flush"),
    Action.DBFILE: ("close", "dblocksize"),
}


def take_options(action: Action, words: list[str], warn: Callable[[str], None]) -> tuple[Options, list[str]]:
    """The options, and the words after them. As in LDM, two letters decide, and the last word is none."""
    if action is Action.EXEC and words[:1] == ["-wait"]:
        return Options(wait=True), words[1:]
    known = _EFFECTIVE.get(action, ())
    chosen, rest = set(), list(words)
    while known and len(rest) > 1 and rest[0].startswith("-"):
        word = rest.pop(0)
        name = next((name for name in known if name[:2] == word[1:3]), None)
        if name is None:
            warn(f"{action} ignores {word}. Remove it, or use one of -{', -'.join(sorted(known))}.")
            continue
        if word == "-stop":
            warn("-stop is taken as -strip. To stop after this rule, put stop and a tab before the action.")
        elif word != f"-{name}":
            warn(f"{word} is taken as -{name}, because only two letters count. Write -{name}.")
        if name == "dblocksize":
            del rest[0]
        else:
            chosen.add(name)
    if "nodata" in chosen:
        chosen.add("metadata")
    return Options(**dict.fromkeys(chosen, True)), rest
