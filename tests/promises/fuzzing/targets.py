"""Every parser that relay has: how to run it, valid inputs, and the only errors that it may raise."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from relay.errors import DamagedError, Refusal, RelayError
from tests.promises.fuzzing import foreign, native, typed
from tests.promises.typed_files import FORMATS


class Target(NamedTuple):
    read: Callable[[bytes], object]
    seeds: list[bytes]
    allowed: tuple[type[Exception], ...]

    def survive(self, data):
        with suppress(*self.allowed):
            self.read(data)


_PEER, _USER = (Refusal,), (RelayError,)

TARGETS = {
    "frames": Target(native.frames, native.FRAMES, _PEER),
    "link messages": Target(native.message, native.MESSAGES, _PEER),
    "bundles": Target(native.bundle, native.BUNDLES, _PEER),
    "stored records": Target(native.stored_records, native.RECORDS, ()),
    "passes": Target(native.grant, native.GRANTS, _PEER),
    "invitation contents": Target(native.invitation, native.TICKETS, _USER),
    "revocations": Target(native.revocation, native.REVOCATIONS, _PEER),
    "presences": Target(native.presence, native.PRESENCES, _PEER),
    "text-safe": Target(native.text_safe, native.ENCODINGS, (DamagedError,)),
    "LDM calls": Target(foreign.ldm_calls, foreign.LDM_CALLS, _PEER),
    "LDM replies": Target(foreign.ldm_replies, foreign.LDM_REPLIES, _PEER),
    "LDM headers": Target(foreign.ldm_header, foreign.LDM_HEADERS, _PEER),
    "NNTP commands": Target(foreign.nntp_commands, foreign.NNTP_COMMANDS, ()),
    "NNTP answers": Target(foreign.nntp_answers, foreign.NNTP_ANSWERS, _PEER),
    "articles": Target(foreign.article, foreign.ARTICLES, _PEER),
    "labels": Target(foreign.label, foreign.LABELS, _PEER),
    "letters in pieces": Target(foreign.slices, foreign.SLICES, _PEER),
    "Sparkplug": Target(foreign.sparkplug, foreign.SPARKPLUG, _PEER),
    "WIS2": Target(foreign.wis2, foreign.WIS2, _PEER),
    "MQTT marks": Target(foreign.mark, foreign.MARKS, ()),
    "MQTT topics": Target(foreign.topic, foreign.TOPICS, _PEER),
    "patterns": Target(typed.patterns, typed.PATTERNS, _USER),
    "feedtypes": Target(typed.feedtype, typed.FEEDTYPES, _USER),
    "regular expressions": Target(typed.regex, typed.REGEXES, _USER),
    "WMO headings": Target(typed.heading, typed.HEADINGS, _USER),
    "sizes": Target(typed.size, typed.SIZES, _USER),
    "durations": Target(typed.duration, typed.DURATIONS, _USER),
    "times": Target(typed.time, typed.TIMES, _USER),
    "addresses": Target(typed.address, typed.ADDRESSES, _USER),
} | {name: Target(typed.file_of(form), [form.clean.encode()], _USER) for name, form in FORMATS.items()}
