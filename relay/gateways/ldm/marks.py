"""How far each feed from an LDM has got, kept across restarts."""

import json
from pathlib import Path
from typing import NamedTuple

from relay.errors import Reason, RelayError
from relay.files import replacing
from relay.gateways.ldm.protocol.messages import SIGNATURE_BYTES, Info
from relay.queue.damage import set_aside
from relay.reports import Report

MARKS_FILE = "ldm-feeds.json"

_VERSION = 1


class Mark(NamedTuple):
    start: float
    """Nothing that was created before this is asked for."""
    signature: bytes | None = None
    """Of the last product that was dealt with."""
    before: bytes | None = None
    """Of the one before. A feed resumes there, and gets the last again if the upstream has lost nothing."""
    idle_at: float = 0.0
    """When the feed was last known to have nothing more to bring."""

    def after(self, info: Info, before: bytes | None, now: float, latency: float) -> Mark:
        """Products come out of order, so those that follow may be older, by up to the `latency`."""
        return Mark(max(self.start, min(info.created, now) - latency), info.signature, before)


def load_marks(path: Path, report: Report = lambda *_: None) -> dict[str, Mark]:
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > _VERSION:
            raise RelayError(f"{path} has format {stored['version']}, from a newer relay. Upgrade this one.")
        marks = {
            key: Mark(float(start), _signature(last), _signature(before), float(idle_at))
            for key, (start, last, before, idle_at) in stored["marks"].items()
        }
        if all(each.start >= 0 for each in marks.values()):
            return marks
    except FileNotFoundError:
        return {}
    except ValueError, TypeError, KeyError, AttributeError:
        pass
    set_aside(path)
    report(Reason.DAMAGED, f"{path} was damaged, so the last hour is asked for again", 1)
    return {}


def _signature(text: str) -> bytes | None:
    if len(signature := bytes.fromhex(text)) not in (0, SIGNATURE_BYTES):
        raise ValueError(text)
    return signature or None


def save_marks(path: Path, marks: dict[str, Mark]) -> None:
    rows = {
        key: [start, (last or b"").hex(), (before or b"").hex(), idle_at]
        for key, (start, last, before, idle_at) in marks.items()
    }
    with replacing(path) as file:
        file.write(json.dumps({"version": _VERSION, "marks": rows}).encode())
