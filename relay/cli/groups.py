"""`relay groups`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from relay import limits
from relay.cli.common import json_option, print_json, say, site_option
from relay.cli.display import Cell, Toned, amount, show, span, table, wrapped
from relay.errors import RelayError
from relay.words import counted, format_size, listed

if TYPE_CHECKING:
    from relay.insight.snapshot import Group
    from relay.site.inquiry.catalogue import Catalogue
    from relay.subscriptions.subscription import Subscription

_SCREENFUL = 50
_RECORD_OVERHEAD = 400
_HEADROOM = 1.2


@click.command()
@click.argument("patterns", required=False)
@click.option("--invitation", help="Look as a reader, without a site.")
@click.option("--local", is_flag=True, help="Only what has come to this site. Asks nobody.")
@click.option("--depth", type=click.IntRange(1), help="Levels of the tree to show. Default: a screenful.")
@click.option("--forget", is_flag=True, help="Drop the statistics of PATTERNS, and so any alarm for them.")
@json_option
@site_option
def groups(
    patterns: str | None, invitation: str | None, local: bool, depth: int | None, forget: bool, as_json: bool
) -> None:
    """Show the groups that the network offers, and what subscribing to PATTERNS would cost.

    \b
    Examples:
      relay groups
      relay groups 'wx.*,!wx.nexrad2.*'
      relay groups --invitation invitation.txt
    """
    from relay.subscriptions.parsing import load_subscription

    if patterns and patterns.startswith("relay1-"):
        raise RelayError("That is an invitation. Put --invitation before it.")
    if invitation and (local or forget):
        raise RelayError("--local and --forget concern a site. Leave out --invitation.")
    subscription = load_subscription(patterns or "*")
    if forget:
        return _forget(patterns and subscription.groups.text)
    catalogue = _catalogue(invitation, local)
    chosen = [group for name, group in sorted(catalogue.groups.items()) if name in subscription.groups]
    if as_json:
        for group in chosen:
            print_json(group)
    elif chosen:
        show([*_tree(chosen, depth, marks=not invitation), "", *_cost(chosen, subscription, patterns)])
    for remark in _remarks(catalogue, subscription, is_empty=not chosen):
        say(remark)
    return None


def _forget(patterns: str | None) -> None:
    from relay.insight.views import ask_view
    from relay.local.directory import Site

    if not patterns:
        raise RelayError("Say which groups to forget, like `relay groups --forget 'wx.old.*'`.")
    if (count := ask_view(Site.existing(), "forget", patterns=patterns)) is None:
        raise RelayError("Forgetting needs the site's daemon. Start relayd.")
    say(f"Forgot the statistics of {counted(count, 'group')}.")


def _catalogue(invitation: str | None, local: bool) -> Catalogue:
    from relay.local.directory import Site
    from relay.site.inquiry.catalogue import catalogue_of, gather
    from relay.site.inquiry.visiting import Caller
    from relay.trust.invitations import load_invitation

    if not invitation:
        return catalogue_of(Site.existing(), alone=local)
    catalogue = gather([Caller.invited(load_invitation(invitation))], is_site=False)
    if not catalogue.told_by:
        causes = "; ".join(f"{address}: {cause}" for address, cause in catalogue.failures.items())
        raise RelayError(f"Cannot ask {causes or 'anyone, as this invitation names no address'}.")
    return catalogue


def _branches(chosen: Sequence[Group]) -> dict[tuple[str, ...], list[Group]]:
    """The groups of each row. A branch's key ends with a star, and it has a row only if it forks."""
    rows: defaultdict[tuple[str, ...], list[Group]] = defaultdict(list)
    for group in sorted(chosen, key=lambda group: group.name.split(".")):
        parts = tuple(group.name.split("."))
        for key in [*((*parts[:end], "*") for end in range(1, len(parts))), parts]:
            rows[key].append(group)
    # Of a branch and its only child, which have the same groups, the child stands.
    deepest = {(below[0].name, len(below)): key for key, below in rows.items()}
    return {key: below for key, below in rows.items() if deepest[below[0].name, len(below)] == key}


