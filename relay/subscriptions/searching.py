"""Calling RE2 directly. Its public `search` and `span` take three times as long as the call within."""

from collections.abc import Callable
from functools import partial
from typing import Any

import re2

type Search = Callable[[bytes, int, int], list[tuple[int, int]]]
"""Takes a text, a start and an end. Gives the spans of the match and its groups, with (-1, -1) for none."""


def compile_search(expression: bytes, options: Any) -> Search:
    return partial(re2.compile(expression, options)._regexp.Match, re2._Anchor.UNANCHORED)
