"""Trying rules on made-up products."""

from relay.pqact.ruleset import RuleSet
from relay.product import Product

MARCH_FIRST = 1709273220  # 2024-03-01 06:07


def product(name, group="wx.text", created=MARCH_FIRST):
    return Product("", group, name, 0, created, created, "", (), {"ldm.sequence": 42}, False, False, tuple)


def fired(text, name, **header):
    return [list(firing.args) for firing in RuleSet.parse(text).firings(product(name, **header))]
