"""`relay check`: reading every file that a site would, and starting nothing."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from relay.errors import RelayError
from relay.local.directory import Site
from relay.pqact.expiry import parse_scour
from relay.pqact.parsing import parse_rules
from relay.pqact.problems import Problem, read_text
from relay.pqact.rules import Rule
from relay.pqact.setup import Setup
from relay.settings import Table
from relay.site.config import Config, load_config, parse_config
from relay.site.credentials import load_credentials
from relay.subscriptions.feedtypes import EXP, feed_group, feedtype_in
from relay.subscriptions.patterns import Patterns, Reach, example, parse_patterns

_PLACE = re.compile(r"(.+?):(\d+): (.*)", re.DOTALL)


class Checker:
    def __init__(self) -> None:
        self.files: dict[str, None] = {}
        self.problems: dict[Problem, None] = {}
        self.rule_count = 0

    def check(self, site: Site, overrides: dict[str, Table]) -> None:
        """Without a site, only the files that `overrides` name are read."""
        has_site = site.config_file.exists()
        wanted: list[Reach] = []
        read = partial(load_config, site) if has_site else partial(parse_config, "", site.config_file)
        config = self._try(
            site.config_file if has_site else overrides["ldm"]["conf"], lambda: read(overrides)
        )
        if has_site:
            wanted = self._try(site.passes_file, lambda: self._wanted(site, config)) or []
        for name, setup in config.setups.items() if config else ():
            if name != "actions":
                self._service(getattr(setup, "conf_file", site.config_file), setup)
        if config and (actions := config.setups.get("actions")):
            self._actions(actions, _Supply(wanted, config.setups))

    def _try(self, file: Path | str, read: Callable[[], Any]) -> Any:
        self.files[str(file)] = None
        try:
            return read()
        except (RelayError, OSError) as error:
            place = _PLACE.fullmatch(str(error))
            where = (place[1], int(place[2]), place[3]) if place else (str(file), 0, str(error))
            if not any(each.is_error and (each.file, each.line) == where[:2] for each in self.problems):
                self._add([Problem(*where, is_error=True)])
        return None

    def _add(self, problems: Iterable[Problem]) -> None:
        self.problems |= dict.fromkeys(problems)

    def _wanted(self, site: Site, config: Config | None) -> list[Reach]:
        credentials, wanted = load_credentials(site), []
        for own in credentials.active if config else ():
            assert config
            groups = config.membership(own.network, is_own=own is credentials.own).subscription.groups
            wanted.append((groups, *own.read))
            if example((groups,)) is not None and example(wanted[-1]) is None:
                message = (
                    f"The pass for {own.network_name} may read none of {groups.text!r}. "
                    "Change `want`, or ask for an invitation with a wider --read."
                )
                self._add([Problem(str(site.config_file), 0, message)])
        return wanted

    def _service(self, file: Path, setup: Any) -> None:
        if hasattr(setup, "problems"):
            self._try(file, lambda: self._add(setup.problems()))
        if hasattr(setup, "check"):
            self._try(file, setup.check)

    def _actions(self, setup: Setup, supply: _Supply) -> None:
        for file in dict.fromkeys(listing.file for listing in setup.listings):
            rules: list[Rule] = self._parse(file, parse_rules)
            self.rule_count += len(rules)
            passed = 0
            for listing in setup.listings:
                passed |= listing.feedtypes if listing.file == file else 0
            self._add(
                Problem(rule.file, rule.line, message)
                for rule in rules
                if rule.feedtype and (message := supply.lack(rule.feedtype, passed, rule.groups))
            )
        for file in setup.scour:
            self._parse(file, parse_scour)

    def _parse(self, file: Path, parse: Callable[[str, str], tuple[list[Any], list[Problem]]]) -> list[Any]:
        parsed, problems = self._try(file, lambda: parse(read_text(file), str(file))) or ([], [])
        self._add(problems)
        return parsed


class _Supply:
    """What can arrive: by subscription, from LDMs, or through the other gateways."""

    def __init__(self, wanted: Sequence[Reach], setups: dict[str, Any]) -> None:
        self._wanted = wanted
        self._from_ldms = 0
        self._has_other_sources = bool(setups.keys() & {"nntp", "mqtt"})
        if ldm := setups.get("ldm"):
            for entry in (*ldm.conf.requests, *ldm.conf.accepts):
                self._from_ldms |= entry.feedtypes
        named = (each.glob.split(".") for reach in wanted for each in reach[0].patterns)
        feeds = {f"idd.{parts[1]}" for parts in named if parts[1:] and re.fullmatch(r"[\w+]+", parts[1])}
        feeds |= {feed_group(mask) for mask in (*(1 << bit for bit in range(31)), 0b11, 0b1011)}
        self._feeds = [(feedtype_in(feed), parse_patterns(f"{feed},{feed}.*")) for feed in feeds]
        self._feeds.append((EXP, parse_patterns("*,!idd.*")))
        self._is_fed = cache(self._is_subscribed)

    def lack(self, feedtype: int, passed: int, groups: Patterns | None) -> str | None:
        if not feedtype & passed:
            return "This rule never fires: its file is run for other feedtypes only. Move it, or widen those."
        if feedtype & passed & self._from_ldms or self._is_fed(feedtype & passed, groups):
            return None
        here = "this site publishes them" + " or a gateway brings them" * self._has_other_sources
        fix = "Add them to `want`" if self._wanted else "Add a REQUEST"
        return (
            f"No subscription brings this rule's products, so it is idle unless {here}. {fix}, or remove it."
        )

    def _is_subscribed(self, feedtype: int, groups: Patterns | None) -> bool:
        return any(
            example((*reach, feed, *filter(None, [groups]))) is not None
            for mask, feed in self._feeds
            if mask & feedtype
            for reach in self._wanted
        )