def _tree(chosen: Sequence[Group], depth: int | None, *, marks: bool) -> Iterator[str]:
    rows = _branches(chosen)
    levels = {
        key: sum((*key[:end], "*") in rows for end in range(1, len(key) - (key[-1] == "*"))) for key in rows
    }
    depth = depth or max(1, sorted(levels.values())[_SCREENFUL] if len(rows) > _SCREENFUL else len(rows))
    headings = [
        "Group",
        ">Groups",
        ">Products/h",
        ">Volume/h",
        ">Mean size",
        *["Taken"] * marks,
        "Latest name",
    ]
    yield from table(
        headings,
        (
            _row("  " * levels[key] + ".".join(key), below, marks)
            for key, below in rows.items()
            if levels[key] < depth
        ),
    )
    if max(levels.values()) >= depth:
        yield from wrapped("", f"For more, give a branch's pattern, or --depth {depth + 1}.", 0)


def _row(label: str, below: Sequence[Group], marks: bool) -> list[Cell]:
    products, size = sum(each.hourly_products for each in below), sum(each.hourly_bytes for each in below)
    taken = sum(each.taken for each in below)
    mark = Toned("yes" if taken == len(below) else "part" if taken else "", "ok")
    newest = max(below, key=lambda group: group.last or 0)
    return [
        Toned(label, "warning" if any(each.quiet for each in below) else None),
        f"{len(below):,}" * (len(below) > 1),
        amount(products),
        format_size(round(size)),
        format_size(round(size / products)) if products else "",
        *[mark] * marks,
        Toned("".join(newest.samples[:1]), "faint"),
    ]


def _cost(chosen: Sequence[Group], subscription: Subscription, patterns: str | None) -> Iterator[str]:
    products, size = sum(each.hourly_products for each in chosen), sum(each.hourly_bytes for each in chosen)
    peak = sum(each.peak_hourly_bytes for each in chosen) + _RECORD_OVERHEAD * products
    is_filtered = any(not terms.unfiltered for each in chosen if (terms := subscription.terms(each.name)))
    watched = sum(each.watched * each.hourly_bytes for each in chosen) / size if size else limits.DAY
    what = f"{repr(patterns) if patterns else 'Everything'}, in {counted(len(chosen), 'group')}"
    sentences = [
        f"{what}, costs{' at most' * is_filtered}:",
        f"  {amount(products)} products and {format_size(round(size))} an hour",
        f"  {format_size(round(24 * size))} a day, or {_bits(size * 8 / 3600)}",
        f'  queue_size = "{_queue_size(peak * _HEADROOM)}", to hold its busiest hour',
    ]
    if watched < limits.DAY / 2:
        sentences.append(f"These figures rest on only {span(watched)} of traffic.")
    for each in sentences:
        yield from wrapped("", each, 0)


def _bits(rate: float) -> str:
    return format_size(round(rate, 1)).replace("KB", "kB").replace("B", "bit/s")


def _queue_size(size: float) -> str:
    size = max(size, 10**7)
    step = 10 ** (math.floor(math.log10(size)) - 1)
    return format_size(math.ceil(size / step) * step).replace(" ", "")


def _remarks(catalogue: Catalogue, subscription: Subscription, *, is_empty: bool) -> Iterator[str]:
    if is_empty and catalogue.groups:
        yield f"None of the {len(catalogue.groups):,} groups on offer matches. `relay groups` shows them."
    elif is_empty:
        yield "No product that you may read has been published yet."
    yield from subscription.near_misses(catalogue.groups)
    if catalogue.unasked:
        yield f"There may be other groups at {listed(catalogue.unasked)}, which could not be asked."
    for address, cause in catalogue.failures.items() if not catalogue.told_by else ():
        yield f"Only this site's own groups are shown. Cannot ask {address}: {cause}."
