"""How long `status`, `ls --since 1m` and `trace` take with a million products queued, start-up included.

The queue is filled by the daemon's own intake and recorder, without a socket or a sync between products.
"""

import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from random import Random
from statistics import median
from tempfile import gettempdir

from benchmarks import sites
from relay.demo.sandbox import LocalSite
from relay.demo.workload import PRODUCTS_PER_SECOND
from relay.local import control
from relay.local.batches import Batch
from relay.reports import Tally
from relay.site.config import load_config
from relay.site.credentials import load_credentials
from relay.site.recorder import RecordedIntake, Recorder

PRODUCTS = 1_000_000
QUEUE_SIZE = "1GB"

_RELAY = str(Path(sys.executable).with_name("relay"))
_GROUPS = 2_000
_RUNS = 5


def _name(number: int) -> str:
    return f"L2-BZIP2/K{number % 160:03}/20270102{number:08}/{number % 999}/{number % 55}/I/V06/0"


def fill(site: LocalSite, per_bundle: int) -> str:
    """Give the id of the oldest product, which a search reaches last."""
    random, first = Random(), b""
    intake = RecordedIntake(site.site, load_config(site.site), load_credentials(site.site), Tally().report)
    with closing(intake.queue), closing(Recorder(site.directory, intake.queue)) as intake.recorder:
        intake.forward = intake.recorder.arrived
        for start in range(0, PRODUCTS, per_bundle):
            batch = Batch(f"idd.bench.g{random.randrange(_GROUPS)}", None)
            for number in range(start, start + per_bundle):
                batch.add(_name(number).encode(), sites.body(200), (None, None, None))
            for request, bodies in batch.requests():
                assert isinstance(request, control.Publish)
                verdict = intake.publish(intake.outlets_for(request)[0], request, bodies)
                first = first or verdict.ids[:16]
    return first.hex()


def measure(site: LocalSite, oldest: str) -> dict[str, float]:
    """The site is running, and its million came over a minute ago. A minute of the IDD is added to list."""
    sites.fill(site, sites.uniform(200, round(60 * PRODUCTS_PER_SECOND)), singly=True)
    commands = {
        "status": ["status"],
        "ls --since 1m": ["ls", "--since", "1m"],
        "trace ID": ["trace", oldest],
        "trace NAME": ["trace", _name(0)],
    }
    return {label: median(_seconds(site, words) for _ in range(_RUNS)) for label, words in commands.items()}


def _seconds(site: LocalSite, words: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run([_RELAY, "--site", site.directory, *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def million(directory: Path, per_bundle: int) -> dict[str, float]:
    with sites.sandbox(directory) as sandbox:
        site = sandbox.site("site", queue_size=QUEUE_SIZE)
        oldest = fill(site, per_bundle)
        site.start()
        time.sleep(60)
        return measure(site, oldest)


def slowest(directory: Path, per_bundle: int) -> float:
    return max(million(directory, per_bundle).values())


if __name__ == "__main__":
    for size in (500, 1):
        for command, seconds in million(Path(gettempdir()), size).items():
            print(f"{size:3} to a bundle  {command:14} {seconds:.2f} s")
