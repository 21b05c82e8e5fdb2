"""Real traffic, from the traces in ../shared. Only the bodies are made up."""

import csv
from itertools import cycle, islice

from benchmarks.needs import shared
from relay.demo.workload import Arrival
from relay.gateways.ldm.sorting import Sorter, load_table
from relay.subscriptions.feedtypes import parse_feedtype

CHOOSY = "/p(N0[QRU]|NCR|MTR|TAF|RR)|/(TMPK|HGHT|UREL|VREL|RELH)/"
"""Some radar products, bulletins and model fields: a part of most groups. LDM and RE2 read it alike."""


def idd(count: int) -> list[Arrival]:
    """Mixed IDD traffic, in the LDM gateway's fine groups. Past its 4,406 products, names get a suffix."""
    with shared("traces/idd-2017-10-09.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows.sort(key=lambda row: float(row["created_unix"]))
    sorter, start = Sorter(load_table()), float(rows[0]["created_unix"])
    arrivals = []
    for number, row in enumerate(islice(cycle(rows), count)):
        lap, name = number // len(rows), row["identifier"]
        group = sorter.group(parse_feedtype(row["feedtype"]), name.encode())
        moment = float(row["created_unix"]) - start
        arrivals.append(Arrival(moment, group, f"{name} {lap}" if lap else name, int(row["bytes"])))
    return arrivals


def names(count: int, size: int) -> list[Arrival]:
    """The same names and groups, with small bodies, so that the work for each product is what counts."""
    return [arrival._replace(size=size) for arrival in idd(count)]


def ngrid(count: int) -> list[Arrival]:
    """The sizes of model grids. That trace has no names, so they are borrowed from the other."""
    sizes = [
        int(line.split()[0]) for line in shared("traces/ngrid-2015-06-15-3hr.txt").read_text().splitlines()
    ]
    grids = (arrival for arrival in idd(5 * count + 4406) if arrival.group.startswith("idd.ngrid"))
    return [grid._replace(size=size) for grid, size in zip(grids, sizes[:count], strict=False)]
