"""`relay status` and `reload`."""

import sys
import time
from typing import Any

import click

from relay.archive.archive import Archive
from relay.cli.actions import status_lines
from relay.cli.common import json_option, print_json, say, site_option
from relay.local import control
from relay.local.directory import Site
from relay.queue.log import Log
from relay.reports import Tally
from relay.site.config import load_config
from relay.site.credentials import load_credentials
from relay.words import counted, format_duration, format_size, format_time, printable

_STOPPED: dict[str, Any] = {
    "pid": None,
    "listen": None,
    "workers": {},
    "networks": [],
    "peers": [],
    "gaps": [],
    "refusals": {},
    "last_refusals": {},
}


@click.command()
@json_option
@site_option
def status(as_json: bool) -> None:
    """Show the queue, the peers, and what was refused or missed.

    The exit status is 1 if relayd is not running.

    \b
    Example:
      relay status --json
    """
    site = Site.existing()
    answer = control.ask(site, control.Status())
    snapshot = {
        "name": load_credentials(site).own.name,
        "directory": str(site.directory),
        "running": answer is not None,
        "queue": Log(site.directory).summary(),
        "archive": Archive(site.directory, Tally().report).summary(),
    } | (answer.result if answer else _STOPPED)
    if as_json:
        print_json(snapshot)
    else:
        click.echo("\n".join(map(printable, _lines(snapshot))))
    sys.exit(not answer)


def _lines(snapshot: dict[str, Any]) -> list[str]:
    queue = snapshot["queue"]
    where = f"on {snapshot['listen']}" if snapshot["listen"] else "without a port"
    state = f"running {where}" if snapshot["running"] else "not running. Start it with relayd"
    reach = f", going back {format_duration(time.time() - queue['oldest'])}" if queue["products"] else ""
    room = f"{format_size(queue['used'])} of {format_size(queue['size'])}"
    lines = [
        f"{snapshot['name']} is {state}.",
        f"Queue: {counted(queue['products'], 'product')} in {room}{reach}.",
    ]
    if queue["spooled"]:
        lines.append(f"Spool: {format_size(queue['spooled'])}, waiting for peers or slow consumers.")
    if archive := snapshot["archive"]:
        held = f"{counted(archive['products'], 'product')} in {format_size(archive['size'])}"
        lines.append(f"Archive: {held}, going back {format_duration(time.time() - archive['oldest'])}.")
    lines += [
        f"Worker {name} is down: {worker['problem']}"
        for name, worker in snapshot["workers"].items()
        if worker["problem"]
    ]
    if "rules" in (actions := snapshot["workers"].get("actions", {})):
        lines += status_lines(actions)
    for network in snapshot["networks"]:
        down = f"; down: {', '.join(network['sites_down'])}" if network["sites_down"] else ""
        lines.append(f"Network {network['name']}: {counted(network['sites_up'], 'site')} up{down}.")
        lines += [
            line for peer in snapshot["peers"] if peer["network"] == network["name"] for line in _peer(peer)
        ]
    lines += [
        f"Gap: {counted(gap['count'], 'product')} from {gap['origin']} in {gap['group']}."
        for gap in snapshot["gaps"]
    ]
    for reason, count in snapshot["refusals"].items():
        last = snapshot["last_refusals"][reason]
        lines.append(f"{reason}: {count:,}, last at {format_time(last['time'])}: {last['detail']}.")
    return lines


def _peer(peer: dict[str, Any]) -> list[str]:
    if peer["name"] is None:
        return [f"  {peer['address']}  {peer['state']}  {peer['problem']}"]
    return [
        f"  {peer['name']}  {peer['role']} at {peer['address']}  {peer['state']}  "
        f"round trip {format_duration(peer['round_trip'])}  "
        f"in {format_size(peer['bytes_received'])}  out {format_size(peer['bytes_sent'])}",
        *(f"    {note}" for note in peer["notes"] if peer["dialled"]),
    ]


@click.command()
@site_option
def reload() -> None:
    """Apply changes to relay.toml, subscription files and rules.

    \b
    Example:
      relay reload
    """
    site = Site.existing()
    if actions := load_config(site).setups.get("actions"):
        actions.check()
    say("Reloaded." if control.ask(site, control.Reload()) else "The config is valid. relayd is not running.")
