"""Publishing files in a stream, and knowing the fate of each."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from relay import limits
from relay.errors import RelayError
from relay.local.inlet import Receipt
from relay.site.publisher import Publisher
from relay.site.watching.ledger import Ledger, Version
from relay.site.watching.reading import Reading
from relay.site.watching.rules import Target
from relay.wmo import parse_heading


class Sender:
    """A file enters the ledger only after its receipt, so a crash can repeat an offer but never lose one."""

    def __init__(
        self,
        site: Path,
        network: str | None,
        ledger: Ledger,
        on_receipts: Callable[[list[tuple[str, Receipt]]], None],
        on_failure: Callable[[str, str | None], None],
    ) -> None:
        """`on_failure` gets no reason if the file was one of several, since it may be another's."""
        self._receipts: list[Receipt] = []
        self._connect = partial(Publisher, site, network=network, on_receipt=self._receipts.append)
        self._publisher = self._connect()
        self._ledger = ledger
        self._on_receipts = on_receipts
        self._on_failure = on_failure
        self._unanswered: dict[tuple[str, str], tuple[str, Version]] = {}
        self._paths: set[str] = set()

    def send(self, path: str, target: Target, stamp: bytes, reading: Reading, *, alone: bool) -> None:
        group, name, key = target.group, path, None
        if target.wmo:
            heading = parse_heading(reading.head)
            group, name, key = heading.group(group), heading.name, heading.key(reading.digest)
        if alone or path in self._paths or (group, name) in self._unanswered:
            self.flush()
        earlier = self._ledger.get(path)
        if earlier and earlier.digest == reading.digest:
            return self._ledger.note(path, Version(stamp, reading.digest))
        self._unanswered[group, name] = path, Version(stamp, reading.digest)
        self._paths.add(path)
        try:
            self._publisher.send(group, name, reading.content, key=key)
        except (RelayError, OSError) as error:
            return self._settle(error)
        if alone or len(self._unanswered) >= limits.WATCH_UNACKNOWLEDGED:
            self.flush()
        return None

    def flush(self) -> None:
        try:
            self._publisher.flush()
        except (RelayError, OSError) as error:
            self._settle(error)
        else:
            self._settle(None)

    def _settle(self, error: Exception | None) -> None:
        if error:
            with suppress(RelayError, OSError):
                self._publisher.close()
            self._publisher = self._connect()
        unanswered, self._unanswered, self._paths = self._unanswered, {}, set()
        answered = [(*unanswered.pop((each.group, each.name)), each) for each in self._receipts]
        self._receipts.clear()
        for path, version, _ in answered:
            self._ledger.note(path, version)
        self._ledger.save()
        self._on_receipts([(path, receipt) for path, _, receipt in answered])
        for path, _ in unanswered.values():
            self._on_failure(path, str(error) if len(unanswered) == 1 else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._publisher.__exit__(kind, error, trace)
