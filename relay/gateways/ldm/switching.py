"""Identical REQUESTs to several hosts: which is sent products outright, and which only offers them."""

from relay import limits


class Score:
    """One connection's record since it last decided, by LDM's own rule."""

    def __init__(self, now: float) -> None:
        self.new = self.duplicates = 0
        self._since = now

    def should_switch(self, now: float, *, primary: bool, rivals: int, rivals_are_down: bool) -> bool:
        """`rivals_are_down` says that no other primary is working, which LDM would take a minute to see."""
        if not primary and (not rivals or (rivals_are_down and self.new)):
            return True
        if not rivals or now < self._since + limits.LDM_SWITCH_INTERVAL or not self.new + self.duplicates:
            return False
        new, fair_share = self.new, self.duplicates / rivals
        self.new = self.duplicates = 0
        self._since = now
        return new <= fair_share if primary else new >= fair_share
