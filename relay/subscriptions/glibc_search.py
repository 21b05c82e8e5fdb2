"""A slow search for the few patterns that RE2 cannot run: back-references, word edges and huge counts."""

from collections.abc import Iterable

from relay import limits
from relay.errors import Reason
from relay.reports import Tally
from relay.subscriptions.glibc_syntax import WORD, Anchor, Byte, Group, Node, Parser, Reference, Repeat

type Spans = tuple[tuple[int, int], ...]
type _State = tuple[int, Spans]

_TALLY = Tally()


def search(parsed: Parser, text: bytes, *, ignore_case: bool) -> Spans | None:
    """The leftmost longest match. A search that runs out of steps finds nothing, and says so."""
    walk = _Walk(text.lower() if ignore_case else text, parsed.referenced)
    unset = ((-1, -1),) * (parsed.groups + 1)
    for start in range(len(text) + 1):
        states = walk.past(parsed.tree, (start, unset))
        if walk.steps > limits.REGEX_STEPS:
            detail = f"a pattern took over {limits.REGEX_STEPS:,} steps on {text[:200]!r}, and did not match"
            _TALLY.report(Reason.OVER_LIMIT, f"{detail}. Simplify its back-references or counts", 1)
            break
        if states:
            return max(states, key=lambda state: state[0])[1]
    return None


class _Walk:
    def __init__(self, text: bytes, referenced: set[int]) -> None:
        self._text = text
        self._referenced = referenced
        self.steps = 0

    def past(self, node: Node, state: _State) -> list[_State]:
        """Every way through a node, the preferred ones first."""
        self.steps += 1
        if self.steps > limits.REGEX_STEPS:
            return []
        at, spans = state
        match node:
            case Byte(members):
                return [(at + 1, spans)] if at < len(self._text) and self._text[at] in members else []
            case Anchor(kind):
                return [state] if self._holds(kind, at) else []
            case Reference(number):
                start, end = spans[number]
                repeated = start >= 0 and self._text.startswith(self._text[start:end], at)
                return [(at + end - start, spans)] if repeated else []
            case Repeat():
                return self._past_repeat(node, state)
            case Group():
                return self._past_group(node, state)

    def _past_group(self, group: Group, state: _State) -> list[_State]:
        ways = []
        for branch in group.branches:
            states = [state]
            for node in branch:
                states = self._distinct([after for each in states for after in self.past(node, each)])
            ways += states
        slot = group.number
        return [(at, (*spans[:slot], (state[0], at), *spans[slot + 1 :])) for at, spans in ways]

    def _past_repeat(self, repeat: Repeat, state: _State) -> list[_State]:
        ways, seen, pending = [], set(), [(state, 0)]
        while pending:
            state, count = pending.pop()
            key = (self._future(state), count if repeat.most else min(count, repeat.least))
            if key in seen:
                continue
            seen.add(key)
            if count >= repeat.least:
                ways.append(state)
            if count != repeat.most:
                pending += [(after, count + 1) for after in reversed(self.past(repeat.body, state))]
        return self._distinct(sorted(ways, key=lambda way: -way[0]))

    def _distinct(self, states: Iterable[_State]) -> list[_State]:
        firsts: dict[_State, _State] = {}
        for state in states:
            firsts.setdefault(self._future(state), state)
        return list(firsts.values())

    def _future(self, state: _State) -> _State:
        """The part of a state that can affect what matches next."""
        return state[0], tuple(state[1][number] for number in self._referenced)

    def _holds(self, kind: str, at: int) -> bool:
        before = at > 0 and self._text[at - 1] in WORD
        after = at < len(self._text) and self._text[at] in WORD
        return {
            "^": at == 0,
            "$": at == len(self._text),
            "b": before != after,
            "B": before == after,
            "<": after and not before,
            ">": before and not after,
        }[kind]
