"""What a site's rules have done with one product.

The engine keeps no row for a job that succeeds. So the rules are tried again, without running anything, and
what they give is set against the engine's place in the queue and the jobs that it has kept.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec import Struct

from relay.errors import RelayError
from relay.local import control
from relay.local.bookmark import saved_position
from relay.local.directory import Site
from relay.local.worker import CURSOR_PREFIX
from relay.pqact.backlog import BACKLOG_FILE, STATUS_NOTE, State
from relay.pqact.jobs import Step
from relay.pqact.problems import read_text
from relay.pqact.ruleset import RuleSet
from relay.pqact.setup import LEADER_NAME, STATE_NAME, Listing, Setup
from relay.product import Product


class Deed(Struct):
    file: str
    line: int
    action: str
    args: list[str]
    state: str
    """done, waiting, failed, or unsure if the rule may not have been in force at the time."""
    error: str | None = None


def deeds(site: Site, setup: Setup, product: Product, position: int) -> list[Deed]:
    found = _deeds(site, STATE_NAME, setup.share(leader_only=False), product, position)
    if (leaders := setup.share(leader_only=True)).listings:
        found += _deeds(site, LEADER_NAME, leaders, product, position)
    return sorted(found, key=lambda deed: (deed.file, deed.line))


def _deeds(site: Site, worker: str, setup: Setup, product: Product, position: int) -> list[Deed]:
    kept, status = _kept(site.directory / worker / BACKLOG_FILE, product)
    if answer := control.ask(site, control.Status()):
        status = answer.result["workers"].get(worker, {})
    scores = {rule["key"]: rule for rule in status.get("rules", ())}
    is_reached, found = (saved_position(site, CURSOR_PREFIX + worker) or 0) > position, []
    for listing in dict.fromkeys(setup.listings):
        for firing in _rules(listing).firings(product):
            step = Step.of(firing.rule, listing)
            score = scores.get(step.rule, {})
            if step.rule in kept:
                continue
            if not is_reached:
                state = "waiting"
            elif (score.get("last_match") or 0) < product.received or score["lost"]:
                state = "unsure"
            else:
                # A job that is only in memory so far has no row.
                is_behind = score["waiting"] and score["last_match"] - score["lag"] <= product.received
                state = "waiting" if is_behind else "done"
            found.append(Deed(step.file, step.line, step.action, list(firing.args), state, None))
    return [*found, *kept.values()]


def _rules(listing: Listing) -> RuleSet:
    file = str(listing.file.absolute())
    try:
        return RuleSet.parse(read_text(file), file, listing.feedtypes, listing.pattern)
    except RelayError as error:
        raise RelayError(f"Cannot tell what the rules did with it: {error}") from None


def _kept(path: Path, product: Product) -> tuple[dict[str, Deed], dict[str, Any]]:
    """The product's jobs that wait or have failed, by rule, and the status that the engine last saved."""
    if not path.exists():
        return {}, {}
    kept = {}
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        query = "select rule, state, job, error from jobs where received = ? and instr(job, ?)"
        for rule, state, job, error in database.execute(query, (product.received, product.id)):
            step, args, *_ = json.loads(job)
            outcome = "failed" if state == State.FAILED else "waiting"
            kept[rule] = Deed(step["file"], step["line"], step["action"], args, outcome, error)
        note = database.execute("select value from notes where name = ?", (STATUS_NOTE,)).fetchone()
    return kept, json.loads(note[0]) if note else {}
